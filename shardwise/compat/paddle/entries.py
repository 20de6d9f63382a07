"""Finds a name's two signatures, from its row of the table and its op's schema."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from shardwise import registry
from shardwise.compat.paddle import gaps
from shardwise.compat.paddle.families import ALIASES
from shardwise.compat.paddle.policies import RulePolicy
from shardwise.compat.paddle.table import OLDER, ROWS, row_of
from shardwise.compat.paddle.translation import Convention
from shardwise.engine import Op
from shardwise.rules import defaults
from shardwise.schema import REQUIRED, Argument, Output, Schema

__all__: list[str] = []

# The rules for an op of which only the shapes are known. No op of the registry has them.
_DEFAULTS = {"replicated": defaults.replicated, "default_data_parallel": defaults.data_parallel}


class Conventions(NamedTuple):
    forward: Convention
    backward: Convention | None  # a gradient op has none


@cache
def names() -> frozenset[str]:
    """Paddle's names, and every other op of ours that has a rule and takes a tensor."""
    ours = [op.name for op in registry.OPS if op.kernel and op._tensor_names]
    return frozenset([*ROWS, *ALIASES, *_DEFAULTS, *ours])


@cache
def find_entry(name: str) -> Conventions:
    name = ALIASES.get(name, name)
    if name in _DEFAULTS:
        return _default_entry(name)
    row = row_of(name)
    op = registry.get(row.op or name)
    if op.forward:
        return Conventions(_convention(op, _gradient_policy(op.forward.name)), None)
    plain = _convention(op, row.forward)
    forward = replace(
        plain,
        inputs=_listed(row.inputs, plain.inputs),
        attributes=_listed(row.attributes, plain.attributes),
        outputs=_listed(row.outputs, plain.outputs),
        complete=row.complete,
        refresh=row.refresh,
    )
    if row.gradient and op.backward:
        gradient = _convention(op.backward, row.gradient)
        refresh = gaps.in_turn(gradient.refresh, row.refresh)
        return Conventions(
            forward, replace(gradient, unreported=row.unreported.split(), refresh=refresh)
        )
    policy = (row.reverse or row.forward._replace(sources="")).policy()
    return Conventions(forward, replace(forward, policy=policy, wanted=forward.outputs))


def _convention(op: Op, chosen: RulePolicy) -> Convention:
    attributes = [
        argument.name + "?" * (argument.default is not REQUIRED and op.name not in ROWS)
        for argument in op.schema.args
        if not argument.is_tensor
    ]
    convention = Convention(op, chosen.policy(), op._tensor_names, (), attributes, op._output_names)
    if op.forward:
        return replace(convention, refresh=gaps.unsized_outputs, nests_outputs=True)
    return replace(convention, nests_outputs=len(op.schema.outputs) > 1)


def _gradient_policy(forward_name: str) -> RulePolicy:
    row = row_of(forward_name)
    return row.gradient or RulePolicy(whole=row.forward.whole, variants=row.forward.variants)


def _default_entry(name: str) -> Conventions:
    arguments = (Argument("xs", "Tensor[]"), Argument("outs", "Tensor[]"))
    kernel = _DEFAULTS[name]
    op = Op(Schema(name, arguments, (Output("outs", "Tensor[]"),)), kernel.names[0], kernel)
    forward = replace(_convention(op, OLDER), shape_only=["outs"], nests_inputs=False)
    return Conventions(
        replace(forward, unreported=["outs"]), replace(forward, inputs=["xs"], wanted=["outs"])
    )


def _listed(names: str | None, default: Sequence[str]) -> Sequence[str]:
    return default if names is None else names.split()
