"""One call as the solver sees it: a bound rule, and the layouts that its tensors are given in."""

from collections.abc import Sequence
from typing import Any

from shardwise.cuts import Cuts
from shardwise.engine.record.rule import (
    NO_PREFERENCES,
    BoundInput,
    Constraints,
    Linearity,
    Preferences,
)
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

__all__: list[str] = []

Operand = tuple[BoundInput, TensorSpec]  # a tensor, and the layout that it is given in
Claim = tuple[int, Cuts]  # a factor, and how some tensor has it cut
Sharding = dict[Any, Cuts]  # of each factor that is sharded


class Problem:
    """A policy may narrow it before it is solved."""

    __slots__ = (
        "blocked",
        "constraints",
        "direction",
        "factor_priority",
        "linearity",
        "mesh",
        "operands",
        "preferences",
        "sources",
    )

    direction: str  # "forward", "reverse" or "gradient"
    constraints: Constraints
    preferences: Preferences
    mesh: Mesh
    operands: list[Operand]
    sources: list[Operand]  # the tensors whose shardings are merged, highest priority first
    linearity: Sequence[Linearity]
    factor_priority: tuple[int, ...]
    blocked: Sequence[int]  # factors that are not to be sharded


def posed(
    direction: str,
    constraints: Constraints,
    preferences: Preferences,
    mesh: Mesh,
    given: Sequence[TensorSpec],
) -> Problem:
    problem = Problem()
    problem.direction, problem.mesh = direction, mesh
    problem.constraints, problem.preferences = constraints, preferences
    operands: list[Operand] = []
    for tensor in constraints.inputs:
        operands.append((tensor, given[len(operands)]))
    problem.sources = problem.operands = operands
    problem.linearity = constraints.linearity
    problem.factor_priority = problem.blocked = ()
    if preferences is not NO_PREFERENCES:
        problem.factor_priority, problem.blocked = preferences.factor_priority, preferences.gathered
        if preferences.input_priority:
            problem.sources = [*map(operands.__getitem__, preferences.input_priority)]
    return problem
