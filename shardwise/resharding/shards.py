"""What a device needs to know to perform a step, whatever holds its data."""

from collections.abc import Sequence
from itertools import product

from shardwise.mesh import Device, Mesh
from shardwise.resharding.steps import Step
from shardwise.spec import PartialKind

__all__ = ["Block", "group_of", "neutral_share", "overlap"]

Held = tuple[tuple[range, ...], ...]  # as `TensorSpec.local_ranges` gives it
Block = tuple[slice, ...]


def group_of(mesh: Mesh, mesh_axes: Sequence[str], device: Device) -> list[int]:
    """The positions of the devices that differ from this one only on these axes, ascending."""
    at, positions = mesh.coordinates(device), [0]
    for axis, size in mesh.axes.items():
        indices = range(size) if axis in mesh_axes else [at[axis]]
        positions = [position * size + index for position in positions for index in indices]
    return positions


def overlap(first: Held, second: Held) -> list[tuple[Block, Block]]:
    """The blocks that two shards have in common, each as an index into both."""
    runs = [_common_runs(*pair) for pair in zip(first, second)]
    return [
        (tuple([run[0] for run in block]), tuple([run[1] for run in block]))
        for block in product(*runs)
    ]


def _common_runs(first: Sequence[range], second: Sequence[range]) -> list[tuple[slice, slice]]:
    runs = []
    for one, one_shift in _shifted(first):
        for other, other_shift in _shifted(second):
            start, stop = max(one.start, other.start), min(one.stop, other.stop)
            if start < stop:
                in_first = slice(start + one_shift, stop + one_shift)
                runs.append((in_first, slice(start + other_shift, stop + other_shift)))
    return runs


def _shifted(pieces: Sequence[range]) -> list[tuple[range, int]]:
    """Each piece, with what turns its global indices into local ones."""
    shifted, offset = [], 0
    for piece in pieces:
        shifted.append((piece, offset - piece.start))
        offset += len(piece)
    return shifted


def neutral_share(step: Step, device: Device) -> int | None:
    """What a device fills its shard with in a `make_partial` step; None if it keeps its values.

    The first device of a sum or a product keeps the value. Every other kind gives back a value
    that all devices hold.
    """
    at = step.after.mesh.coordinates(device)
    share, is_later_term = None, False
    for axis, kind in step.after.partial.items():
        if at[axis] == 0:
            continue
        if axis in step.mesh_axes and kind is PartialKind.SUM:
            share = 0
        elif axis in step.mesh_axes and kind is PartialKind.PROD:
            share = 0 if is_later_term else 1  # a sum that comes first must add up to 1
        is_later_term = is_later_term or kind is PartialKind.SUM
    return share
