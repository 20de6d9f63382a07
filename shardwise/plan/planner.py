"""From a graph, a mesh and a layout to a plan, or only to its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from shardwise.graph.garbage import collector_paused
from shardwise.graph.graph import Graph
from shardwise.graph.runs import Run, paired, sweep
from shardwise.graph.training import TrainingGraph
from shardwise.memo import Memo
from shardwise.mesh import Mesh
from shardwise.plan.figures import CollectiveTotal, Evaluation
from shardwise.plan.layout.annotations import Annotations
from shardwise.plan.layout.coverage import Coverages
from shardwise.plan.layout.layout import Layout
from shardwise.plan.plan import Plan
from shardwise.plan.propagate.choice import Chooser
from shardwise.plan.propagate.inner import checked_imbalance
from shardwise.plan.propagate.propagation import Propagation
from shardwise.plan.recomputation import recomputed, regions_of
from shardwise.plan.schedule.backward import BackwardPhase
from shardwise.plan.schedule.forward import forward_phase
from shardwise.plan.schedule.fragment import Scheduled
from shardwise.plan.schedule.memory import Lifetimes
from shardwise.plan.schedule.naming import Listing
from shardwise.plan.warnings import warnings_of
from shardwise.resharding import Link
from shardwise.resharding.cost import links_in_mesh_order

__all__ = ["Planner", "make_plan"]

_MESHES_REMEMBERED = 64
_SIZES_REMEMBERED = 16


@collector_paused()
def make_plan(
    graph: Graph,
    mesh: Mesh,
    layout: Layout | None = None,
    *,
    train: bool = False,
    links: Mapping[str, Link] | None = None,
    optimizer: str = "adamw",
    imbalance: float = 1.0,
    recompute: str = "none",
) -> Plan:
    """Plan one step of a model: the forward phase and, with `train`, the backward phase.

    `links` gives the latency and bandwidth of any mesh axis, as for `reshard`.
    `optimizer` only decides how much state is counted.
    `imbalance` is how many times their even share of tokens the busiest device's experts get.
    `recompute="full"` checkpoints each layer; the model's own checkpoints are always honoured.
    """
    _check_type(graph, Graph)
    training = TrainingGraph(graph, train=train, optimizer=optimizer)
    planner = Planner(training, imbalance=imbalance)
    return planner.plan(mesh, layout, links=links, recompute=recompute)


class Planner:
    """Tries meshes and layouts on one training graph, and remembers what they have in common."""

    def __init__(self, training: TrainingGraph, *, imbalance: float = 1.0) -> None:
        _check_type(training, TrainingGraph)
        self.imbalance = checked_imbalance(imbalance)
        self.training, self._coverages = training, Coverages(training)
        self._meshes: Memo[_OnMesh] = Memo(_MESHES_REMEMBERED)
        self._resized: Memo[Planner] = Memo(_SIZES_REMEMBERED)

    def at(self, *, batch: int | None = None, seq: int | None = None) -> "Planner":
        """The planner at other sizes. The model is lowered and folded once for each."""
        key = repr((batch, seq))  # 2.0 and True are refused, even after 2 and 1
        return self._resized.get(key) or self._resized.keep(
            key, Planner(self.training.at(batch=batch, seq=seq), imbalance=self.imbalance)
        )

    @collector_paused()
    def evaluate(
        self, mesh: Mesh, layout: Layout | None = None, *, links: Mapping[str, Link] | None = None
    ) -> Evaluation:
        """The figures of `plan` before any recomputation, as quickly for many layers as for few."""
        _, _, runs = self._scheduled(mesh, layout, links)
        memory = Lifetimes(self.training.instances, runs).memory(with_timeline=False)
        return Evaluation(_totals(runs), memory)

    @collector_paused()
    def plan(
        self,
        mesh: Mesh,
        layout: Layout | None = None,
        *,
        links: Mapping[str, Link] | None = None,
        recompute: str = "none",
    ) -> Plan:
        """Every step of every layer, with names, reasons and warnings."""
        training = self.training
        regions = regions_of(training.graph, recompute)
        chooser, annotations, runs = self._scheduled(mesh, layout, links)
        lifetimes = Lifetimes(training.instances, runs)
        listing = Listing(training, chooser.answers, lifetimes)
        plan = Plan(
            graph=training.graph,
            mesh=mesh,
            train=training.train,
            optimizer=training.optimizer,
            links=dict(links or {}),
            steps=tuple(listing.steps),
            specs=listing.specs,
            outputs=listing.results["output"],
            updates=listing.results["update"],
            seeds=listing.results["seed"],
            gradients=listing.gradients,
            releases=tuple(listing.releases),
            collectives=tuple(listing.collectives),
            memory=lifetimes.memory(with_timeline=True),
            warnings=(),
            causes=annotations.causes(),
            imbalance=self.imbalance,
        )
        in_use = {
            training.instances[at].names[value]: sharding
            for positions, _, scheduled in runs
            for at in positions
            for value, sharding in zip(scheduled.forward.block.sources, scheduled.in_use)
        }
        moves, stated = listing.forward_moves, annotations.stated()
        warnings = warnings_of(plan, training, chooser, moves, in_use, stated)
        return recomputed(replace(plan, warnings=warnings), regions)

    def _scheduled(
        self, mesh: Mesh, layout: Layout | None, links: Mapping[str, Link] | None
    ) -> tuple[Chooser, Annotations, list[Run[Scheduled]]]:
        layout = Layout() if layout is None else layout
        _check_type(mesh, Mesh)
        _check_type(layout, Layout)
        key = mesh, links_in_mesh_order(mesh, links)  # refuses bad links, even if nothing is sent
        on_mesh = self._meshes.get(key) or self._meshes.keep(
            key, _OnMesh(self.training, mesh, links, self.imbalance)
        )
        annotations = Annotations(layout, self._coverages, on_mesh.chooser.shardings)
        return on_mesh.chooser, annotations, on_mesh.scheduled(annotations)


class _OnMesh:
    def __init__(
        self,
        training: TrainingGraph,
        mesh: Mesh,
        links: Mapping[str, Link] | None,
        imbalance: float,
    ):
        self.chooser = Chooser(mesh, dict(links) if links else None, imbalance)
        self._instances = training.instances
        self._propagation = Propagation(training.instances, self.chooser)
        self._backward = BackwardPhase(training, self.chooser)

    def scheduled(self, annotations: Annotations) -> list[Run[Scheduled]]:
        solved, backward = self._propagation.solve(annotations.runs), self._backward
        runs = paired(annotations.runs, solved)
        forward = sweep(self._instances, runs, partial(forward_phase, self.chooser))
        return sweep(
            self._instances,
            forward,
            backward.schedule,
            reverse=True,
            defaults=backward.first_states,
        )


def _check_type(given: object, kind: type) -> None:
    if not isinstance(given, kind):
        raise TypeError(f"the planner expected a {kind.__name__}, but got {given!r}")


def _totals(runs: Sequence[Run[Scheduled]]) -> tuple[CollectiveTotal, ...]:
    totals: dict[Any, tuple[int, int, float]] = {}
    for positions, _, scheduled in runs:
        count = len(positions)
        for fragment in scheduled.forward, scheduled.backward:
            for _, part, payload in fragment.transfers:
                key = part.kind, fragment.phase, part.mesh_axes, payload
                calls, size, seconds = totals.get(key, (0, 0, 0.0))
                totals[key] = calls + count, size + count * part.bytes, seconds + count * part.time
    rows = sorted([(str(kind), *key, *sums) for (kind, *key), sums in totals.items()])
    return tuple(map(CollectiveTotal._make, rows))
