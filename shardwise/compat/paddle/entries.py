"""Finds a name's two signatures, from its row of the table and its op's schema."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from shardwise import registry
from shardwise.compat.paddle import gaps
from shardwise.compat.paddle.families import ALIASES
from shardwise.compat.paddle.habits import Habits
from shardwise.compat.paddle.table import OLDER, ROWS, Row
from shardwise.compat.paddle.translation import Signature
from shardwise.engine import Op
from shardwise.rules import defaults
from shardwise.schema import REQUIRED, Argument, Output, Schema

__all__: list[str] = []

# The rules for an op of which only the shapes are known. No op of the registry has them.
_DEFAULTS = {"replicated": defaults.replicated, "default_data_parallel": defaults.data_parallel}


class Entry(NamedTuple):
    forward: Signature
    backward: Signature | None  # a gradient op has none


@cache
def names() -> frozenset[str]:
    """Paddle's names, and every other op of ours that has a rule and takes a tensor."""
    ours = [op.name for op in registry.OPS if op.kernel and op._tensor_names]
    return frozenset([*ROWS, *ALIASES, *_DEFAULTS, *ours])


@cache
def find_entry(name: str) -> Entry:
    name = ALIASES.get(name, name)
    if name in _DEFAULTS:
        return _default_entry(name)
    row = ROWS.get(name, Row())
    op = registry.get(row.op or name)
    if op.forward:
        return Entry(_signature(op, _gradient_habits(op.forward.name)), None)
    plain = _signature(op, row.habits)
    forward = replace(
        plain,
        inputs=_listed(row.inputs, plain.inputs),
        attributes=_listed(row.attributes, plain.attributes),
        outputs=_listed(row.outputs, plain.outputs),
        complete=row.complete,
        refresh=row.refresh,
    )
    if row.gradient and op.backward:
        gradient = _signature(op.backward, row.gradient)
        refresh = gaps.in_turn(gradient.refresh, row.refresh)
        return Entry(forward, replace(gradient, unreported=row.unreported.split(), refresh=refresh))
    policy = (row.reverse or row.habits._replace(hears="")).policy()
    return Entry(forward, replace(forward, policy=policy, wanted=forward.outputs))


def _signature(op: Op, habits: Habits) -> Signature:
    attributes = [
        argument.name + "?" * (argument.default is not REQUIRED and op.name not in ROWS)
        for argument in op.schema.args
        if not argument.is_tensor
    ]
    signature = Signature(op, habits.policy(), op._tensor_names, (), attributes, op._output_names)
    if op.forward:
        return replace(signature, refresh=gaps.unsized_outputs, nests_outputs=True)
    return replace(signature, nests_outputs=len(op.schema.outputs) > 1)


def _gradient_habits(forward_name: str) -> Habits:
    row = ROWS.get(forward_name, Row())
    return row.gradient or Habits(whole=row.habits.whole, variants=row.habits.variants)


def _default_entry(name: str) -> Entry:
    arguments = (Argument("xs", "Tensor[]"), Argument("outs", "Tensor[]"))
    kernel = _DEFAULTS[name]
    op = Op(Schema(name, arguments, (Output("outs", "Tensor[]"),)), kernel.names[0], kernel)
    forward = replace(_signature(op, OLDER), shape_only=["outs"], nests_inputs=False)
    return Entry(
        replace(forward, unreported=["outs"]), replace(forward, inputs=["xs"], wanted=["outs"])
    )


def _listed(names: str | None, default: Sequence[str]) -> Sequence[str]:
    return default if names is None else names.split()
