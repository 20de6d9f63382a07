"""How long a step takes, and what each device holds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from shardwise.cost.devices import Cluster
from shardwise.cost.job import Job
from shardwise.cost.rates import Rates
from shardwise.cost.trainers import Trainer
from shardwise.mesh import Mesh
from shardwise.plan import PlanWarning

__all__ = ["Estimate", "Event", "LiveTensor", "Stage", "StageMemory"]

# Besides compute, one for each kind of communication, as each has its own group of devices.
Stream = Literal["compute", "activations", "weights", "pipeline"]


class StageMemory(NamedTuple):
    """Bytes on the fullest device of a pipeline stage, when it holds the most."""

    parameters: int
    gradients: int
    optimizer: int  # with any master weights
    activations: int  # with their gradients
    temporaries: int  # gathered or cast parameters, the optimizer's, and libraries' workspaces
    reserved: int  # all those, and the allocator's slack
    moment: str  # such as "the backward phase of model.layers.31"
    kv_cache: int = 0

    @property
    def peak(self) -> int:
        return sum(self[:5]) + self.kv_cache


class LiveTensor(NamedTuple):
    """Equal tensors that are held at a stage's peak."""

    group: str  # a field of `StageMemory`
    name: str  # of one of them
    bytes: int  # of each
    copies: int  # over layers and micro-batches


class Stage(NamedTuple):
    """The devices at one position of the pipeline. Without a pipeline there is one."""

    layers: int
    compute_seconds: float
    exposed_seconds: float  # of communication
    bubble_seconds: float  # waiting for other stages
    memory: StageMemory


class Event(NamedTuple):
    """Something that a stage's devices do. Those of one stream follow one another."""

    stage: int
    stream: Stream
    name: str  # a layer, or a collective and its mesh axes
    phase: str  # "forward", "backward" or "optimizer"
    micro_batch: int | None  # None for what is done once in a step
    start: float
    seconds: float


@dataclass(frozen=True, repr=False)
class Estimate:
    """One step. Its time is split as that of the busiest stage is."""

    mesh: Mesh
    cluster: Cluster
    trainer: Trainer
    job: Job  # with every default filled in
    micro_batches: int  # that each device takes in a step
    step_seconds: float
    flops: int  # of matrix products, convolutions and attention on all devices; no recomputation
    stages: tuple[Stage, ...]
    warnings: tuple[PlanWarning, ...]
    _events: Callable[[], list[Event]] = field(compare=False)
    _live: Callable[[int], list[LiveTensor]] = field(compare=False)
    _rates: Callable[[], Rates] = field(compare=False)
    _chunks: Callable[[], list[int]] = field(compare=False)

    @property
    def compute_seconds(self) -> float:
        return self._busiest.compute_seconds

    @property
    def exposed_seconds(self) -> float:
        return self._busiest.exposed_seconds

    @property
    def bubble_seconds(self) -> float:
        return self._busiest.bubble_seconds

    @property
    def peak_bytes(self) -> int:
        return max([stage.memory.peak for stage in self.stages])

    @property
    def reserved_bytes(self) -> int:
        return max([stage.memory.reserved for stage in self.stages])

    @property
    def fits(self) -> bool:
        return self.reserved_bytes <= self.cluster.device.memory

    @property
    def tokens_per_second(self) -> float | None:
        """None for a model whose examples are not sequences."""
        batch, seq = self.job.batch, self.job.seq
        return batch * seq / self.step_seconds if batch and seq else None

    @property
    def mfu(self) -> float:
        """`flops` as a share of what the devices could do in the step at their bf16 peak."""
        return self.flops / (self.step_seconds * self.mesh.size * self.cluster.device.bf16)

    def events(self) -> list[Event]:
        """The timeline of every stage and stream, layer by layer."""
        return self._events()

    def chunk_layers(self) -> list[int]:
        """How many layers each chunk of the pipeline has, in the model's order."""
        return self._chunks()

    def live_tensors(self, stage: int | None = None) -> list[LiveTensor]:
        """What a stage holds at its peak, largest first. None asks for the fullest stage."""
        peaks = [each.memory.peak for each in self.stages]
        found = self._live(peaks.index(max(peaks)) if stage is None else range(len(peaks))[stage])
        return sorted(found, key=lambda each: -each.bytes * each.copies)

    def summary(self) -> dict[str, Any]:
        """The figures and what they assume, as JSON holds them."""
        figures = (
            "step_seconds flops peak_bytes reserved_bytes fits compute_seconds exposed_seconds "
            "bubble_seconds tokens_per_second mfu micro_batches"
        )
        return {
            **{name: getattr(self, name) for name in figures.split()},
            "device": self.cluster.device.name,
            "device_bytes": self.cluster.device.memory,
            "trainer": self.trainer.name,
            **vars(self.job),
            "stages": [{**s._asdict(), "memory": s.memory._asdict()} for s in self.stages],
            "warnings": [warning._asdict() for warning in self.warnings],
        }

    @property
    def _busiest(self) -> Stage:
        return min(self.stages, key=lambda stage: stage.bubble_seconds)

    def __repr__(self) -> str:
        figures = f"{self.step_seconds:.3g} s, {self.peak_bytes / 2**30:.1f} GiB"
        return f"<Estimate on {self.mesh} of {self.cluster.device.name}: {figures}>"
