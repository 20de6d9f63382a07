"""One call as the solver sees it: a bound rule, and the layouts that its tensors are given in."""

from collections.abc import Sequence
from typing import Any

from shardwise.cuts import Cuts
from shardwise.engine.record.rule import (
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

    def __init__(
        self,
        direction: str,
        constraints: Constraints,
        preferences: Preferences,
        mesh: Mesh,
        given: Sequence[TensorSpec],
    ) -> None:
        self.direction = direction  # "forward", "reverse" or "gradient"
        self.constraints = constraints
        self.preferences = preferences
        self.mesh = mesh
        self.operands: list[Operand] = [*zip(constraints.inputs, given)]
        # The tensors whose shardings are merged, highest priority first.
        self.sources = self.operands
        if preferences.input_priority:
            self.sources = [*map(self.operands.__getitem__, preferences.input_priority)]
        self.linearity: Sequence[Linearity] = constraints.linearity
        self.factor_priority = preferences.factor_priority
        self.blocked: Sequence[int] = preferences.gathered  # factors that are not to be sharded
