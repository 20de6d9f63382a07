"""A graph as JSON. It is read as it was saved, whatever has become of its ops since."""

from collections.abc import Mapping
from typing import Any

from shardwise.engine import Registry
from shardwise.errors import ShardingError
from shardwise.files import FilePath, decoded, encoded, reading, typed, write_document
from shardwise.graph.graph import Graph
from shardwise.graph.nodes import Node, Slot, Value, map_slot, names_in
from shardwise.graph.renewal import WrongShapeError, renewed

__all__: list[str] = []

_VERSION = 1


def save_graph(graph: Graph, path: FilePath) -> None:
    write_document(path, "graph", _VERSION, graph_document(graph))


def load_graph(path: FilePath, registry: Registry | None) -> Graph:
    with reading(path, "graph", _VERSION) as document:
        graph = graph_from(document, registry)
        try:
            renewed(graph)
        except WrongShapeError:
            raise
        except ShardingError:
            pass  # an op has changed or is missing, which only planning needs to refuse
        return graph


def graph_document(graph: Graph) -> dict[str, Any]:
    return {
        "name": graph.name,
        "metadata": encoded(graph.metadata),
        "values": [encoded(value._asdict()) for value in graph.values.values()],
        "aliases": dict(graph.aliases),
        "nodes": [encoded(node._asdict()) for node in graph.nodes],
        "outputs": dict(graph.outputs),
        "updates": dict(graph.updates),
        "loss": graph.loss,
    }


def graph_from(document: dict[str, Any], registry: Registry | None) -> Graph:
    """Build the graph again, and check that it holds together. No rule is asked."""
    graph = Graph(typed(document["name"], str, "name"), registry=registry)
    graph._is_checked = False
    graph.metadata = decoded(typed(document["metadata"], dict, "metadata"), list)
    values = [_value(entry) for entry in typed(document["values"], list, "values")]
    computed = {value.name: value for value in values if value.role == "activation"}
    for value in values:
        if value.role != "activation":
            graph._declare(value)
    for alias, name in document["aliases"].items():
        graph.tie(alias, name)
    for entry in typed(document["nodes"], list, "nodes"):
        node = _node(entry, graph)
        try:
            _append(graph, node, computed)
        except (ShardingError, TypeError) as error:
            raise ShardingError(f"node {node.name!r}: {str(error).rstrip('.')}") from None
    if unmade := computed.keys() - graph.values.keys():
        raise ShardingError(f"no node makes the value {min(unmade)!r}")
    graph._values = {value.name: graph.values[value.name] for value in values}  # as saved
    for label, name in document["outputs"].items():
        graph.output(name, label, loss=name == document["loss"])
    if graph.loss != document["loss"]:
        raise ShardingError(f"the loss {document['loss']!r} is not an output")
    for buffer, name in document["updates"].items():
        graph.update(buffer, name)
    return graph


def slots_from(entry: dict[str, Any], graph: Graph) -> list[dict[str, Slot]]:
    """The inputs and outputs of a node or step, in the op's order, which JSON need not keep."""
    try:
        schema = graph.op(entry["op"]).schema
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


def _node(entry: dict[str, Any], graph: Graph) -> Node:
    name, op, module, origin = (typed(entry[k], str, k) for k in ("name", "op", "module", "origin"))
    inputs, outputs = slots_from(entry, graph)
    attributes = decoded(typed(entry["attributes"], dict, "attributes"))
    is_opaque = typed(entry["is_opaque"], bool, "is_opaque")
    forms = [(key, type(slot)) for key, slot in (*inputs.items(), *outputs.items())]
    if is_opaque and forms != [("inputs", tuple), ("outputs", tuple)]:
        raise ShardingError(f"the opaque node {name!r} lacks its lists of inputs and outputs")
    return Node(name, op, inputs, attributes, outputs, module, origin, is_opaque)


def _append(graph: Graph, node: Node, computed: Mapping[str, Value]) -> None:
    graph._node_name(node.name, node.op)
    for name in names_in(node.inputs):
        graph._value(name)
    graph._append(node, [computed[name] for name in names_in(node.outputs)])
