"""Reading a tensor at indices. A negative index counts from the end."""

from typing import Any

import numpy as np

from shardwise.sim.reference import Array, Values, indices, reference, sample, tensor
from shardwise.sim.references._positions import Where, along, sum_at


def flat(index: Array) -> Array:
    """Paddle reads a column of indices as a vector."""
    return index[:, 0] if index.ndim == 2 and index.shape[1] == 1 else index


def _slices(x: Array, index: Array, axis: int) -> Where:
    return (*[slice(None)] * (axis % x.ndim), flat(index))


def coordinates(index: Array) -> Where:
    """An index for `x[None]`. The added axis keeps the shape even if there are no coordinates."""
    return (np.zeros(index.shape[:-1], np.intp), *np.moveaxis(index, -1, 0))


def _make_coordinates(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
    sizes = np.maximum(np.array(call.x.shape[: shape[-1]], np.int64), 1)
    return rng.integers(0, sizes, shape)


COORDINATES = Values(_make_coordinates, "int64")
ALONG_AXIS = indices(lambda call: (call.arr.shape or (1,))[call.axis])
_FROM_THE_END = Values(lambda rng, shape, call: rng.integers(-3, 0, shape), "int64")
_SLICE_VALUES = {"index": indices(lambda call: call.x.shape[call.axis])}
_SLICE_SAMPLES = [
    sample((4, 6), (8,)),
    sample((3, 5, 2), (3,), axis=1),
    sample((4, 3), tensor((5,), values=_FROM_THE_END), axis=-1),
    sample((5, 1), (4, 1)),
]


@reference("index_select", samples=_SLICE_SAMPLES, values=_SLICE_VALUES)
@reference("gather", samples=[*_SLICE_SAMPLES, sample((4, 6), (), axis=1)], values=_SLICE_VALUES)
def gather(x: Array, index: Array, axis: int) -> Array:
    return np.asarray(x[_slices(x, index, axis)])


@reference("gather_grad", "index_select_grad")
def gather_grad(x: Array, index: Array, out_grad: Array, axis: int) -> Array:
    return sum_at(x.shape, _slices(x, index, axis), out_grad)


@reference(
    "gather_nd",
    samples=[
        sample((4, 6), (8, 1)),
        sample((3, 5, 3), (2, 3, 2)),
        sample((4, 3), tensor((5, 2), values=_FROM_THE_END)),
        sample((4, 2, 4), (2,)),
    ],
    values={"index": COORDINATES},
)
def gather_nd(x: Array, index: Array) -> Array:
    return np.asarray(x[None][coordinates(index)])


@reference("gather_nd_grad")
def gather_nd_grad(x: Array, index: Array, out_grad: Array) -> Array:
    return sum_at((1, *x.shape), coordinates(index), out_grad)[0, ...]


@reference(
    "take_along_axis",
    samples=[
        sample((4, 6), (4, 8), 1),
        sample((3, 5, 2), (5, 5, 2), 0),
        sample((4, 3), tensor((4, 1), values=_FROM_THE_END), -1),
        sample((6, 4, 3), (4, 1, 2), 2),
        sample((1, 5), (4, 2), 1),
    ],
    values={"indices": ALONG_AXIS},
)
def take_along_axis(arr: Array, indices: Array, axis: int) -> Array:
    return arr[along(arr.shape, indices, axis)]


@reference("take_along_axis_grad")
def take_along_axis_grad(arr: Array, indices: Array, out_grad: Array, axis: int) -> Array:
    return sum_at(arr.shape, along(arr.shape, indices, axis), out_grad)
