"""The fields of a plan, for the code that explains, writes and runs one."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardwise.graph.graph import Graph
from shardwise.mesh import Mesh
from shardwise.plan.figures import Collective, Memory, PlanWarning
from shardwise.plan.steps import PlanStep
from shardwise.resharding import Link
from shardwise.spec import TensorSpec

__all__: list[str] = []


@dataclass(frozen=True, repr=False)
class PlanContents:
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
    imbalance: float = 1.0  # the busiest device's experts get this many times their even share
