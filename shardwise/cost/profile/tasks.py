"""One micro-batch on one device, as kernels and collectives over numbered buffers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, product
from typing import Literal, NamedTuple

__all__: list[str] = []

# "elementwise" stands for every kernel that only memory bounds, but a product's cast "copy".
Kind = Literal["elementwise", "copy", "matmul", "attention", "experts", "collective"]


class Exchange(NamedTuple):
    """A collective of activations or their gradients."""

    kind: str
    axes: tuple[str, ...]
    bytes: float
    traffic: str  # "tensor", "context" or "expert"
    picks: int = 1  # how many of its rows are copies of one token, each for an expert


class Buffer(NamedTuple):
    bytes: int
    name: str
    role: Literal["activation", "gradient", "weight", "weight_gradient"] = "activation"
    itemsize: int = 2
    of: int = -1  # the buffer that a gradient belongs to


class Weight(NamedTuple):
    """A device's part of a parameter or a buffer, as it is used."""

    name: str
    elements: int
    itemsize: int
    trainable: bool
    replicas: tuple[str, ...]  # the mesh axes of devices that use it on other examples or tokens
    storage: tuple[str, ...]  # those on which the layout stores it in shards


class Call(NamedTuple):
    """A step of the plan, by its instance and its `origin` and `value`."""

    instance: int
    origin: int
    value: int
    operands: tuple[tuple[int, int], ...] = ()  # each buffer, with the value that it stands for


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
    indices: int = 0  # and those of the positions that it keeps for its gradient
    itemsize: int = 2  # of what it multiplies
    scores: float = 0.0  # of attention: how many there are, masked or not
    visible: float = 1.0  # and the share of them that its FLOPs count
    has_weight: bool = False
    is_random: bool = False
    is_loss: bool = False  # whether it comes after the last weight
    reduces: bool = False
    calls: tuple[Call, ...] = ()  # a fused task runs several


@dataclass(eq=False, slots=True)
class Part:
    """A layer, or what lies between layers. It stands for the same part of several instances."""

    instances: range
    layers: list[str]  # the layer's name in each of those; empty names for what is no layer
    is_layer: bool
    forward: list[Task] = field(default_factory=list)
    backward: list[Task] = field(default_factory=list)
    weights: list[Weight] = field(default_factory=list)
    borrowed: list[Weight] = field(default_factory=list)  # tied to those of an earlier part
    flops: int = 0  # on all devices
    # For each instance: the nodes in each of the model's own checkpoints, by their `origin`.
    checkpoints: list[tuple[frozenset[int], ...]] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Program:
    parts: list[Part]
    buffers: list[Buffer]
    results: set[int]  # the buffers that the caller gets
    dtype: str  # of most of the model's weights
    seq: int | None  # the tokens in an example

    def copy(self) -> Program:
        """For a pass to change. The tasks, and the lists of them, are shared."""
        return replace(self, parts=list(map(replace, self.parts)), buffers=list(self.buffers))

    def add(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def unrolled(self) -> Iterator[tuple[Part, int]]:
        """The parts of the whole model in order, each with a position among its instances."""
        for instances, parts in groupby(self.parts, lambda part: part.instances):
            yield from ((part, at) for at, part in product(range(len(instances)), parts))

    def readers(self) -> dict[int, list[Task]]:
        """The forward tasks that read each buffer."""
        found: dict[int, list[Task]] = {}
        for part in self.parts:
            for task in part.forward:
                for buffer in task.reads:
                    found.setdefault(buffer, []).append(task)
        return found
