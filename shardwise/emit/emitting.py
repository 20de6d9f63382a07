"""Hands a plan to a target, or says why that cannot run it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardwise.cost import Estimate, Estimator, Job
from shardwise.cost.profile.profiler import DATA_AXIS, named_axes
from shardwise.cost.timeline import PIPELINE_AXIS
from shardwise.emit.handover import Handover
from shardwise.emit.reading.usage import Usage
from shardwise.emit.targets import deepspeed, huggingface, jax, megatron, torchtitan
from shardwise.emit.targets.text import Written, comments
from shardwise.errors import ShardingError, did_you_mean
from shardwise.plan import Layout, Plan

__all__ = ["TARGETS", "Emitted", "NotExpressibleError", "Screen", "emit"]

_MOST_LISTED = 8
_LAYER_NUMBER = re.compile(r"(?<=\w\.)\d+\b")


class Target(NamedTuple):
    version: str  # of the package against which `make trainers` checks it
    trainer: str  # the profile that estimates it
    write: Callable[[Handover], Written]
    has_comments: bool = True


_TARGETS = {
    "megatron": Target("Megatron-LM (megatron-core 0.21.0)", "megatron", megatron.write),
    "torchtitan": Target("torchtitan 0.4.0", "torchtitan", torchtitan.write),
    "deepspeed": Target("DeepSpeed 0.20.4", "deepspeed", deepspeed.write, has_comments=False),
    "hf": Target("transformers 5.27.1", "pytorch", huggingface.write, has_comments=False),
    "jax": Target("JAX 0.10.2", "pytorch", jax.write),
}
TARGETS = tuple(_TARGETS)


class NotExpressibleError(ShardingError):
    """A target has no settings for some parts of a plan or its job."""

    def __init__(self, version: str, obstacles: tuple[str, ...]) -> None:
        super().__init__(version, obstacles)
        self.version, self.obstacles = version, obstacles

    def __str__(self) -> str:
        lines = list(self.obstacles[:_MOST_LISTED])
        if more := len(self.obstacles) - len(lines):
            lines.append(f"and {more} more")
        return f"the settings of {self.version} cannot express" + "".join(
            [f" {lines[0]}"] if len(lines) == 1 else [":", *[f"\n  {line}" for line in lines]]
        )


@dataclass(frozen=True)
class Emitted:
    """A trainer's settings."""

    text: str  # the file; unless it is JSON, it starts with the notes, as comments
    settings: Mapping[str, Any]  # the same, as plain data
    version: str  # of the trainer that it is for
    notes: tuple[str, ...]  # what the file is for, what is left to do, and what the trainer changes


def emit(target: str, plan: Plan, job: Job | Estimate | None = None) -> Emitted:
    """The settings with which one of `TARGETS` runs a plan. Raises `NotExpressibleError`.

    An estimate of the plan gives the job, the nodes and the division of a pipeline's layers.
    """
    own, job = target_of(target), Job() if job is None else job
    if not (isinstance(plan, Plan) and isinstance(job, Job | Estimate)):
        raise TypeError(f"expected a Plan and a Job or an Estimate, but got {plan!r} and {job!r}")
    if isinstance(job, Estimate) and job.mesh != plan.mesh:
        raise ShardingError(f"the plan is on {plan.mesh}, but the estimate is on {job.mesh}")
    handover = Handover(Usage(plan), job)
    settings, body = own.write(handover)
    if handover.obstacles:
        raise NotExpressibleError(own.version, _distinct(handover.obstacles))
    devices = f"{plan.mesh.size} device{'s' * (plan.mesh.size > 1)}"
    notes = [f"For {own.version}: {plan.graph.name} on {devices}, as {plan.mesh}.", *handover.notes]
    if isinstance(job, Estimate) and not job.fits:
        notes.append(
            f"It does not fit: a step needs about {job.reserved_bytes / 2**30:.1f} GiB of the "
            f"{job.cluster.device.memory / 2**30:.1f} GiB of {job.cluster.device.name}."
        )
    text = (comments(notes) if own.has_comments else "") + body + "\n"
    return Emitted(text, settings, own.version, tuple(notes))


class Screen:
    """Says which of an estimator's candidates a target can express.

    Candidates that differ only in their job, or in the sizes of dp and pp, share one plan.
    """

    def __init__(self, target: str, estimator: Estimator) -> None:
        self._target, self._estimator = target_of(target), estimator
        self._usages: dict[object, Usage] = {}

    @property
    def trainer(self) -> str:
        """The shipped profile to estimate the target with."""
        return self._target.trainer

    def obstacles(self, estimate: Estimate, layout: Layout | None = None) -> tuple[str, ...]:
        """What `emit` would refuse of the estimate of this layout. Empty if nothing."""
        is_pipeline = layout is None or PIPELINE_AXIS not in named_axes(layout)
        outer = (DATA_AXIS, PIPELINE_AXIS) if is_pipeline else (DATA_AXIS,)
        sizes = [(a, min(n, 2) if a in outer else n) for a, n in estimate.mesh.axes.items()]
        key = layout, tuple(sizes), estimate.job.seq
        if key not in self._usages:
            plan = self._estimator.plan(estimate.cluster, estimate.mesh, layout, estimate.job)
            self._usages[key] = Usage(plan)
        self._target.write(handover := Handover(self._usages[key], estimate))
        return _distinct(handover.obstacles)


def target_of(name: str) -> Target:
    if (target := _TARGETS.get(str(name).strip().lower())) is None:
        raise ShardingError(
            f"the target is {name!r}, but it must be one of {', '.join(TARGETS)}."
            + did_you_mean(name, TARGETS)
        )
    return target


def _distinct(obstacles: Iterable[str]) -> tuple[str, ...]:
    """The first of those that differ only in a layer's number."""
    found: dict[str, str] = {}
    for text in obstacles:
        found.setdefault(_LAYER_NUMBER.sub("*", text), text)
    return tuple(found.values())
