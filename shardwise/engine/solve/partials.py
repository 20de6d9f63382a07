"""Decides which pending reductions pass through an op."""

from shardwise.engine.record.rule import FREE
from shardwise.engine.solve.problem import Problem, Sharding
from shardwise.spec import PartialKind, commute

__all__: list[str] = []

Kinds = dict[str, PartialKind]  # by mesh axis


def carried(problem: Problem, sharding: Sharding) -> tuple[tuple[int, ...], Kinds]:
    """The inputs that keep pending reductions, and those reductions."""
    in_use = sum(sharding.values(), ())
    made: list[PartialKind] = [problem.constraints.factors[f].kind for f in sharding]  # type: ignore[misc]
    for linearity in problem.linearity:
        first, *others = [problem.operands[at][1]._key[1].pending for at in linearity.inputs]
        kinds = {
            axis: kind
            for axis, kind in first
            if kind in linearity.kinds
            and all((axis, kind) in pending for pending in others)
            and all(other is FREE or commute(kind, other) for other in made)
        }
        if linearity in problem.preferences.all_or_none and not kinds.keys().isdisjoint(in_use):
            break
        kinds = {axis: kind for axis, kind in kinds.items() if axis not in in_use}
        if kinds:
            return linearity.inputs, kinds
    return (), {}
