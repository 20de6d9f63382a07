"""The search for one model on one mesh."""

import time
from collections.abc import Iterator
from copy import copy
from math import inf

from shardwise.cost import Cluster, Estimator, Job, Trainer
from shardwise.cost.profile.profiler import data_axes, named_axes
from shardwise.errors import ShardingError
from shardwise.graph.garbage import collector_paused
from shardwise.mesh import Mesh
from shardwise.plan import Layout
from shardwise.search.inner.descent import Descent
from shardwise.search.inner.problem import FoundLayout, Problem

__all__ = ["find_layout"]


@collector_paused()
def find_layout(
    estimator: Estimator,
    cluster: Cluster,
    mesh: Mesh,
    layout: Layout | None = None,
    job: Job | None = None,
    trainer: Trainer | None = None,
    *,
    memory: float | None = None,
    time_limit: float | None = None,
) -> FoundLayout:
    """The fastest layout that fits, for the arguments of `Estimator.estimate`.

    It keeps every annotation of `layout`. The mesh axes on which that shards the inputs stay data
    parallel, and the others are searched. `memory` caps the bytes that a device reserves, by
    default at what it has. After `time_limit` seconds, the best so far is returned.
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(f"find_layout expected an Estimator, but got {estimator!r}")
    for name, value, unit in ("memory", memory, "bytes"), ("time_limit", time_limit, "seconds"):
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if value is not None and not (is_number and value > 0):
            raise ShardingError(f"{name} is {value!r}, but it must be a number of {unit} above 0")
    deadline = time.monotonic() + (time_limit or inf)
    layout = Layout() if layout is None else layout
    estimator.estimate(cluster, mesh, layout, job, trainer)  # refuses what cannot be estimated
    most = memory or cluster.device.memory
    problem = Problem(estimator, cluster, mesh, layout, job, trainer, most, deadline)
    found = [Descent(each).best() for each in [*_with_data_axes(problem), problem]]
    return min(found, key=FoundLayout.rank)._replace(gap=max([each.gap for each in found]))


def _with_data_axes(problem: Problem) -> Iterator[Problem]:
    """If the inputs are left open: with the batch on all mesh axes, and then on the outer ones.

    One axis at a time seldom finds these, and an estimate overlaps a data axis's traffic.
    """
    partial, sizes = problem.layout, problem.mesh.axes
    axes = [axis for axis in problem.stage_axes if sizes[axis] > 1]
    for count in range(0 if data_axes(partial) else len(axes), 0, -1):
        if {*named_axes(partial)}.isdisjoint(axes[:count]) and problem.may_divide(axes[:count]):
            batch = Layout(inputs={"*": [axes[:count], ...]})
            yield problem._replace(layout=with_defaults(partial, batch))


def with_defaults(partial: Layout, defaults: Layout) -> Layout:
    """A copy with those annotations too, wherever its own do not override them."""
    layout, added = copy(partial), defaults._entries
    layout._entries += tuple([entry._replace(may_be_overridden=True) for entry in added])
    layout._optional_axes |= defaults._optional_axes
    return layout
