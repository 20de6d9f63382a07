"""A graph as JSON. It is read as it was saved, whatever has become of its ops since."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from shardwise.engine import Op
from shardwise.errors import ShardingError
from shardwise.files import decoded, encoded, typed
from shardwise.graph.nodes import Node, Slot, Value, map_slot

__all__: list[str] = []

VERSION = 1

FindOp = Callable[[str], Op]


class StoredGraph(NamedTuple):
    name: str
    metadata: dict[str, Any]
    values: Sequence[Value]
    aliases: Mapping[str, str]
    nodes: Sequence[Node]
    outputs: Mapping[str, str]
    updates: Mapping[str, str]
    loss: str | None


def graph_document(graph: StoredGraph) -> dict[str, Any]:
    return {
        "name": graph.name,
        "metadata": encoded(graph.metadata),
        "values": [encoded(value._asdict()) for value in graph.values],
        "aliases": dict(graph.aliases),
        "nodes": [encoded(node._asdict()) for node in graph.nodes],
        "outputs": dict(graph.outputs),
        "updates": dict(graph.updates),
        "loss": graph.loss,
    }


def stored_graph(document: dict[str, Any], find_op: FindOp) -> StoredGraph:
    """Each part is checked alone. `Graph` checks that they hold together."""
    return StoredGraph(
        typed(document["name"], str, "name"),
        decoded(typed(document["metadata"], dict, "metadata"), list),
        [_value(entry) for entry in typed(document["values"], list, "values")],
        document["aliases"],
        [_node(entry, find_op) for entry in typed(document["nodes"], list, "nodes")],
        document["outputs"],
        document["updates"],
        document["loss"],
    )


def slots_from(entry: dict[str, Any], find_op: FindOp) -> list[dict[str, Slot]]:
    """The inputs and outputs of a node or step, in the op's order, which JSON need not keep."""
    try:
        schema = find_op(entry["op"]).schema
        orders = [each.name for each in schema.args], [each.name for each in schema.outputs]
    except ShardingError:
        orders = [], []
    sides = []
    for side, order in zip(("inputs", "outputs"), orders):
        slots = typed(entry[side], dict, side)
        sides.append(
            {
                name: map_slot(lambda item: typed(item, str, "a tensor's name"), slots[name])
                for name in [*filter(slots.__contains__, order), *slots]
            }
        )
    return sides


def _value(entry: dict[str, Any]) -> Value:
    return Value(
        typed(entry["name"], str, "a value's name"),
        tuple(typed(entry["shape"], list, "a shape")),
        entry["dtype"],
        entry["role"],
        typed(entry["module"], str, "a module"),
        typed(entry["trainable"], bool, "trainable"),
        decoded(entry["data"], list),
    )


def _node(entry: dict[str, Any], find_op: FindOp) -> Node:
    name, op, module, origin = (typed(entry[k], str, k) for k in ("name", "op", "module", "origin"))
    inputs, outputs = slots_from(entry, find_op)
    attributes = decoded(typed(entry["attributes"], dict, "attributes"))
    is_opaque = typed(entry["is_opaque"], bool, "is_opaque")
    forms = [(key, type(slot)) for key, slot in (*inputs.items(), *outputs.items())]
    if is_opaque and forms != [("inputs", tuple), ("outputs", tuple)]:
        raise ShardingError(f"the opaque node {name!r} lacks its lists of inputs and outputs")
    return Node(name, op, inputs, attributes, outputs, module, origin, is_opaque)
