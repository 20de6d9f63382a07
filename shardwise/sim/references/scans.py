"""Searching, sorting and running totals."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.sim.reference import Array, integers, reference, sample, tensor
from shardwise.sim.references._axes import add_along

_TIED = integers(-1, 2, "float32")

_SCANS = [sample((4, 6)), sample(tensor((3, 1, 5), values=_TIED), -3), sample((4,), 0)]


@reference(
    "argsort",
    samples=[
        sample((4, 6)),
        sample(tensor((3, 1, 5), values=_TIED), 0, descending=True, stable=True),
        sample(()),
    ],
)
def argsort(x: Array, axis: int, descending: bool) -> tuple[Array, Array]:
    rows = np.atleast_1d(x)
    order = np.argsort(-1.0 * rows if descending else rows, axis, kind="stable")
    return np.take_along_axis(rows, order, axis).reshape(x.shape), order.reshape(x.shape)


@reference(
    "topk",
    samples=[sample((4, 6), 2), sample((3, 1, 5), 3, 0, largest=False), sample((4,)), sample(())],
)
def topk(x: Array, k: int, axis: int, largest: bool) -> tuple[Array, ...]:
    ranked = argsort(x, axis, descending=largest)
    return tuple(np.take(part, np.arange(k), axis) for part in ranked) if x.ndim else ranked


def _running(extreme: np.ufunc, x: Array, axis: int) -> tuple[Array, Array]:
    """The running extreme, and the last position that holds it."""
    rows = np.atleast_1d(x)
    out = extreme.accumulate(rows, axis)
    positions = np.where(rows == out, np.indices(rows.shape, sparse=True)[axis], 0)
    return out.reshape(x.shape), np.maximum.accumulate(positions, axis).reshape(x.shape)


@reference("cummax", samples=_SCANS)
def cummax(x: Array, axis: int) -> tuple[Array, Array]:
    return _running(np.maximum, x, axis)


@reference("cummin", samples=_SCANS)
def cummin(x: Array, axis: int) -> tuple[Array, Array]:
    return _running(np.minimum, x, axis)


@reference("argsort_grad", "topk_grad", "cummax_grad", "cummin_grad")
def selection_grad(x: Array, indices: Array, out_grad: Array, axis: int) -> Array:
    return add_along(x.shape, indices, out_grad, axis)


@reference(
    "cumsum",
    samples=[
        sample((4, 6)),
        sample((3, 1, 5), -3, exclusive=True, reverse=True),
        sample((4, 3), flatten=True),
        sample((), flatten=True),
    ],
)
def cumsum(x: Array, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Any:
    terms, axis = (x.ravel(), 0) if flatten or not x.ndim else (x, axis)
    sums = np.flip(np.flip(terms, axis).cumsum(axis), axis) if reverse else terms.cumsum(axis)
    sums = sums - terms if exclusive else sums
    return sums if flatten else sums.reshape(x.shape)


@reference("cumsum_grad")
def cumsum_grad(
    x: Array, out_grad: Array, axis: int, flatten: bool, exclusive: bool, reverse: bool
) -> Any:
    return cumsum(out_grad, axis, flatten, exclusive, not reverse).reshape(x.shape)


@reference("nonzero", samples=[sample((4, 6)), sample((3, 1, 5))], values={"condition": _TIED})
def nonzero(condition: Array) -> Array:
    return np.argwhere(condition)


@reference(
    "unique",
    samples=[
        sample((4, 6)),
        sample((3, 5), True, True, True),
        sample((6, 2), True, False, True, [0]),
    ],
    values={"x": _TIED},
)
def unique(
    x: Array, return_index: bool, return_inverse: bool, return_counts: bool, axis: Sequence[int]
) -> tuple[Array | None, ...]:
    out, *extras = np.unique(x, True, True, True, axis[0] if axis else None)
    wanted = return_index, return_inverse, return_counts
    return out, *(extra.ravel() if is_wanted else None for extra, is_wanted in zip(extras, wanted))


@reference("linear_recurrence", samples=[sample((4, 6), (4, 6)), sample((3, 1, 4), (3, 1, 4), 0)])
def linear_recurrence(decay: Array, x: Array, axis: int) -> Array:
    decay, out = np.moveaxis(decay, axis, 0), np.moveaxis(x, axis, 0).copy()
    for step in range(1, len(out)):
        out[step] += decay[step] * out[step - 1]
    return np.moveaxis(out, 0, axis)


@reference("linear_recurrence_grad")
def linear_recurrence_grad(
    decay: Array, out: Array, out_grad: Array, axis: int
) -> tuple[Array, Array]:
    following = np.roll(np.flip(decay, axis), 1, axis)
    x_grad = np.flip(linear_recurrence(following, np.flip(out_grad, axis), axis), axis)
    before = np.roll(out, 1, axis)
    np.moveaxis(before, axis, 0)[:1] = 0
    return x_grad * before, x_grad
