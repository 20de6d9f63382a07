"""An exported PyTorch program as plain data. Live programs and .pt2 files are read into it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

# Ops that the runtime adds to a program. See `shardwise.torch.tracing.markers`.
PYTHON_CALL = "shardwise.python_call.default"
GRADIENT_HOOK = "shardwise.gradient_hook.default"
# Ops that run a block.
GRAD_MODE = "higher_order.wrap_with_set_grad_enabled"
AUTOCAST = "higher_order.wrap_with_autocast"  # its casts show in the results' dtypes


class Ref(NamedTuple):
    """A tensor of the program, as PyTorch describes it."""

    name: str
    shape: tuple[int, ...]  # -1 for a size that depends on the data
    dtype: str
    strides: tuple[int, ...]
    offset: int = 0  # of its first element in its storage

    @property
    def is_contiguous(self) -> bool:
        expected = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides)):
            if size != 1 and stride != expected:
                return False
            expected *= size
        return True


class Symbol(NamedTuple):
    """An argument that is neither a tensor nor a plain value, by its name in `torch`."""

    kind: str  # "dtype", "layout", "memory_format", "device", or "unknown"
    name: str


class Call(NamedTuple):
    name: str
    op: str  # such as "aten.add.Tensor"
    arguments: Mapping[str, Any]  # by the schema's names, in its order; defaults may be left out
    results: tuple[Ref | None, ...]  # flat; None for a result that is not a tensor
    module: str
    changes: frozenset[str] = frozenset()  # the arguments that it writes to, where that is known
    is_view: bool | None = None  # whether it returns its first argument's memory, if that is known


class Block(NamedTuple):
    """A list of calls: the whole program, or the body of a `with torch.no_grad()`."""

    inputs: tuple[Ref | None, ...]
    calls: tuple[Call, ...]
    outputs: tuple[Ref | None, ...]


class Source(NamedTuple):
    """A tensor that the program is given."""

    ref: Ref
    role: str  # "input", "parameter", "buffer" or "constant"
    name: str
    trainable: bool = False
    tied_to: str | None = None  # the earlier parameter that this is a further name of
    data: Any = None


class Quantization(NamedTuple):
    """How a parameter is stored that the program reads at full precision."""

    dtype: str
    block: tuple[int, ...]  # on each axis, how many elements share a scale
    scale_dtype: str
    zero_point_dtype: str | None = None


class Program(NamedTuple):
    sources: tuple[Source, ...]
    calls: tuple[Call, ...]
    outputs: Mapping[str, Ref]  # by label
    updates: Mapping[str, Ref]  # by source, where the program returns its changes as results


def refs_in(argument: Any) -> Iterator[Ref]:
    if isinstance(argument, Ref):
        yield argument
    elif isinstance(argument, list):
        for item in argument:
            yield from refs_in(item)


def all_calls(calls: Sequence[Call]) -> Iterator[Call]:
    """The calls, and those in the blocks that they run."""
    for call in calls:
        yield call
        for argument in call.arguments.values():
            if isinstance(argument, Block):
                yield from all_calls(argument.calls)


def module_path(paths: Sequence[str]) -> str:
    """The innermost of the modules that PyTorch records for a call."""
    return paths[-1] if paths and not paths[-1].startswith("_empty_nn_module_stack") else ""


def output_labels(
    tree: Any, open_node: Callable[[Any], tuple[Any, Sequence[Any]] | None]
) -> list[str]:
    """A label for each leaf of a pytree: `logits`, `hidden_states.0`, or `output` for a lone one.

    `open_node` gives a node's context and children, or None for a leaf.
    """

    def walk(node: Any, path: tuple[str, ...]) -> Iterator[str]:
        opened = open_node(node)
        if opened is None:
            yield ".".join(path) or "output"
            return
        context, children = opened
        if isinstance(context, list) and context and isinstance(context[0], list):
            context = context[0]  # a dataclass lists its fields, and then those that are None
        is_keyed = isinstance(context, list) and len(context) == len(children)
        for at, child in enumerate(children):
            step = (str(context[at]),) if is_keyed else (str(at),) if path else ("output", str(at))
            yield from walk(child, path + step)

    labels: dict[str, None] = {}
    for label in walk(tree, ()):
        while label in labels:
            label += "_"
        labels[label] = None
    return list(labels)
