"""Completes a bound rule with the parts that the solver does not need."""

from collections.abc import Sequence
from typing import Any

from shardwise import dtypes
from shardwise.engine.bind.arguments import named_specs
from shardwise.engine.bind.contractions import contractions_of
from shardwise.engine.bind.declaration import Declaration
from shardwise.engine.bind.local_rule import local_rule
from shardwise.engine.bind.replicated import replicated_outputs
from shardwise.engine.record.rule import (
    IGNORED,
    REPLICATED,
    UNREAD,
    BoundInput,
    BoundOutput,
    BoundRule,
    Constraints,
)
from shardwise.mesh import Mesh
from shardwise.schema import Argument, Schema
from shardwise.spec import TensorSpec

__all__: list[str] = []

_ANY_MESH = Mesh(any=1)


def bound_rule(op: Declaration, args: tuple[Any, ...]) -> BoundRule:
    """For checked arguments."""
    if op.kernel is None:
        return _with_declared_facts(BoundRule(op.name, _replicating(op.schema, args)), op.schema)
    instance = op._instance(args)
    if instance.rule is None:
        is_gradient = op.forward is not None
        local = local_rule(instance, op._argument_of, is_gradient)
        contractions = tuple(contractions_of(instance, is_gradient))
        rule = BoundRule(op.name, instance.constraints, instance.preferences, local, contractions)
        instance.rule = _with_declared_facts(rule, op.schema)
    return instance.rule


def as_specs(argument: Argument, value: Any) -> Any:
    """An argument in which a shape, or anything with a shape and a dtype, may stand for a spec."""
    if argument.type == "Tensor[]" and isinstance(value, list | tuple):
        return [_as_spec(item) for item in value]
    return _as_spec(value) if argument.type == "Tensor" else value


def _as_spec(value: Any) -> Any:
    if isinstance(value, TensorSpec):
        return value
    if isinstance(value, list | tuple):
        return _ANY_MESH.tensor(value)
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        dtype = dtypes.canonical(str(value.dtype).removeprefix("torch."))
        return _ANY_MESH.tensor(value.shape, dtype=dtype)
    return value


def _replicating(schema: Schema, args: Sequence[Any]) -> Constraints:
    def specs(declared: Sequence[Any], values: Sequence[Any]) -> list[tuple[str, TensorSpec]]:
        return [pair for d, value in zip(declared, values) for pair in named_specs(d.name, value)]

    outputs = specs(schema.outputs, replicated_outputs(schema, args, _ANY_MESH))
    return Constraints(
        (),
        tuple(
            [BoundInput(n, s.shape, s.dtype, (), REPLICATED) for n, s in specs(schema.args, args)]
        ),
        tuple([BoundOutput(n, s.shape, s.dtype, (), never_partial=True) for n, s in outputs]),
    )


def _with_declared_facts(rule: BoundRule, schema: Schema) -> BoundRule:
    """Adds what the YAML says of the op's memory."""
    unread = [
        at
        for at, tensor in enumerate(rule.constraints.inputs)
        if tensor.use in (UNREAD, IGNORED) or _stem(tensor.name) in schema.no_need_buffer
    ]
    return rule._replace(
        unread=tuple(unread),
        views=_positions(schema.view, rule.constraints),
        in_place=_positions(schema.inplace, rule.constraints),
    )


def _positions(
    pairs: Sequence[tuple[str, str]], constraints: Constraints
) -> tuple[tuple[int, int], ...]:
    """Of each input and output that are paired by name."""
    found: list[tuple[int, int]] = []
    for source, target in pairs:
        inputs = [at for at, t in enumerate(constraints.inputs) if _stem(t.name) == source]
        outputs = [at for at, t in enumerate(constraints.outputs) if _stem(t.name) == target]
        # Two lists pair up, and all the pieces of one tensor go with it.
        found += zip(inputs * len(outputs) if len(inputs) == 1 else inputs, outputs)
    return tuple(found)


def _stem(name: str) -> str:
    return name.partition("[")[0]
