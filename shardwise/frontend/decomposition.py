"""PyTorch's own statement of an operator in other operators, as a block of calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from shardwise.frontend.builder import Tensor, Unmappable
from shardwise.frontend.exported import described, share_memory, written_arguments
from shardwise.frontend.program import GRAD_MODE, Block, Call, Ref, Symbol

__all__: list[str] = []

MAX_CALLS = 256  # a recurrent layer would be unrolled over its whole sequence

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# A composite operator is its parts in eager mode too. These have kernels of their own, but only
# move, count or add up elements, so their parts in `torch._decomp` lose no precision.
_EXACT_NAMES = (
    "_chunk_cat aminmax block_diag channel_shuffle count_nonzero count_nonzero.dim_IntList "
    "pixel_unshuffle rot90 trace"
)
EXACT = frozenset(f"aten.{n}" + ".default" * ("." not in n) for n in _EXACT_NAMES.split())


def is_pointwise(op: str) -> bool:
    """Whether ATen says that each element of the result depends only on those in its place."""
    tags = getattr(_overload(op), "tags", ())
    return torch.Tag.pointwise in tags and torch.Tag.nondeterministic_seeded not in tags


def decomposed(call: Call) -> tuple[Block, list[Tensor]]:
    """For a call with tensors in place of its refs: the block, and the tensor of each input."""
    op, arguments = call.op, call.arguments
    function = _parts(op)
    if function is None:
        raise Unmappable()
    given: list[Tensor] = []
    recorder = _Recorder(call)

    def live(value: Any) -> Any:
        if isinstance(value, Tensor):
            given.append(value)
            x = torch.empty(value.shape, dtype=getattr(torch, value.dtype), device="cpu")
            return recorder.as_input(x.requires_grad_(value.has_gradient))
        if isinstance(value, Symbol):
            return torch.device("cpu") if value.kind == "device" else getattr(torch, value.name)
        return [live(item) for item in value] if isinstance(value, list) else value

    try:
        with _disable_current_modes(), _plain_modes(), FakeTensorMode():
            args, keywords = _by_position(op, {k: live(v) for k, v in arguments.items()})
            # Below autograd, a part that is composite itself stays one call.
            with torch._C._AutoDispatchBelowAutograd(), recorder:
                returned = function(*args, **keywords)
        outputs = [recorder.ref(x) for x in tree_leaves(returned)]
    except Exception as error:  # it may need the tensors' values
        raise Unmappable() from error
    return Block(tuple(recorder.inputs), tuple(recorder.calls), tuple(outputs)), given


@contextmanager
def _plain_modes() -> Iterator[None]:
    """Whatever modes the importer is called in. A part in a `no_grad` then shows as such."""
    with torch.inference_mode(False), torch.enable_grad(), torch._C._DisableAutocast():
        yield


def _overload(op: str) -> Any:
    """None for what this PyTorch lacks, and for a user's operator, which stays whole."""
    namespace, *path = op.split(".")
    return reduce(_attribute, path, torch.ops.aten) if namespace == "aten" else None


def _attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, None)


def _parts(op: str) -> Callable[..., Any] | None:
    overload = _overload(op)
    if overload is None or overload._schema.is_mutable:
        return None
    if op in EXACT:
        return decomposition_table.get(overload)  # type: ignore[no-any-return]
    name = overload.name()
    is_composite = torch._C._dispatch_has_kernel(name) and overload.has_kernel_for_dispatch_key(
        _COMPOSITE
    )
    return partial(overload._op_dk, _COMPOSITE) if is_composite else None


def _by_position(op: str, named: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """A decomposition in Python has other names for its arguments."""
    positional = [each for each in _overload(op)._schema.arguments if not each.kwarg_only]
    return [named.pop(each.name, each.default_value) for each in positional], named


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, whole: Call) -> None:
        super().__init__()
        self._name, self._module = whole.name, whole.module
        self.inputs: list[Ref] = []
        self.calls: list[Call] = []
        self._refs: dict[int, tuple[Ref, Any]] = {}  # by `id`, with the tensor to keep that unique
        self._count = 0

    def as_input(self, x: Any) -> Any:
        self.inputs.append(self._new_ref(x))
        return x

    def ref(self, x: Any) -> Any:
        return self._refs[id(x)][0] if isinstance(x, torch.Tensor) else None

    def _new_ref(self, x: Any) -> Ref:
        self._count += 1
        ref: Ref = described(str(self._count), x)
        self._refs[id(x)] = ref, x
        return ref

    def _argument(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._argument(item) for item in given]
        return self.ref(given) or described("", given)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        returned = op(*args, **(kwargs or {}))
        made = [x for x in tree_leaves(returned) if isinstance(x, torch.Tensor)]
        if not made and not op._schema.is_mutable and returned is not None:
            return returned  # a question, such as that for the device
        if len(self.calls) == MAX_CALLS:
            raise Unmappable()
        names = [argument.name for argument in op._schema.arguments]
        given = dict(zip(names, args)) | (kwargs or {})
        arguments = {name: self._argument(given[name]) for name in names if name in given}
        changes = frozenset(written_arguments(op) & arguments.keys())
        is_view = None if changes else share_memory([*args[:1], *made])
        leaves = tree_leaves(returned) if made else []
        results = tuple(self._new_ref(x) if isinstance(x, torch.Tensor) else None for x in leaves)
        call = Call(self._name, str(op), arguments, results, self._module, changes, is_view)
        if not torch.is_grad_enabled():
            body = Block((), (call,), ())
            call = Call(self._name, GRAD_MODE, {"0": False, "1": body}, (), self._module)
        self.calls.append(call)
        return returned
