"""Profiles a model under each layout and size once, and each variant of that once."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from shardwise.cost.job import Precision
from shardwise.cost.profile.autocast import autocast
from shardwise.cost.profile.fusion import Fusion, fused
from shardwise.cost.profile.lowering import lowered
from shardwise.cost.profile.profile import Profile, profile_of
from shardwise.cost.profile.recomputation import Recomputation, recomputed, variants_of
from shardwise.cost.profile.tasks import Program
from shardwise.cost.trainers import Trainer
from shardwise.cuts import mesh_axes
from shardwise.graph import Graph, TrainingGraph
from shardwise.graph.training import SymbolicGraph
from shardwise.memo import Memo
from shardwise.mesh import Mesh
from shardwise.plan import Layout, Planner
from shardwise.plan.layout.entries import REST, Entry
from shardwise.plan.propagate.inner import checked_imbalance

__all__: list[str] = []

DATA_AXIS = "dp"
_REMEMBERED = 1 << 10


class Placement(NamedTuple):
    """One micro-batch on one stage's devices."""

    mesh: Mesh
    layout: Layout
    batch: int | None  # on all of them; None for a graph's own
    seq: int | None


class Profiler:
    def __init__(
        self, model: Graph | SymbolicGraph, train: bool, optimizer: str, imbalance: float = 1.0
    ) -> None:
        self._imbalance = checked_imbalance(imbalance)
        self._model, self._train, self._optimizer = model, train, optimizer
        self._planners: Memo[Planner] = Memo(64)
        self._programs: Memo[Program] = Memo(_REMEMBERED)
        self._is_pure: Memo[bool] = Memo(_REMEMBERED)
        self._profiles: Memo[Profile] = Memo(8 * _REMEMBERED)

    def planner(self, batch: int | None, seq: int | None) -> Planner:
        if isinstance(self._model, Graph):
            batch = seq = None
        if (known := self._planners.get((batch, seq))) is None:
            training = TrainingGraph(
                self._model, train=self._train, optimizer=self._optimizer, batch=batch, seq=seq
            )
            known = self._planners.keep((batch, seq), Planner(training, imbalance=self._imbalance))
        return known

    def reduced(self, placement: Placement, dtype: str | None) -> Placement:
        """Two replicas stand for any number, if all that they exchange is weights and gradients."""
        mesh, layout, batch, seq = placement
        replicas = mesh.axes.get(DATA_AXIS)
        if batch is None or replicas == 2 or DATA_AXIS not in batch_axes(layout):
            return placement
        if replicas is None and DATA_AXIS not in layout._optional_axes:
            return placement
        others = {axis: size for axis, size in mesh.axes.items() if axis != DATA_AXIS}
        pair = Placement(Mesh({DATA_AXIS: 2, **others}), layout, batch // (replicas or 1) * 2, seq)
        if (is_pure := self._is_pure.get(pair)) is None:
            parts = self.program(pair, dtype).parts
            tasks = [task for part in parts for task in part.forward + part.backward]
            is_pure = not any([DATA_AXIS in e.axes for task in tasks for e in task.exchanges])
            self._is_pure.keep(pair, is_pure)
        return pair if is_pure else placement

    def profile(
        self, placement: Placement, precision: Precision, trainer: Trainer, recompute: str
    ) -> Profile:
        fusion = Fusion(
            trainer.fused_attention,
            trainer.fused_norms,
            trainer.fused_elementwise,
            trainer.fused_loss,
            trainer.loss_chunks,
            trainer.repeats_keys,
        )
        policy = trainer.selective if recompute == "selective" else recompute
        again = Recomputation(
            policy, trainer.recomputes_whole_layers, trainer.regathers_activations
        )
        key = placement, precision, fusion, again
        if known := self._profiles.get(key):
            return known
        if (program := self._programs.get(key[:3])) is None:
            program = self.program(placement, precision.dtype)
            program = fused(autocast(program) if precision.autocasts else program, fusion)
            self._programs.keep(key[:3], program)
        variants = variants_of(program, policy)
        profiles = {
            each: profile_of(recomputed(program, again, each), precision.has_fp8)
            for each in set(variants)
        }
        parts = [profiles[each].parts[at] for at, each in enumerate(variants)]
        profile = replace(profiles[variants[0]], parts=parts)
        return self._profiles.keep(key, profile)

    def program(self, placement: Placement, dtype: str | None) -> Program:
        if known := self._programs.get((placement, dtype)):
            return known
        mesh, layout, batch, seq = placement
        planner = self.planner(batch, seq)
        runs = planner._scheduled(mesh, layout, None)[2]
        axes = [axis for axis in data_axes(layout) if axis in mesh.axes]
        return self._programs.keep((placement, dtype), lowered(planner.training, runs, axes, dtype))


def batch_axes(layout: Layout) -> tuple[str, ...]:
    """The mesh axes that shard the first axis of the inputs."""
    return _axes(
        [e._replace(sharding=e.sharding[:1]) for e in layout._entries if e.section == "inputs"]
    )


def data_axes(layout: Layout) -> tuple[str, ...]:
    """The mesh axes along which devices have different examples or tokens."""
    return _axes([entry for entry in layout._entries if entry.section == "inputs"])


def named_axes(layout: Layout) -> tuple[str, ...]:
    return _axes(layout._entries)


def stores_in_shards(layout: Layout) -> bool:
    return any([entry.section == "fully_shard" for entry in layout._entries])


def _axes(entries: Iterable[Entry]) -> tuple[str, ...]:
    found: list[str] = []
    for entry in entries:
        per_axis = [entry.sharding] if entry.section == "fully_shard" else entry.sharding
        found += [axis for cuts in per_axis if cuts != REST for axis in mesh_axes(cuts)]
    return tuple(dict.fromkeys(found))
