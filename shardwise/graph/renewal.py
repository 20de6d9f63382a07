"""Fits a stored node to its op as that is now, which may have gained arguments or outputs."""

from collections.abc import Callable, Mapping
from typing import Any

from shardwise.engine import Op
from shardwise.errors import ShardingError
from shardwise.graph.nodes import ONE_DEVICE, Node, Slot, Value, fits_shape, frozen, map_slot, whole
from shardwise.spec import TensorSpec

__all__: list[str] = []

_Find = Callable[[str], Value]  # by name or alias
_Declare = Callable[[Value], Value]


class WrongShapeError(ShardingError):
    """An op accepts a node's call, and gives a first output unlike the one that is stored."""


def renewed(node: Node, op: Op, find: _Find, declare: _Declare) -> Node:
    inputs, attributes = {}, {}
    for argument, given in zip(op.schema.args, op.bind(**node.inputs, **node.attributes)):
        if argument.is_tensor:
            inputs[argument.name] = map_slot(lambda name: find(name).name, given)
        else:
            attributes[argument.name] = frozen(given)
    specs = {key: map_slot(lambda name: whole(find(name)), slot) for key, slot in inputs.items()}
    answer = op.infer(op.bind(**specs, **attributes), None if any(inputs.values()) else ONE_DEVICE)
    answers = answer.outputs._asdict()
    is_as_saved = op.is_default and answers.keys() == node.outputs.keys()  # no rule knows better
    outputs = node.outputs if is_as_saved else _outputs(node, answers, find, declare)
    return node._replace(inputs=inputs, attributes=attributes, outputs=outputs)


def _outputs(
    node: Node, answers: Mapping[str, Any], find: _Find, declare: _Declare
) -> dict[str, Slot]:
    """The stored outputs, and a new value for each that the op has gained."""
    first = next(iter(answers))
    for output, slot in node.outputs.items():
        if slot is not None and answers.get(output) is None:
            raise ShardingError(f"{node.op} no longer gives {output}")

    def added(label: str, spec: TensorSpec) -> str:
        if spec.shape is None:
            raise ShardingError(f"{node.op} has a new output, {label}, of unknown shape")
        shape = tuple([max(size, 0) for size in spec.shape])
        return declare(Value(label, shape, spec.dtype, module=node.module)).name

    outputs: dict[str, Slot] = {}
    for output, answer in answers.items():
        stored, label = node.outputs.get(output), f"{node.name}.{output}"
        if stored is None and isinstance(answer, tuple):
            stored = tuple([added(f"{label}.{at}", spec) for at, spec in enumerate(answer)])
        elif stored is None:
            stored = answer and added(label, answer)
        elif not _has_shapes(map_slot(find, stored), answer):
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
