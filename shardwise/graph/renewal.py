"""Fits a stored graph to the ops as they are now, which may have gained arguments or outputs."""

from collections.abc import Mapping
from typing import Any

from shardwise.errors import ShardingError
from shardwise.graph.graph import _ONE_DEVICE, Graph
from shardwise.graph.nodes import Node, Slot, Value, fits_shape, frozen, map_slot
from shardwise.spec import TensorSpec

__all__: list[str] = []


class WrongShapeError(ShardingError):
    """An op accepts a node's call, and gives a first output unlike the one that is stored."""


def renewed(graph: Graph) -> Graph:
    """The graph, or a copy of it, in which each node is a call of its op as that is now."""
    if graph._is_checked:
        return graph
    copy = Graph(graph.name, registry=graph._registry)
    copy.metadata, copy._loss = graph.metadata, graph.loss
    copy._values, copy._aliases = dict(graph.values), dict(graph.aliases)
    copy._outputs, copy._updates = dict(graph.outputs), dict(graph.updates)
    for node in graph.nodes:
        try:
            copy._nodes[node.name] = node if node.is_opaque else _renewed_node(copy, node)
        except WrongShapeError:
            raise
        except (ShardingError, TypeError) as error:
            raise ShardingError(
                f"the saved node {node.name!r} does not fit the ops as they are now: "
                f"{str(error).rstrip('.')}. Load it with the registry= that it was made with, "
                "or import the model again"
            ) from None
    graph._is_checked = copy.nodes == graph.nodes
    return graph if graph._is_checked else copy


def _renewed_node(graph: Graph, node: Node) -> Node:
    op = graph.op(node.op)
    inputs, attributes = {}, {}
    for argument, given in zip(op.schema.args, op.bind(**node.inputs, **node.attributes)):
        if argument.is_tensor:
            inputs[argument.name] = map_slot(lambda name: graph._value(name).name, given)
        else:
            attributes[argument.name] = frozen(given)
    specs = {key: map_slot(graph._whole, slot) for key, slot in inputs.items()} | attributes
    answer = op.infer(op.bind(**specs), None if any(inputs.values()) else _ONE_DEVICE)
    answers = answer.outputs._asdict()
    is_as_saved = op.is_default and answers.keys() == node.outputs.keys()  # no rule knows better
    outputs = node.outputs if is_as_saved else _outputs(graph, node, answers)
    return node._replace(inputs=inputs, attributes=attributes, outputs=outputs)


def _outputs(graph: Graph, node: Node, answers: Mapping[str, Any]) -> dict[str, Slot]:
    """The stored outputs, and a new value for each that the op has gained."""
    first = next(iter(answers))
    for output, slot in node.outputs.items():
        if slot is not None and answers.get(output) is None:
            raise ShardingError(f"{node.op} no longer gives {output}")

    def added(label: str, spec: TensorSpec) -> str:
        if spec.shape is None:
            raise ShardingError(f"{node.op} has a new output, {label}, of unknown shape")
        shape = tuple([max(size, 0) for size in spec.shape])
        return graph._declare(Value(label, shape, spec.dtype, module=node.module)).name

    outputs: dict[str, Slot] = {}
    for output, answer in answers.items():
        stored, label = node.outputs.get(output), f"{node.name}.{output}"
        if stored is None and isinstance(answer, tuple):
            stored = tuple([added(f"{label}.{at}", spec) for at, spec in enumerate(answer)])
        elif stored is None:
            stored = answer and added(label, answer)
        elif not _has_shapes(map_slot(graph.values.__getitem__, stored), answer):
            problem = f"{node.op} gives {output} as {map_slot(str, answer)}, not as it is saved"
            # The later outputs are statistics and workspaces, whose shapes a rule may correct.
            if output == first:
                raise WrongShapeError(f"node {node.name!r}: {problem}")
            raise ShardingError(problem)
        outputs[output] = stored
    return outputs


def _has_shapes(values: Any, answer: Any) -> bool:
    if isinstance(values, Value):
        return isinstance(answer, TensorSpec) and fits_shape(values.shape, answer.shape)
    is_alike = isinstance(answer, tuple) and len(values) == len(answer)
    return is_alike and all(map(_has_shapes, values, answer))
