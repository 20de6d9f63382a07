"""Performs a resharding's steps on a simulated mesh: a list of NumPy arrays, one per device."""

from collections.abc import Iterable, Sequence

import numpy as np

from shardwise.errors import ShardingError
from shardwise.resharding.shards import group_of, neutral_share, overlap
from shardwise.resharding.steps import Step, StepKind
from shardwise.sim.arrays import Array
from shardwise.sim.partials import combine

__all__ = ["perform"]


def perform(steps: Iterable[Step], shards: Sequence[Array]) -> list[Array]:
    """Each device's shard after the steps, in row-major order, from its shard before.

    A device receives only from its group, so a step that cannot give what it claims is an error.
    """
    held = [np.asarray(shard) for shard in shards]
    for step in steps:
        devices = range(step.before.mesh.size)
        if [shard.shape for shard in held] != [step.before.local_shape(d) for d in devices]:
            shapes = ", ".join(str(list(shard.shape)) for shard in held)
            raise ShardingError(f"shards of shapes {shapes} are not those of {step.before}")
        held = [_shard_after(step, held, device) for device in devices]
    return held


def _shard_after(step: Step, held: list[Array], device: int) -> Array:
    if step.kind is StepKind.MAKE_PARTIAL:
        share = neutral_share(step, device)
        return held[device] if share is None else np.full_like(held[device], share)
    group = group_of(step.before.mesh, step.mesh_axes if step.is_collective else (), device)
    if step.reduction is None:
        return _pieced_together(step, {peer: held[peer] for peer in group}, device)
    reduced = combine(step.reduction, np.stack([held[peer] for peer in group]))
    return _pieced_together(step, {device: np.asarray(reduced, held[device].dtype)}, device)


def _pieced_together(step: Step, received: dict[int, Array], device: int) -> Array:
    shard = np.empty(step.after.local_shape(device), received[device].dtype)
    writes = np.zeros(shard.shape, int)
    wanted = step.after.local_ranges(device)
    for peer, data in received.items():
        for theirs, mine in overlap(step.before.local_ranges(peer), wanted):
            shard[mine] = data[theirs]
            writes[mine] += 1
    if (writes != 1).any():
        raise ShardingError(f"{step} does not give device {device} each of its elements once")
    return shard
