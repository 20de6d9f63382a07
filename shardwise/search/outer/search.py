"""The search for the fastest way to run a job on some devices."""

import time
from collections.abc import Callable, Sequence
from math import inf
from os import PathLike

from shardwise.cost import Cluster, Estimator, Job, Trainer
from shardwise.emit.emitting import target_of
from shardwise.errors import ShardingError
from shardwise.graph.garbage import collector_paused
from shardwise.mesh import Mesh
from shardwise.plan import Layout
from shardwise.search.outer.branching import Branching
from shardwise.search.outer.floors import Floors
from shardwise.search.outer.layouts import source_of
from shardwise.search.outer.limits import limits_of
from shardwise.search.outer.listing import expressible, without_repeats
from shardwise.search.outer.result import Candidate, SearchResult
from shardwise.search.outer.space import Pins, Space, check_mesh

__all__ = ["search"]

MARGIN = 0.05
MOST_DEVICES = 1 << 20
_MOST_COUNTS = 8  # of devices, that are tried between one that is too few and its double
_MOST_DOUBLINGS = 6  # past the count that would hold the weights and their state

_Named = Layout | str | PathLike[str]


@collector_paused()
def search(
    estimator: Estimator,
    cluster: Cluster,
    devices: int | None = None,
    *,
    batch: int | None = None,
    seq: int | None = None,
    precision: str | None = None,
    kv_cache: int | None = None,
    trainer: Trainer | None = None,
    target: str | None = None,
    mesh: Mesh | None = None,
    layout: _Named | Sequence[_Named] = (),
    micro_batch: int | None = None,
    zero: int | None = None,
    shard_group: int | None = None,
    recompute: str | None = None,
    virtual_stages: int | None = None,
    margin: float = MARGIN,
    time_limit: float | None = None,
    progress: Callable[[float], None] | None = None,
) -> SearchResult:
    """The fastest meshes, layouts and settings that leave `margin` of a device's memory free.

    Each of the arguments from `mesh` to `virtual_stages` pins that choice. A mesh of fewer than
    `devices` pins its own axes. A `trainer` limits the search to what it can run, and a `target`
    to what `emit` can write for it. After `time_limit` seconds, the best so far is returned.
    `progress` is told the share that is done.
    """
    if not isinstance(estimator, Estimator) or not isinstance(mesh, Mesh | None):
        raise TypeError(f"search expected an Estimator and a Mesh, but got {estimator!r}, {mesh!r}")
    devices = checked_devices(devices, mesh)
    _check_options(margin, time_limit)
    deadline = time.monotonic() + (time_limit or inf)
    Job(  # refuses bad values, before any are taken for a mesh's fault
        micro_batch=micro_batch,
        zero=zero,
        shard_group=shard_group,
        recompute="none" if recompute is None else recompute,
        virtual_stages=1 if virtual_stages is None else virtual_stages,
    )
    given = [layout] if isinstance(layout, Layout | str | PathLike) else layout
    sources = tuple(map(source_of, given))
    pins = Pins(mesh, sources, micro_batch, zero, shard_group, recompute, virtual_stages)
    name = trainer.name if isinstance(trainer, Trainer) else None
    if target is not None:
        usual, name = target_of(target).trainer, target.strip().lower()
        trainer = trainer or Trainer.load(usual)
    check_mesh(mesh, devices, limits_of(name), name)
    if batch is None and estimator._graph is None:
        batch = devices * (micro_batch or 1)
    job = Job(batch=batch, seq=seq, precision=precision, kv_cache=kv_cache)
    space = Space(estimator, cluster, job, trainer, limits_of(name), pins)
    floors, memory, done = Floors(space), int(cluster.device.memory * (1 - margin)), 0.0

    def report(share: float) -> None:
        nonlocal done
        if progress and share > done:
            progress(done := share)

    found = Branching(space, floors, devices, memory, deadline, report)
    found.search()
    if found.closest is None:
        cause = found.error or (
            f"no mesh of them divides a batch of {space.batch:,} and the model's {space.layers} "
            "layers with the choices given; change the batch or the devices, or pin less"
        )
        raise ShardingError(f"nothing can run on {devices:,} devices: {cause}")
    listed = found.candidates if target is None else expressible(target, estimator, found.fitting)
    candidates = tuple(without_repeats(listed))
    smallest = None if candidates else _smallest_fit(space, floors, devices, memory, deadline)
    report(1.0)
    return SearchResult(
        space.name,
        estimator.train,
        cluster,
        devices,
        memory,
        candidates,
        tuple(found.tried),
        found.is_complete and bool(candidates or smallest or time.monotonic() < deadline),
        found.gap,
        None if candidates else found.closest,
        smallest,
    )


def checked_devices(devices: int | None, mesh: Mesh | None) -> int:
    if devices is None:
        if mesh is None:
            raise ShardingError("give the number of devices, or a mesh")
        devices = mesh.size
    if type(devices) is not int or not 1 <= devices <= MOST_DEVICES:
        raise ShardingError(
            f"the number of devices is {devices!r}, but it must be a whole number from 1 to "
            f"{MOST_DEVICES:,}"
        )
    return devices


def _check_options(margin: float, time_limit: float | None) -> None:
    if not isinstance(margin, int | float) or not 0 <= margin < 1:
        raise ShardingError(f"the margin is {margin!r}, but it must be a share from 0 to under 1")
    if time_limit is not None and not (isinstance(time_limit, int | float) and time_limit > 0):
        raise ShardingError(f"the time limit is {time_limit!r}, but it must be seconds above 0")


def _smallest_fit(
    space: Space, floors: Floors, devices: int, memory: int, deadline: float
) -> Candidate | None:
    """Doubles the devices until something fits, and then tries the counts that it skipped."""

    def fit(count: int) -> Candidate | None:
        return Branching(space, floors, count, memory, deadline, lambda _: None).any_fit()

    least = (space.whole.parameters + space.whole.optimizer) / max(memory, 1)
    count, node = devices, space.cluster.node_size
    while 2 * count < least:
        count *= 2
    for count in [count << times for times in range(1, _MOST_DOUBLINGS + 1)]:
        if count > MOST_DEVICES or time.monotonic() >= deadline:
            break
        if found := fit(count):
            step = 1 if count <= node else node * -(-count // (2 * node * _MOST_COUNTS))
            skipped = range((count // 2 // step + 1) * step, count, step)
            return next(filter(None, (fit(each) for each in skipped if each >= least)), found)
    return None
