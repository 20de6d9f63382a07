"""A simulated mesh: an array as the list of its shards, by row-major position in the mesh."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardwise.errors import ShardingError
from shardwise.sim.arrays import Array, Shape
from shardwise.sim.compare import Mismatch, agree, differences
from shardwise.sim.partials import combine, invent_parts
from shardwise.spec import TensorSpec

__all__ = ["assemble", "split"]

Ranges = Sequence[Sequence[range]]  # what a device holds of each axis


class _Place(NamedTuple):
    """Where a device's shard is in the *stack*, which has all that the devices hold.

    The stack has an axis for each mesh axis that is partial, then for each that is replicated,
    and then the tensor's own.
    """

    at: tuple[Any, ...]
    shape: Shape


class _Geometry(NamedTuple):
    kinds: tuple[str, ...]
    counts: Shape  # of the devices on each partial mesh axis
    copies: Shape  # and on each replicated one
    places: tuple[_Place, ...]


def split(array: ArrayLike, spec: TensorSpec, seed: int | np.random.Generator = 0) -> list[Array]:
    """Each device's shard, as a read-only array.

    The parts of a pending reduction are random, and differ in size and sign.
    """
    stack = np.asarray(array)
    shape = stack.shape
    if not fits(shape, spec):
        raise ShardingError(f"the array has shape {list(shape)}, which does not fit {spec}")
    geometry = _geometry(spec if spec.shape == shape else _with_shape(spec, shape))
    if geometry.kinds:
        rng = np.random.default_rng(seed)
        for kind, count in zip(geometry.kinds[::-1], geometry.counts[::-1]):
            stack = invent_parts(kind, stack, count, rng)
    stack = stack.reshape(geometry.counts + (1,) * len(geometry.copies) + shape)
    stack = np.broadcast_to(stack, geometry.counts + geometry.copies + shape)
    shards = [stack[place.at] for place in geometry.places]
    for shard in shards:
        shard.flags.writeable = False
    return shards


def assemble(shards: Sequence[ArrayLike], spec: TensorSpec) -> Array:
    """The whole array. Raises `Mismatch` if a shard has the wrong shape, or replicas differ.

    Along an axis of unknown size, shards may have any lengths.
    """
    arrays = [np.asarray(shard) for shard in shards]
    if len(arrays) != spec.mesh.size:
        raise ShardingError(f"the mesh {spec.mesh} needs a shard per device, not {len(arrays)}")
    shape = spec.shape
    if shape is None or -1 in shape:
        shape, geometry = _measured_geometry(arrays, spec)
    else:
        geometry = _geometry(spec)
    dtype = np.result_type(*{array.dtype for array in arrays})
    stack = np.empty(geometry.counts + geometry.copies + shape, dtype)
    for device, (array, place) in enumerate(zip(arrays, geometry.places)):
        if array.shape != place.shape:
            raise Mismatch(
                f"device {device} has shape {list(array.shape)} instead of {list(place.shape)}"
            )
        stack[place.at] = array
    if geometry.copies:
        stack = _one_copy(stack, len(geometry.counts), len(geometry.copies))
    for kind in geometry.kinds:
        stack = combine(kind, stack)
    return stack


def fits(shape: Sequence[int], spec: TensorSpec) -> bool:
    """Whether a spec, whose sizes may be unknown, describes an array of this shape."""
    if spec.shape is None or spec.shape == shape:
        return True
    return len(shape) == spec.ndim and all(n in (size, -1) for size, n in zip(shape, spec.shape))


def _with_shape(spec: TensorSpec, shape: Shape) -> TensorSpec:
    return spec.replace(shape=shape, dims=spec.cuts or [None] * len(shape))


def _one_copy(stack: Array, first: int, count: int) -> Array:
    before = (slice(None),) * first
    original = stack[(*before, *[slice(1)] * count)]
    if not agree(stack, original):
        raise Mismatch(f"its replicas differ; {_odd_copy(stack, before, count)}")
    return original.reshape(stack.shape[:first] + stack.shape[first + count :])


def _odd_copy(stack: Array, before: tuple[slice, ...], count: int) -> str:
    grid = stack.shape[len(before) : len(before) + count]
    original, *copies = [stack[(*before, *at, ...)] for at in np.ndindex(grid)]
    return next(differences(copy, original) for copy in copies if not agree(copy, original))


@lru_cache(maxsize=1 << 13)
def _geometry(spec: TensorSpec) -> _Geometry:
    return _geometry_of(spec, [spec.local_ranges(device) for device in range(spec.mesh.size)])


def _geometry_of(spec: TensorSpec, ranges: Sequence[Ranges]) -> _Geometry:
    mesh, partial = spec.mesh, spec.partial
    used = {*partial, *(axis for axes in spec.dims for axis in axes)}
    replicated = [axis for axis in mesh.names if axis not in used]
    places = []
    for device, held in enumerate(ranges):
        at = mesh.coordinates(device)
        index = (*[at[axis] for axis in (*partial, *replicated)], ..., *_index(held))
        places.append(_Place(index, tuple([sum(map(len, pieces)) for pieces in held])))
    return _Geometry(
        tuple(partial.values()),
        tuple(map(mesh.axis_size, partial)),
        tuple(map(mesh.axis_size, replicated)),
        tuple(places),
    )


def _index(held: Ranges) -> Sequence[Any]:
    if all(len(pieces) == 1 for pieces in held):
        return [slice(piece.start, piece.stop) for (piece,) in held]
    return np.ix_(*[np.array([i for piece in pieces for i in piece], int) for pieces in held])


def _measured_geometry(arrays: Sequence[Array], spec: TensorSpec) -> tuple[Shape, _Geometry]:
    """Along an axis of unknown size, the shards follow each other in the order of its cuts."""
    if spec.shape is None:
        spec = _with_shape(spec, (-1,) * arrays[0].ndim)
    if any(array.ndim != spec.ndim for array in arrays):
        raise Mismatch(f"the shards have shapes {[list(array.shape) for array in arrays]}")
    shape = [max(size, 0) for size in spec.shape]
    known = spec.replace(shape=shape)
    coordinates = [spec.mesh.coordinates(device) for device in range(len(arrays))]
    ranges = [list(known.local_ranges(at)) for at in coordinates]
    for axis in (axis for axis, size in enumerate(spec.shape) if size == -1):
        turns = [tuple(at[name] for name in spec.dims[axis]) for at in coordinates]
        lengths = dict(sorted((turn, array.shape[axis]) for turn, array in zip(turns, arrays)))
        ends = dict(zip(lengths, accumulate(lengths.values())))
        shape[axis] = sum(lengths.values())
        for held, turn in zip(ranges, turns):
            held[axis] = (range(ends[turn] - lengths[turn], ends[turn]),)
    return tuple(shape), _geometry_of(spec, ranges)
