"""From a model, a mesh, a layout and a job's settings to an estimate."""

from dataclasses import replace
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

from shardwise.cost.compute import Compute
from shardwise.cost.devices import Cluster, Device
from shardwise.cost.division import (
    check_shard_group,
    chunks_of,
    micro_batches_of,
    schedule_warnings,
)
from shardwise.cost.estimate import Estimate, LiveTensor, Stage, StageMemory
from shardwise.cost.job import PRECISIONS, TRAINING_PRECISION, Job, Precision
from shardwise.cost.kv_cache import with_cache
from shardwise.cost.memory import Holdings
from shardwise.cost.network import Network, links_of
from shardwise.cost.pipeline import schedule_of, shortened
from shardwise.cost.profile.profiler import (
    DATA_AXIS,
    Placement,
    Profiler,
    batch_axes,
    data_axes,
    named_axes,
    stores_in_shards,
)
from shardwise.cost.rates import Rates
from shardwise.cost.state import Sharing, States
from shardwise.cost.timeline import PIPELINE_AXIS, Prices, Timeline
from shardwise.cost.trainers import Trainer
from shardwise.errors import ShardingError
from shardwise.graph import Graph
from shardwise.graph.garbage import collector_paused
from shardwise.graph.training import OPTIMIZER_STATES, SymbolicGraph, optimizer_name
from shardwise.mesh import Mesh
from shardwise.plan import Layout, Plan

__all__ = ["Estimator"]

_NO_LAYOUT = Layout()
_ANY_CLUSTER = Cluster(Device("any", 1e15, 1, 1e12, fp8=2e15))  # memory does not depend on it
_chunks_of = lru_cache(maxsize=1 << 12)(chunks_of)


class _Axes(NamedTuple):
    """What a layout does with a mesh's axes."""

    batch: tuple[str, ...]
    data: tuple[str, ...]
    named: tuple[str, ...]
    stores_in_shards: bool


class _Divided(NamedTuple):
    job: Job
    placement: Placement
    stages: int
    micro_batches: int


class Estimator:
    """Estimates steps of one model. Keep it to compare many: it remembers what they share.

    A `Graph` is one micro-batch on all replicas. A `SymbolicModel` takes its sizes from each job.
    """

    def __init__(
        self,
        model: Graph | SymbolicGraph,
        *,
        train: bool = True,
        optimizer: str = "adamw",
        imbalance: float = 1.0,
    ) -> None:
        if not isinstance(model, Graph | SymbolicGraph):
            raise TypeError(f"expected a Graph or a SymbolicModel, but got {model!r}")
        self.train, self.optimizer = train, optimizer_name(optimizer)
        self._graph = model if isinstance(model, Graph) else None
        self._profiler = Profiler(model, train, self.optimizer, imbalance)

    @collector_paused()
    def estimate(
        self,
        cluster: Cluster,
        mesh: Mesh,
        layout: Layout | None = None,
        job: Job | None = None,
        trainer: Trainer | None = None,
    ) -> Estimate:
        """One step. A mesh axis `pp` that the layout does not name is a pipeline."""
        trainer = _default_trainer() if trainer is None else trainer
        _check_types((cluster, Cluster), (trainer, Trainer))
        job, placement, stages, micro_batches = self._divided(mesh, layout, job)
        precision = PRECISIONS.get(job.precision or "")
        reduced = self._profiler.reduced(placement, precision and precision.dtype)
        program = self._profiler.program(reduced, precision and precision.dtype)
        if self._graph and job.seq and program.seq not in (None, job.seq):
            raise ShardingError(
                f"the graph {self._graph.name!r} has sequences of {program.seq}, so seq cannot be "
                f"{job.seq}; leave it out, or give a SymbolicModel"
            )
        if precision is None:
            precision = Precision(program.dtype)
            names = {own: name for name, own in PRECISIONS.items()}
            job = replace(job, precision=names.get(precision))
        if precision.has_fp8 and cluster.device.fp8 is None:
            raise ShardingError(f"{cluster.device.name} has no fp8; use the precision bf16-mixed")
        if precision.is_mixed and not trainer.master_weights and (job.zero or 0) < 2:
            precision = precision._replace(autocasts=True)  # as FSDP is not there to cast weights
        profile = self._profiler.profile(reduced, precision, trainer, job.recompute)
        chunks, warnings = _chunks_of(profile, stages, job.virtual_stages)

        network, compute = Network(cluster, mesh), Compute(cluster.device, trainer)
        sharing = Sharing(
            job.zero or 0,
            job.shard_group,
            precision,
            OPTIMIZER_STATES[self.optimizer],
            self.train,
            stages > 1,
            micro_batches > 1,
        )
        states = States(sharing, trainer, network, compute)
        holdings = [
            Holdings(profile, chunks[stage::stages], states, trainer, self.train)
            for stage in range(stages)
        ]
        tied = states.of(holdings[-1].tied).gradients
        timeline = Timeline(
            profile,
            chunks,
            [each.state for each in holdings],
            network.send_seconds(PIPELINE_AXIS, tied) if tied else 0.0,
            Prices(trainer, network, compute),
            states,
            micro_batches,
            self.train,
        )
        count = shortened(stages, micro_batches)
        schedule = schedule_of(stages, job.virtual_stages, count, self.train)
        found = tuple(
            Stage(
                len({profile.names[at] for chunk in chunks[stage::stages] for at in chunk} - {""}),
                time.compute,
                max(time.busy - time.compute, 0.0),
                max(timeline.step_seconds - time.busy, 0.0) if stages > 1 else 0.0,
                holdings[stage].memory(schedule, stage),
            )
            for stage, time in enumerate(timeline.stages)
        )

        def live_tensors(stage: int) -> list[LiveTensor]:
            return list(holdings[stage].live_tensors(found[stage].memory))

        def rates() -> Rates:
            planner = self._profiler.planner(reduced.batch, reduced.seq)
            return Rates(
                planner,
                reduced,
                profile,
                trainer,
                network,
                compute,
                states,
                precision,
                program.dtype,
            )

        replicas = placement.mesh.axes.get(DATA_AXIS, 1), reduced.mesh.axes.get(DATA_AXIS, 1)
        estimate = Estimate(
            mesh,
            cluster,
            trainer,
            job if job.seq else replace(job, seq=program.seq),
            micro_batches,
            timeline.step_seconds,
            profile.flops * micro_batches * replicas[0] // replicas[1],
            found,
            (*warnings, *schedule_warnings(micro_batches, stages, job.virtual_stages)),
            timeline.events,
            live_tensors,
            rates,
            lambda: [len({profile.names[at] for at in chunk} - {""}) for chunk in chunks],
        )
        if job.kv_cache is None:
            return estimate
        layers = [{profile.names[at] for c in chunks[s::stages] for at in c} for s in range(stages)]
        return with_cache(estimate, self.plan(cluster, mesh, layout, job), layers)

    def memory(
        self,
        mesh: Mesh,
        layout: Layout | None = None,
        job: Job | None = None,
        trainer: Trainer | None = None,
    ) -> tuple[StageMemory, ...]:
        """What each stage would hold, on any device."""
        stages = self.estimate(_ANY_CLUSTER, mesh, layout, job, trainer).stages
        return tuple([stage.memory for stage in stages])

    def plan(
        self, cluster: Cluster, mesh: Mesh, layout: Layout | None = None, job: Job | None = None
    ) -> Plan:
        """The plan of one micro-batch through all the layers, with the cluster's links."""
        _check_types((cluster, Cluster))
        _, placement, stages, _ = self._divided(mesh, layout, job)
        planner = self._profiler.planner(placement.batch, placement.seq)
        plan = planner.plan(mesh, placement.layout, links=links_of(cluster, mesh))
        in_use = f"nothing is sharded on the mesh axis {PIPELINE_AXIS},"
        kept = [
            each for each in plan.warnings if stages == 1 or not each.message.startswith(in_use)
        ]
        return replace(plan, warnings=tuple(kept))

    def _divided(self, mesh: Mesh, layout: Layout | None, job: Job | None) -> _Divided:
        layout, job = _NO_LAYOUT if layout is None else layout, Job() if job is None else job
        _check_types((mesh, Mesh), (layout, Layout), (job, Job))
        axes, sizes = _axes_of(layout), dict(mesh.axes)
        stages = 1 if PIPELINE_AXIS in axes.named else sizes.pop(PIPELINE_AXIS, 1)
        self._check(job, axes, stages, prod([sizes.get(axis, 1) for axis in axes.data]))
        replicas = prod([sizes.get(axis, 1) for axis in axes.batch])
        among = " and ".join([axis for axis in axes.batch if sizes.get(axis, 1) > 1])
        if self._graph is None:
            micro_batch = job.micro_batch or (1 if stages > 1 or not job.batch else None)
            batch = job.batch or replicas * (micro_batch or 1) * stages
            micro_batches = micro_batches_of(batch, micro_batch, replicas, among)
            micro_batch = batch // replicas // micro_batches
            at_once: int | None = micro_batch * replicas
        else:
            micro_batch, micro_batches, batch = _fixed_sizes(self._graph, job, replicas)
            at_once = None
        job = replace(
            job,
            batch=batch,
            micro_batch=micro_batch,
            precision=job.precision or (TRAINING_PRECISION if self.train else None),
            zero=3 * axes.stores_in_shards if job.zero is None else job.zero,
        )
        placement = Placement(Mesh(sizes or {"device": 1}), layout, at_once, job.seq)
        return _Divided(job, placement, stages, micro_batches)

    def _check(self, job: Job, axes: _Axes, stages: int, replicas: int) -> None:
        if job.virtual_stages > 1 and stages == 1:
            raise ShardingError(
                f"{job.virtual_stages} virtual stages need a pipeline; give the mesh an axis "
                f"{PIPELINE_AXIS} of 2 or more, which the layout does not name"
            )
        if axes.stores_in_shards and job.zero not in (None, 3):
            raise ShardingError(
                f"the layout's `fully_shard` is ZeRO stage 3, so the stage cannot be {job.zero}; "
                "leave it out, or take a layout that does not store parameters in shards"
            )
        if job.shard_group:
            if not (job.zero or axes.stores_in_shards):
                raise ShardingError("a shard group needs something to shard; give a ZeRO stage")
            check_shard_group(job.shard_group, replicas)
        if job.recompute != "none" and not self.train:
            raise ShardingError("only training recomputes; plan training, or leave that out")


def _fixed_sizes(graph: Graph, job: Job, replicas: int) -> tuple[int, int, int]:
    """The micro-batch, their number and the batch, for a graph that holds one micro-batch."""
    shape = next((value.shape for value in graph.values.values() if value.role == "input"), ())
    own = shape[0] if shape and shape[0] else 1
    micro_batch, batch = -(-own // replicas), job.batch or own
    if job.micro_batch not in (None, micro_batch) or batch % own:
        raise ShardingError(
            f"the graph {graph.name!r} was made for {own} examples at once, so the micro-batch is "
            f"{micro_batch} and the batch a multiple of {own}; give those, or export it again"
        )
    return micro_batch, batch // own, batch


@lru_cache(maxsize=256)
def _axes_of(layout: Layout) -> _Axes:
    return _Axes(
        batch_axes(layout), data_axes(layout), named_axes(layout), stores_in_shards(layout)
    )


@cache
def _default_trainer() -> Trainer:
    return Trainer.load("pytorch")


def _check_types(*pairs: tuple[object, type]) -> None:
    for given, kind in pairs:
        if not isinstance(given, kind):
            raise TypeError(f"the estimator expected a {kind.__name__}, but got {given!r}")
