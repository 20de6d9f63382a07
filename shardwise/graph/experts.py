"""Counts the parameters that a token of a mixture of experts leaves unused."""

from collections.abc import Iterator
from math import prod

from shardwise.graph.graph import Graph
from shardwise.graph.nodes import Node, names_in

__all__: list[str] = []

# For each op: its argument with each token's picks, and those with a slice for each expert.
_ARGUMENTS = {"experts": ("index", ("up", "down", "up_bias")), "grouped_matmul": ("group", ("y",))}


def idle_parameters(graph: Graph) -> int:
    """Those of the experts that it does not pick."""
    values, calls = graph.values, [node for node in graph.nodes if node.op in _ARGUMENTS]
    makers = {name: node for node in graph.nodes if calls for name in names_in(node.outputs)}
    idle: dict[str, int] = {}
    for call in calls:
        picks, stacked = _ARGUMENTS[call.op]
        shape = values[str(call.inputs[picks])].shape
        if len(shape) != 2:  # rows that are already sorted by group do not tell their tokens
            continue
        for name in names_in({key: call.inputs[key] for key in stacked}):
            experts = max(values[name].shape[0], 1)
            for source in _parameters_behind(name, graph, makers):
                idle[source] = prod(values[source].shape) * max(experts - shape[1], 0) // experts
    return sum(idle.values())


def _parameters_behind(name: str, graph: Graph, makers: dict[str, Node]) -> Iterator[str]:
    """The value itself, or those of its size that it is made from, as by a cast."""
    value = graph.values[name]
    if value.role == "parameter":
        yield name
    elif name in makers:
        for source in dict.fromkeys(names_in(makers[name].inputs)):
            if prod(graph.values[source].shape) == prod(value.shape):
                yield from _parameters_behind(source, graph, makers)
