"""A plan: what every device runs, in order, and what that costs."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike

from shardwise.graph.own_ops import RegistryLike
from shardwise.plan.contents import PlanContents
from shardwise.plan.plan_file import load_plan, save_plan
from shardwise.plan.why import why

__all__ = ["Plan"]


@dataclass(frozen=True, repr=False)
class Plan(PlanContents):
    """The answer of `make_plan`.

    Tensors are named as the graph's values are. `x#1` is a copy of `x` in another layout, and
    `x#grad`, `x#grad#1` and so on are its gradient, or terms of it.
    """

    def why(self, name: str | int) -> str:
        """Trace a tensor, a module or a collective (by index) back to annotations and rules."""
        return why(self, name)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan as JSON. The file is replaced whole or not at all."""
        save_plan(self, path)

    @staticmethod
    def load(path: str | PathLike[str], *, registry: RegistryLike | None = None) -> Plan:
        """Read a saved plan."""
        return Plan(**load_plan(path, registry))

    def __repr__(self) -> str:
        counts = f"{len(self.steps)} steps, {len(self.collectives)} collectives"
        return f"<Plan of {self.graph.name!r} on {self.mesh}: {counts}>"
