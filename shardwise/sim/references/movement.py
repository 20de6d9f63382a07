"""Ops that reorder, repeat, pad or mask elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.sim.reference import Array, reference, sample
from shardwise.sim.references._axes import sum_to


@reference(
    "transpose", samples=[sample((4, 6), [1, 0]), sample((3, 1, 5), [-1, 0, 1]), sample((), [])]
)
def transpose(x: Array, perm: Sequence[int]) -> Array:
    return np.transpose(x, perm)


@reference("transpose_grad")
def transpose_grad(out_grad: Array, perm: Sequence[int]) -> Array:
    return np.transpose(out_grad, [*np.argsort([axis % len(perm) for axis in perm])])


@reference(
    "expand",
    samples=[
        sample((4, 1), [4, 6]),
        sample((1, 5), [2, 3, -1]),
        sample((3, 4), [3, 4]),
        sample((), [4]),
    ],
)
def expand(x: Array, shape: Sequence[int]) -> Array:
    sizes = [x.shape[at] if size == -1 else size for at, size in enumerate(shape, -len(shape))]
    return np.broadcast_to(x, sizes)


@reference(
    "expand_as",
    samples=[sample((4, 1), (4, 6), [4, 6]), sample((5,), None, [3, 5]), sample((1, 3), (2, 4, 3))],
)
def expand_as(x: Array, y: Array | None, target_shape: Sequence[int]) -> Array:
    return expand(x, target_shape if target_shape or y is None else y.shape)


@reference("expand_grad", "expand_as_grad")
def expand_grad(x: Array, out_grad: Array) -> Array:
    return sum_to(out_grad, x.shape)


@reference(
    "tile",
    samples=[
        sample((4, 6), [1, 2]),
        sample((3, 5), [2, 1, 1]),
        sample((3, 1), [4]),
        sample((2,), [4]),
        sample((), [3]),
    ],
)
def tile(x: Array, repeat_times: Sequence[int]) -> Array:
    return np.tile(x, repeat_times)


@reference("tile_grad")
def tile_grad(x: Array, out_grad: Array, repeat_times: Sequence[int]) -> Any:
    rank = out_grad.ndim
    repeats = (1,) * (rank - len(repeat_times)) + tuple(repeat_times)
    sizes = (1,) * (rank - x.ndim) + x.shape
    copies = out_grad.reshape([count for pair in zip(repeats, sizes) for count in pair])
    return np.sum(copies, tuple(range(0, 2 * rank, 2))).reshape(x.shape)


@reference(
    "pad",
    samples=[
        sample((4, 6), [0, 0, 1, 1]),
        sample((3, 1, 5), [1, 0, 0, 2, 0, 0], 1.5),
        sample((3, 4), [0, 0, 0, 0], 1.5),
        sample((), []),
    ],
)
def pad(x: Array, paddings: Sequence[int], pad_value: float) -> Array:
    widths = list(zip(paddings[::2], paddings[1::2]))
    return np.pad(x, widths, constant_values=pad_value) if x.ndim else x


@reference("pad_grad")
def pad_grad(out_grad: Array, paddings: Sequence[int]) -> Array:
    edges = zip(paddings[::2], paddings[1::2], out_grad.shape)
    return out_grad[tuple(slice(before, size - after) for before, after, size in edges)]


@reference(
    "roll",
    samples=[sample((4, 6), [1], [1]), sample((3, 2, 5), [2, -1], [0, -1]), sample((4, 3), [2])],
)
def roll(x: Array, shifts: Sequence[int], axis: Sequence[int]) -> Array:
    """Without an axis, the tensor rolls as if it were flat."""
    return np.roll(x, shifts, axis or None)


@reference("roll_grad")
def roll_grad(out_grad: Array, shifts: Sequence[int], axis: Sequence[int]) -> Array:
    return roll(out_grad, [-shift for shift in shifts], axis)


@reference("flip_grad")
@reference("flip", samples=[sample((4, 6), [1]), sample((3, 2, 5), [0, -1])])
def flip(x: Array, /, axis: Sequence[int]) -> Array:
    return np.flip(x, tuple(axis))


_TRIANGLES = [sample((4, 4)), sample((4, 3, 5), 1), sample((3, 4, 2), -1)]


@reference("triu_grad")
@reference("triu", samples=_TRIANGLES)
def triu(x: Array, /, diagonal: int) -> Array:
    return np.triu(x, diagonal)


@reference("tril_grad")
@reference("tril", samples=_TRIANGLES)
def tril(x: Array, /, diagonal: int) -> Array:
    return np.tril(x, diagonal)


@reference("tril_triu_grad")
@reference("tril_triu", samples=[*_TRIANGLES[:2], sample((3, 4, 2), -1, True)])
def tril_triu(x: Array, /, diagonal: int, lower: bool) -> Array:
    return np.tril(x, diagonal) if lower else np.triu(x, diagonal)
