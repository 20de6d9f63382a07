"""Joining tensors, splitting them and taking slices."""

from collections.abc import Sequence
from itertools import accumulate, repeat

import numpy as np

from shardwise.verify.reference import Array, reference, sample

_Ints = Sequence[int]


@reference(
    "concat",
    samples=[
        sample([(4, 6), (4, 2)], 1),
        sample([(3, 5), (1, 5), (2, 5)], -2),
        sample([(2, 4), (2, 4)], 1),
        sample([(0, 3), (4, 3)]),
    ],
)
def concat(x: list[Array], axis: int) -> Array:
    return np.concatenate(x, axis)


@reference("concat_grad")
def concat_grad(x: list[Array], out_grad: Array, axis: int) -> list[Array]:
    return split(out_grad, [part.shape[axis] for part in x], axis)


@reference(
    "split",
    samples=[sample((4, 6), [2, 4], 1), sample((5, 3), [1, -1, 2], -2), sample((4, 3), [4])],
)
def split(x: Array, sections: _Ints, axis: int) -> list[Array]:
    rest = x.shape[axis] - sum(size for size in sections if size != -1)
    ends = accumulate(rest if size == -1 else size for size in sections)
    return np.split(x, list(ends), axis)[:-1]


@reference(
    "split_with_num", samples=[sample((4, 8), 2, 1), sample((6, 5), 3, -2), sample((4, 3), 1)]
)
def split_with_num(x: Array, num: int, axis: int) -> list[Array]:
    return np.split(x, num, axis)


@reference("split_grad", "split_with_num_grad")
def split_grad(out_grad: list[Array], axis: int) -> Array:
    return np.concatenate(out_grad, axis)


@reference("stack", samples=[sample([(4, 6)] * 2, 1), sample([(3, 1)] * 3, -1), sample([()] * 2)])
def stack(x: list[Array], axis: int) -> Array:
    return np.stack(x, axis)


@reference("unbind", samples=[sample((4, 2, 6), 1), sample((5, 3), -1), sample((2,))])
def unbind(input: Array, axis: int) -> list[Array]:
    return [part.squeeze(axis) for part in np.split(input, input.shape[axis], axis)]


@reference("stack_grad")
def stack_grad(out_grad: Array, axis: int) -> list[Array]:
    return unbind(out_grad, axis)


@reference("unbind_grad")
def unbind_grad(out_grad: list[Array], axis: int) -> Array:
    return np.stack(out_grad, axis)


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
