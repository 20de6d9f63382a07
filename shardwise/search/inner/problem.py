"""What a search is asked, and what it answers."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from shardwise.cost import Cluster, Estimate, Estimator, Job, Trainer
from shardwise.cost.profile.profiler import batch_axes
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.plan import Layout

__all__ = ["FoundLayout"]


class FoundLayout(NamedTuple):
    layout: Layout
    text: str  # of its file
    estimate: Estimate  # of that layout
    fits: bool  # if none does, it is the one that needs the least memory
    gap: float = 0.0  # the share of its time that the solver could not rule out saving
    strays: tuple[str, ...] = ()  # nodes that the planner runs otherwise than the program chose

    def rank(self) -> tuple[float, ...]:
        """The lower, the better. Of times that agree to a millionth, the shorter file wins."""
        excess = 0 if self.fits else self.estimate.reserved_bytes
        return excess, float(f"{self.estimate.step_seconds:.6e}"), len(self.text)


class Problem(NamedTuple):
    estimator: Estimator
    cluster: Cluster
    mesh: Mesh
    layout: Layout  # the partial one
    job: Job | None
    trainer: Trainer | None
    memory: float
    deadline: float  # as `time.monotonic` counts

    def estimate(self, layout: Layout) -> Estimate:
        return self.estimator.estimate(self.cluster, self.mesh, layout, self.job, self.trainer)

    @property
    def stage_axes(self) -> tuple[str, ...]:
        """All but a pipeline's."""
        names = self.estimator._divided(self.mesh, self.layout, self.job).placement.mesh.names
        return tuple([axis for axis in self.mesh.names if axis in names])

    def may_divide(self, axes: Sequence[str]) -> bool:
        """Whether the job takes the same examples at once with its batch on these axes too."""
        known = [axis for axis in batch_axes(self.layout) if axis in self.mesh.axes]
        layouts = [Layout(inputs={"*": [own, ...]}) for own in (known, [*known, *axes])]
        try:
            old, new = (self.estimator._divided(self.mesh, own, self.job) for own in layouts)
        except ShardingError:
            return False
        more = prod([self.mesh.axes[axis] for axis in axes])
        is_even = old.job.micro_batch == more * (new.job.micro_batch or 0)
        return is_even and (old.job.batch, old.micro_batches) == (new.job.batch, new.micro_batches)
