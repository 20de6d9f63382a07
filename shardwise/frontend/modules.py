"""Imports live PyTorch modules and exported programs."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any, TextIO

from shardwise.errors import ShardingError
from shardwise.frontend.lowering import UPDATE, lower
from shardwise.frontend.program import Program
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike
from shardwise.plan.recomputation import CHECKPOINTS


class Imported:
    """A graph, with the way between its tensors and those of the program that it came from.

    Parameters and buffers need no translation: the graph names them as the module does.
    """

    def __init__(
        self,
        exported: Any,
        name: str = "model",
        program: Program | None = None,
        registry: RegistryLike | None = None,
    ) -> None:
        """`program` replaces the one that is read from `exported`."""
        from shardwise.frontend.checkpoints import regions_in
        from shardwise.frontend.exported import labels_of, read_exported

        self.exported = exported
        self.graph, self._names = lower(program or read_exported(exported), name, registry)
        if regions := regions_in(exported, self.graph):
            self.graph.metadata[CHECKPOINTS] = regions
        self._call_spec, self._signature = exported.call_spec, exported.graph_signature
        self._labels = labels_of(exported)

    @property
    def constants(self) -> dict[str, Any]:
        """The tensor behind each constant of the graph."""
        values = self.graph.values.values()
        return {v.name: self.exported.constants[v.name] for v in values if v.role == "constant"}

    @property
    def updates(self) -> dict[str, str]:
        """The output that each input changed in place becomes. Buffers are in `graph.updates`."""
        labels = [label for label in self.graph.outputs if label not in self._labels]
        return {label.removeprefix(UPDATE): label for label in labels}

    def inputs(
        self, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """The graph's inputs by name, from the arguments of a call like the example."""
        from torch.utils._pytree import tree_flatten

        expected = self._call_spec.in_spec
        given = dict(kwargs or {})
        ordered = {key: given.pop(key) for key in expected.child(1).context if key in given}
        leaves, tree = tree_flatten((tuple(args), ordered | given))
        if tree != expected:
            raise ShardingError(
                "the arguments are not arranged as the example's were: "
                f"give {expected.child(0).num_children} by position "
                f"and {expected.child(1).context} by name, nested in the same way"
            )
        specs = self._signature.input_specs
        named = {}
        for spec, leaf in zip([spec for spec in specs if spec.kind.name == "USER_INPUT"], leaves):
            if spec.arg.name in self._names:
                named[self._names[spec.arg.name]] = leaf
            elif hasattr(spec.arg, "value") and (hasattr(leaf, "shape") or leaf != spec.arg.value):
                raise ShardingError(
                    f"{spec.arg.name} is {leaf!r}, but the graph was traced for "
                    f"{spec.arg.value!r}; import the module again with the new value"
                )
        return named

    def result(self, outputs: Mapping[str, Any]) -> Any:
        """What the module returns, from the graph's outputs by label."""
        specs = self._signature.output_specs
        returned = [spec.arg for spec in specs if spec.kind.name == "USER_OUTPUT"]
        return self._call_spec.out_spec.unflatten(
            [
                outputs[label] if label in self.graph.outputs else getattr(spec, "value", None)
                for label, spec in zip(self._labels, returned)
            ]
        )


def trace(
    module: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    registry: RegistryLike | None = None,
) -> Imported:
    """Export a module for example arguments, and import the program."""
    import torch

    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module is a {type(module).__name__}, but it must be a torch.nn.Module")
    name = type(module).__name__
    with torch.enable_grad():
        return Imported(export(module, args, kwargs, name), name, registry=registry)


def export(
    module: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    name: str,
    dynamic_shapes: Any = None,
) -> Any:
    """The module's `ExportedProgram`, in the current gradient mode."""
    import torch

    from shardwise.frontend.attention import attention_as_one_op
    from shardwise.frontend.eager import eager_semantics
    from shardwise.frontend.experts import experts_as_one_op
    from shardwise.frontend.jetmoe import jetmoe_as_grouped_products
    from shardwise.frontend.recurrences import recurrences_as_one_op

    args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    # Export takes one tensor that is given twice for one input, as with `labels=input_ids`.
    args, keywords = torch.utils._pytree.tree_map_only(
        torch.Tensor,
        lambda x: x.detach().requires_grad_(x.requires_grad),
        (args, dict(kwargs or {})),
    )
    stderr: Any = _WithoutGraphs(sys.stderr)
    try:
        with (
            eager_semantics(),
            experts_as_one_op(),
            jetmoe_as_grouped_products(),
            recurrences_as_one_op(module),
            attention_as_one_op(),
            _no_logged_tracebacks(),
            redirect_stderr(stderr),
        ):
            return torch.export.export(
                module, args, keywords, dynamic_shapes=dynamic_shapes, strict=False
            )
    except ShardingError as error:
        raise ShardingError(f"cannot trace {name}: {error}") from error
    except Exception as error:  # the module's own code may raise anything
        raise ShardingError(f"torch.export cannot trace {name}: {summary(error)}") from error


@contextmanager
def _no_logged_tracebacks() -> Iterator[None]:
    """PyTorch logs the traceback of an op whose shapes don't fit, and then raises the error too."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")

    def is_plain(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger.addFilter(is_plain)
    try:
        yield
    finally:
        logger.removeFilter(is_plain)


class _WithoutGraphs:
    """A stream that drops the half-traced graph that PyTorch prints at a branch on the data."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        is_graph = text.lstrip().startswith("def forward(")
        return len(text) if is_graph else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def from_module(
    module: Any,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    registry: RegistryLike | None = None,
) -> Graph:
    """The graph of a `torch.nn.Module` for example arguments. Both may be on the meta device.

    Calls of the operators that `registry`'s ops name as their `torch_op` become those ops.
    """
    return trace(module, args, kwargs, registry).graph


def from_exported(
    exported: Any, name: str = "model", *, registry: RegistryLike | None = None
) -> Graph:
    """The graph of a `torch.export.ExportedProgram`. `registry` is as for `from_module`."""
    if not hasattr(exported, "graph_signature"):
        raise TypeError(
            f"exported is a {type(exported).__name__}, but it must come from torch.export.export; "
            "use from_module for a module, and load_model for a file"
        )
    return Imported(exported, name, registry=registry).graph


def summary(error: Exception) -> str:
    """The first paragraph of a library's error, on one line."""
    text = " ".join(str(error).strip().split("\n\n")[0].split())
    return text if 0 < len(text) <= 400 else f"{text[:400]}..." if text else type(error).__name__
