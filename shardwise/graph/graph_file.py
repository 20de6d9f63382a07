"""A graph as JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

from shardwise.engine import Registry
from shardwise.errors import ShardingError
from shardwise.files import FilePath, decoded, encoded, reading, typed, write_document
from shardwise.graph.graph import Graph, Node, Slot, Value, names_in
from shardwise.schema import Argument, Output

__all__: list[str] = []

_VERSION = 1


def save_graph(graph: Graph, path: FilePath) -> None:
    write_document(path, "graph", _VERSION, graph_document(graph))


def load_graph(path: FilePath, registry: Registry | None) -> Graph:
    with reading(path, "graph", _VERSION) as document:
        return graph_from(document, registry)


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
    """Build the graph again, through the checks that it passed when it was first built."""
    graph = Graph(typed(document["name"], str, "name"), registry=registry)
    graph.metadata = decoded(typed(document["metadata"], dict, "metadata"), list)
    values = [_value(entry) for entry in typed(document["values"], list, "values")]
    computed = {value.name: value for value in values if value.role == "activation"}
    for value in values:
        if value.role != "activation":
            graph._declare(value)
    for alias, name in document["aliases"].items():
        graph.tie(alias, name)
    for entry in typed(document["nodes"], list, "nodes"):
        node = _node(entry)
        try:
            outputs = node.outputs
            if not node.is_opaque:
                outputs = in_order(outputs, graph.op(node.op).schema.outputs)
            _replay(graph, node, [computed[name] for name in names_in(outputs)])
        except (ShardingError, TypeError) as error:
            raise ShardingError(f"node {node.name!r}: {str(error).rstrip('.')}") from None
    for label, name in document["outputs"].items():
        graph.output(name, label, loss=name == document["loss"])
    if graph.loss != document["loss"]:
        raise ShardingError(f"the loss {document['loss']!r} is not an output")
    for buffer, name in document["updates"].items():
        graph.update(buffer, name)
    return graph


def in_order(slots: Mapping[str, Slot], fields: Iterable[Argument | Output]) -> dict[str, Slot]:
    """Slots in the op's order, which a JSON object need not keep."""
    return {field.name: slots[field.name] for field in fields}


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


def _node(entry: dict[str, Any]) -> Node:
    name, op, module, origin = (typed(entry[k], str, k) for k in ("name", "op", "module", "origin"))
    inputs, attributes, outputs = (
        decoded(typed(entry[key], dict, key)) for key in ("inputs", "attributes", "outputs")
    )
    is_opaque = typed(entry["is_opaque"], bool, "is_opaque")
    return Node(name, op, inputs, attributes, outputs, module, origin, is_opaque)


def _replay(graph: Graph, node: Node, made: list[Value]) -> None:
    results = [(value.shape, value.dtype) for value in made]
    with graph.module(node.module):
        if node.is_opaque:
            inputs = names_in(node.inputs)
            graph.opaque(
                node.op,
                inputs,
                results,
                attributes=node.attributes,
                name=node.name,
                origin=node.origin,
            )
        else:
            keywords = {**node.inputs, **node.attributes}
            graph.add(node.op, (), keywords, name=node.name, origin=node.origin, results=results)
    for value in made:
        if graph.values.get(value.name) != value:
            raise ShardingError(f"it does not give the value {value.name!r}")
