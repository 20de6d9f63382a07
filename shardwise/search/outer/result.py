"""What a search answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardwise.cost import Cluster, Estimate, Job
from shardwise.cost.job import RECOMPUTATIONS
from shardwise.cost.report.facts import USUAL_ERROR
from shardwise.mesh import Mesh
from shardwise.plan import Layout

__all__ = ["Candidate", "SearchResult"]

TIE = USUAL_ERROR  # steps within this share of each other are too close for an estimate to order


class Candidate(NamedTuple):
    """One way to run the job. `Estimator.estimate` gives its estimate again."""

    estimate: Estimate
    layout: Layout
    layout_name: str  # what `Layout.load` takes, unless there is a text
    layout_text: str = ""  # the file of a layout that the search wrote

    @property
    def mesh(self) -> Mesh:
        return self.estimate.mesh

    @property
    def job(self) -> Job:
        return self.estimate.job

    @property
    def bound_by(self) -> str:
        """The largest loss of time, if it is a tenth of the step; or else "compute"."""
        estimate = self.estimate
        losses = {
            "communication": estimate.exposed_seconds,
            "bubble": estimate.bubble_seconds,
            # The forward phase is a third of the compute, and runs twice.
            "recomputation": estimate.compute_seconds / 4 * (self.job.recompute == "full"),
        }
        name = max(losses, key=losses.__getitem__)
        return name if losses[name] >= estimate.step_seconds / 10 else "compute"

    @property
    def complexity(self) -> tuple[int, ...]:
        """The techniques that it combines. The lower, the simpler it is to set up."""
        job, axes = self.job, self.mesh.axes
        count = sum([size > 1 for axis, size in axes.items() if axis != "dp"])
        count += bool(self.layout_text) + (job.virtual_stages > 1) + bool(job.shard_group)
        count += len({stage.layers for stage in self.estimate.stages}) > 1
        return count, axes.get("pp", 1) > 1, RECOMPUTATIONS.index(job.recompute)


@dataclass(frozen=True, repr=False)
class SearchResult:
    model: str
    train: bool
    cluster: Cluster
    devices: int
    memory: int  # the most that a candidate may reserve
    candidates: tuple[Candidate, ...]  # the best of each mesh and layout, fastest first
    tried: tuple[Candidate, ...]  # all that were estimated, whether they fit or not
    is_complete: bool = True  # or else the time limit struck
    gap: float = 0.0  # the share of the best time that the untried candidates might still save
    # If nothing fits:
    closest: Candidate | None = None  # the one that reserves the least
    smallest_fit: Candidate | None = None  # one that fits, on the fewest devices found to do

    @property
    def best(self) -> Candidate | None:
        return self.candidates[0] if self.candidates else None

    def ties(self) -> list[list[Candidate]]:
        """The candidates in groups that are too close to order, each with the simplest first."""
        return tied(self.candidates)

    def __repr__(self) -> str:
        best = self.best.estimate if self.best else "nothing fits"
        return f"<SearchResult on {self.devices} devices: {best}>"


def tied(fastest_first: Sequence[Candidate]) -> list[list[Candidate]]:
    groups: list[list[Candidate]] = []
    for each in fastest_first:
        if groups and each.estimate.step_seconds <= groups[-1][0].estimate.step_seconds * (1 + TIE):
            groups[-1].append(each)
        else:
            groups.append([each])
    return [sorted(group, key=lambda each: each.complexity) for group in groups]
