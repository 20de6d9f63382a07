"""Joining tensors, and splitting them."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from shardwise.sim.reference import Array, reference, sample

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
