"""A traced program whose batch and sequence sizes may be symbols, and its graph at given sizes.

The symbols stand in PyTorch's calls, which are lowered anew for each size. So our own lowering,
which branches on sizes too, needs no guards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from shardwise.frontend.folding.folded import Folded, unfold
from shardwise.frontend.lowering import lower
from shardwise.frontend.program import Call, Program, Quantization
from shardwise.frontend.symbolic.sizes import Expression, Sizes
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike

_SLICE = "aten.slice.Tensor"
_NO_END = 2**63 - 1


class Trace(NamedTuple):
    name: str
    metadata: Mapping[str, Any]  # the graph's
    quantized: Mapping[str, Quantization]
    program: Folded | Program  # with an `Expression` wherever a number depends on the sizes
    has_symbols: bool = False

    def graph(self, sizes: Sizes, registry: RegistryLike | None = None) -> Graph:
        """The graph at sizes that pass the guards of the trace."""
        program = self.program
        if isinstance(program, Folded):
            program = unfold(_substituted(program, sizes) if self.has_symbols else program)
        graph = lower(program, self.name, registry, self.quantized)[0]
        graph.metadata.update(deepcopy(self.metadata))
        return graph


def _substituted(program: Folded, sizes: Sizes) -> Folded:
    def visit(item: Any) -> Any:
        kind = type(item)
        if kind is Expression:
            return item.at(sizes)
        if kind is dict:
            return {key: visit(inner) for key, inner in item.items()}
        if not isinstance(item, tuple | list):
            return item
        make: Callable[[Any], Any] = getattr(kind, "_make", kind)
        made = make([visit(inner) for inner in item])
        return _without_idle_slice(made) if kind is Call and made.op == _SLICE else made

    substituted: Folded = visit(program)
    return substituted


def may_be_lone(call: Call) -> bool:
    """Whether it is a slice that may have been written as `x[:n]`."""
    given = call.arguments
    return call.op == _SLICE and not given.get("dim") and given.get("end") not in (None, _NO_END)


def _without_idle_slice(call: Call) -> Call:
    """Where it knows that `x[:, :n]` is all of `x`, PyTorch traces no slice.

    Neither way gives a node, but later slices would be numbered differently. It does trace a lone
    `x[:n]`, which looks like `x[:n, :]` here, so guards keep those to the case that was checked.
    """
    given, result = call.arguments, call.results[0]
    is_idle = result and not given.get("start") and result.shape == given["self"].shape
    if not is_idle or given.get("step", 1) != 1 or may_be_lone(call):
        return call
    return call._replace(name="alias", op="aten.alias.default", arguments={"self": given["self"]})
