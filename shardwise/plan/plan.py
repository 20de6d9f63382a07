"""A plan: what every device runs, in order, and what that costs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike

from shardwise.engine import Registry
from shardwise.graph.graph import Graph
from shardwise.mesh import Mesh
from shardwise.plan.figures import Collective, Memory, PlanWarning
from shardwise.plan.plan_file import load_plan, save_plan
from shardwise.plan.steps import PlanStep
from shardwise.plan.why import why
from shardwise.resharding import Link
from shardwise.spec import TensorSpec

__all__ = ["Plan"]


@dataclass(frozen=True, repr=False)
class Plan:
    """The answer of `make_plan`.

    Tensors are named as the graph's values are. `x#1` is a copy of `x` in another layout, and
    `x#grad`, `x#grad#1` and so on are its gradient, or terms of it.
    """

    graph: Graph
    mesh: Mesh
    train: bool
    optimizer: str
    links: Mapping[str, Link]  # of the mesh axes that do not have the default
    steps: tuple[PlanStep, ...]  # all forward steps, then all backward ones
    specs: Mapping[str, TensorSpec]  # of every tensor; inputs and state are given in theirs
    outputs: Mapping[str, str]  # the tensor behind each of the graph's output labels
    updates: Mapping[str, str]  # by buffer: its new value, laid out as the buffer is
    seeds: Mapping[str, str]  # by output label: the gradient that the backward phase is given
    gradients: Mapping[str, str]  # by trainable value: its gradient, laid out as the value is
    releases: tuple[tuple[str, ...], ...]  # per step: the tensors that no later step reads
    collectives: tuple[Collective, ...]
    memory: Memory
    warnings: tuple[PlanWarning, ...]
    causes: Mapping[str, str]  # the annotation or inference behind a tensor's layout, in words

    def why(self, name: str | int) -> str:
        """Trace a tensor, a module or a collective (by index) back to annotations and rules."""
        return why(self, name)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the plan as JSON. The file is replaced whole or not at all."""
        save_plan(self, path)

    @staticmethod
    def load(path: str | PathLike[str], *, registry: Registry | None = None) -> Plan:
        """Read a saved plan."""
        return Plan(**load_plan(path, registry))

    def __repr__(self) -> str:
        counts = f"{len(self.steps)} steps, {len(self.collectives)} collectives"
        return f"<Plan of {self.graph.name!r} on {self.mesh}: {counts}>"
