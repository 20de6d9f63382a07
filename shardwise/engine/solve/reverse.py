"""The reverse direction: the target layouts of the outputs are merged, in place of the inputs'."""

from collections.abc import Sequence
from typing import Any

from shardwise.engine.bind.freeze import tensor_of
from shardwise.engine.bind.instance import Form, check_shape, regrouped
from shardwise.engine.record.rule import (
    READ,
    REPLICATED,
    SLICED,
    BoundInput,
    BoundOutput,
    factors_in,
)
from shardwise.engine.solve.problem import Operand, Problem
from shardwise.errors import ShardingError
from shardwise.spec import TensorSpec

__all__: list[str] = []


def reverse(
    problem: Problem, form: Form | None, names: Sequence[str], targets: Sequence[Any]
) -> None:
    """Turn a forward problem into the reverse one. `targets` has a value per output's name."""
    sources: list[Operand] = []
    for name, target, output in zip(names, targets, regrouped(problem.constraints.outputs, form)):
        if isinstance(target, tuple):
            items = output or ()
            if len(target) != len(items):
                message = f"{name} has {len(target)} tensors, but the op gives {len(items)}"
                raise ShardingError(message)
            sources += [_source(o.name, o, spec) for o, spec in zip(items, target) if spec]
        elif target is not None:
            sources.append(_source(name, output, target))
    # Forward inference could not arrive at a sharding that no input holds.
    inputs = [tensor for tensor in problem.constraints.inputs if tensor.use != SLICED]
    held = {factor for tensor in inputs for factor in factors_in(tensor.axes)}
    problem.blocked = [f for tensor, _ in sources for f in factors_in(tensor.axes) if f not in held]
    problem.direction, problem.sources = "reverse", sources
    problem.linearity = problem.factor_priority = ()


def _source(name: str, output: BoundOutput | None, spec: TensorSpec) -> Operand:
    if output is None or output.is_opaque:
        return BoundInput(name, spec.shape, spec.dtype, (), REPLICATED), spec
    shape = tensor_of(name, spec).shape
    if shape != output.shape:
        check_shape(name, shape, output.shape)
    return BoundInput(name, shape, spec.dtype, output.axes, READ), spec
