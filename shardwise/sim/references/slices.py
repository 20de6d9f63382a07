"""Ops that keep a range of some axes."""

from collections.abc import Sequence
from itertools import repeat

import numpy as np

from shardwise.sim.reference import Array, reference, sample

_Ints = Sequence[int]


def _window(
    x: Array, axes: _Ints, starts: _Ints, ends: _Ints, strides: _Ints | None = None
) -> tuple[slice, ...]:
    window = [slice(None)] * x.ndim
    for axis, start, end, stride in zip(axes, starts, ends, strides or repeat(1)):
        window[axis] = slice(start, end, stride)
    return tuple(window)


def _placed(values: Array, x: Array, window: tuple[slice, ...]) -> Array:
    """Zeros of the shape of x, with the values in the window."""
    out = np.zeros(x.shape, values.dtype)
    out[window] = values.reshape(out[window].shape)
    return out


@reference(
    "slice",
    samples=[
        sample((4, 6), [1], [1], [5]),
        sample((3, 4, 5), [0, -1], [1, -3], [2, 99], [1, 1], [0]),
        sample((4, 3), [0], [0], [4]),
        sample((4, 3), [0], [3], [1]),
        sample((4,), [0], [2], [3], [1], [0]),
    ],
)
def window(input: Array, axes: _Ints, starts: _Ints, ends: _Ints, decrease_axis: _Ints) -> Array:
    return input[_window(input, axes, starts, ends)].squeeze(tuple(decrease_axis))


@reference("slice_grad")
def window_grad(input: Array, out_grad: Array, axes: _Ints, starts: _Ints, ends: _Ints) -> Array:
    return _placed(out_grad, input, _window(input, axes, starts, ends))


@reference(
    "strided_slice",
    samples=[
        sample((4, 8), [1], [0], [8], [2]),
        sample((3, 4, 5), [0, 2], [1, -1], [3, -9], [1, -2]),
        sample((4, 3), [0], [0], [9], [1]),
        sample((4, 3), [0], [3], [-5], [-1]),
    ],
)
def strided_slice(x: Array, axes: _Ints, starts: _Ints, ends: _Ints, strides: _Ints) -> Array:
    return x[_window(x, axes, starts, ends, strides)]


@reference("strided_slice_grad")
def strided_slice_grad(
    x: Array, out_grad: Array, axes: _Ints, starts: _Ints, ends: _Ints, strides: _Ints
) -> Array:
    return _placed(out_grad, x, _window(x, axes, starts, ends, strides))


@reference("view_slice", samples=[sample((8,), 2, 6), sample((5, 3), 0, 2)])
def view_slice(input: Array, begin_idx: int, end_idx: int) -> Array:
    return input[begin_idx:end_idx]
