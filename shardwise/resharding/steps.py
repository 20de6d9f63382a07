"""A resharding and its steps."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from math import prod
from typing import NamedTuple

from shardwise import dtypes
from shardwise.resharding.cost import Link, links_in_mesh_order, slowest
from shardwise.resharding.placements import Placement, only_trades
from shardwise.spec import PartialKind, TensorSpec

__all__ = ["Resharding", "Step", "StepKind", "make_step"]


class StepKind(StrEnum):
    ALL_GATHER = "all_gather"
    ALL_REDUCE = "all_reduce"
    REDUCE_SCATTER = "reduce_scatter"
    ALL_TO_ALL = "all_to_all"
    SLICE = "slice"  # local: a device keeps a part of what it holds
    MAKE_PARTIAL = "make_partial"  # local: a replicated value becomes a pending reduction


class Step(NamedTuple):
    """One collective among the devices that differ only on `mesh_axes`, or one local change."""

    kind: StepKind
    mesh_axes: tuple[str, ...]  # in mesh order
    before: TensorSpec
    after: TensorSpec
    bytes: int  # the collective's larger buffer on the fullest device, padding included
    traffic: int  # the bytes that this device sends
    time: float  # seconds

    @property
    def is_collective(self) -> bool:
        return self.kind not in (StepKind.SLICE, StepKind.MAKE_PARTIAL)

    @property
    def reduction(self) -> PartialKind | None:
        """The operator of an all-reduce or a reduce-scatter."""
        return self.before.partial.get(self.mesh_axes[0])

    def __str__(self) -> str:
        text = f"{self.kind} over {','.join(self.mesh_axes)}: {self.before} -> {self.after}"
        cost = f" ({self.bytes:,} bytes, {self.time * 1e6:,.1f} us)"
        return text + cost if self.is_collective else text


class Resharding(NamedTuple):
    """The steps from `source` to `target`; none if each device already holds what it should."""

    source: TensorSpec
    target: TensorSpec
    steps: tuple[Step, ...]

    @property
    def collectives(self) -> tuple[Step, ...]:
        return tuple([step for step in self.steps if step.is_collective])

    @property
    def bytes(self) -> int:
        return sum(step.bytes for step in self.steps)

    @property
    def traffic(self) -> int:
        return sum(step.traffic for step in self.steps)

    @property
    def time(self) -> float:
        return sum(step.time for step in self.steps)

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps)) or f"{self.source} -> {self.target}: nothing to do"


def make_step(
    kind: StepKind | str,
    mesh_axes: Iterable[str],
    before: TensorSpec,
    after: TensorSpec,
    links: Mapping[str, Link] | None = None,
) -> Step:
    """Price a step that is already chosen, such as an all-reduce inside an op."""
    kind, mesh = StepKind(kind), before.mesh
    sizes = {axis: mesh.axis_size(axis) for axis in mesh_axes}
    axes = tuple([axis for axis in mesh.names if axis in sizes])
    if kind in (StepKind.SLICE, StepKind.MAKE_PARTIAL):
        return Step(kind, axes, before, after, 0, 0, 0.0)
    held = prod(before.local_shape()), prod(after.local_shape())
    buffer, sent = volume(kind, prod(sizes.values()), *held, before.cuts, after.cuts)
    by_axis = dict(zip(mesh.names, links_in_mesh_order(mesh, links)))
    link = slowest(by_axis[axis] for axis in axes)
    buffer, sent = dtypes.nbytes(before.dtype, buffer), dtypes.nbytes(before.dtype, sent)
    return Step(kind, axes, before, after, buffer, sent, link.latency + sent / link.bandwidth)


def volume(
    kind: StepKind, devices: int, held: int, then_held: int, before: Placement, after: Placement
) -> tuple[int, int]:
    """The elements in a collective's buffer, and those that a device sends, as in a ring.

    `held` and `then_held` count the largest shard before and after; others are padded to it.
    """
    if kind is StepKind.ALL_GATHER:
        return devices * held, (devices - 1) * held
    if kind is StepKind.REDUCE_SCATTER:
        return devices * then_held, (devices - 1) * then_held
    if kind is StepKind.ALL_REDUCE:
        return held, 2 * (devices - 1) * -(-held // devices)
    larger = max(held, then_held)
    return larger, larger - larger // devices if only_trades(before, after) else larger
