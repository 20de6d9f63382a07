"""One micro-batch on one device, as kernels and collectives over numbered buffers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

__all__: list[str] = []

# "elementwise" stands for every kernel that only memory bounds.
Kind = Literal["elementwise", "matmul", "attention", "experts", "collective"]


class Exchange(NamedTuple):
    """A collective of activations or their gradients."""

    kind: str
    axes: tuple[str, ...]
    bytes: float
    traffic: str  # "tensor", "context" or "expert"


class Buffer(NamedTuple):
    bytes: int
    value: tuple[int, int]  # an instance, and a position in its names
    role: Literal["activation", "gradient", "weight", "weight_gradient"] = "activation"
    itemsize: int = 2


class Weight(NamedTuple):
    """A device's part of a parameter or a buffer, as it is used."""

    value: tuple[int, int]
    elements: int
    itemsize: int
    trainable: bool
    replicas: tuple[str, ...]  # the mesh axes of devices that use it on other examples or tokens
    storage: tuple[str, ...]  # those on which the layout stores it in shards


@dataclass(eq=False, slots=True)
class Task:
    op: str
    kind: Kind
    reads: dict[int, float]  # by buffer: the bytes that it touches
    writes: dict[int, float]
    flops: float = 0.0
    exchanges: tuple[Exchange, ...] = ()
    forward: Task | None = None  # the task that it differentiates
    kernels: int = 1
    scratch: int = 0  # bytes that it holds only while it runs
    extra_traffic: float = 0.0  # and those that it moves besides its buffers
    itemsize: int = 2  # of what it multiplies
    scores: float = 0.0  # of attention: how many there are, masked or not
    visible: float = 1.0  # and the share of them that its FLOPs count
    has_weight: bool = False
    is_random: bool = False
    is_loss: bool = False  # whether it comes after the last weight
    reduces: bool = False
    # What it runs: an instance, and the `origin` and `value` of a step. Fused tasks run several.
    calls: tuple[tuple[int, int, int], ...] = ()


@dataclass(eq=False, slots=True)
class Part:
    """A layer, or what lies between layers. It stands for the same part of several instances."""

    instances: range
    origin: int  # a node of it, as a position in `Instance.nodes`
    is_layer: bool
    forward: list[Task] = field(default_factory=list)
    backward: list[Task] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    borrowed: list[Weight] = field(default_factory=list)  # tied to those of an earlier part
    flops: int = 0  # on all devices
    is_checkpointed: bool = False  # by the model's own code


@dataclass(eq=False, slots=True)
class Program:
    parts: list[Part]
    buffers: list[Buffer]
    results: set[int]  # the buffers that the caller gets

    def add(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def readers(self) -> dict[int, list[Task]]:
        """The forward tasks that read each buffer."""
        found: dict[int, list[Task]] = {}
        for part in self.parts:
            for task in part.forward:
                for buffer in task.reads:
                    found.setdefault(buffer, []).append(task)
        return found
