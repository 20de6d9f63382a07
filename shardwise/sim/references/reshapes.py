"""Ops that give the same elements a new shape."""

import math
from collections.abc import Sequence

import numpy as np

from shardwise.sim.reference import Array, NoValues, reference, sample, variant


@reference(
    "reshape",
    "legacy_reshape",
    samples=[
        sample((4, 6), [24]),
        sample((6, 8), [-1]),
        sample((3, 5), [15, 1]),
        sample((12, 2), [4, 3, 2]),
        sample((4, 6), [6, 4]),
        sample((3, 1, 8), [0, 2, -1]),
        sample((2, 3, 4), [6, 4]),
        sample((), [1, 1]),
        sample((4, 0), [2, 0, 2]),
    ],
)
def reshape(x: Array, shape: Sequence[int]) -> Array:
    """A 0 copies the size of x, unless x is empty: then it is a size."""
    copies = x.size > 0
    return x.reshape([x.shape[at] if n == 0 and copies else n for at, n in enumerate(shape)])


@reference(
    "flatten",
    samples=[
        sample((4, 6, 2), 0, 1),
        sample((3, 2, 5), 1, -1),
        sample((1, 4, 3), 0, -1),
        sample((3, 4), 1, 1),
        sample((), 0, 0),
    ],
)
def flatten(x: Array, start_axis: int, stop_axis: int) -> Array:
    shape = x.shape or (1,)
    start, stop = start_axis % len(shape), stop_axis % len(shape) + 1
    return x.reshape((*shape[:start], math.prod(shape[start:stop]), *shape[stop:]))


@reference("reshape_grad", "legacy_reshape_grad", "flatten_grad")
def reshape_grad(x: Array, out_grad: Array) -> Array:
    return out_grad.reshape(x.shape)


@reference(
    "squeeze",
    samples=[
        sample((4, 1, 6), [1]),
        sample((1, 3, 1, 2)),
        sample((2, 1, 3), [0, -2, 1]),
        sample((2, 3)),
        sample((1,), [-1]),
    ],
)
def squeeze(x: Array, axis: Sequence[int]) -> tuple[Array, NoValues]:
    """A listed axis whose size is not 1 stays."""
    listed = {at % max(x.ndim, 1) for at in axis} or range(x.ndim)
    shape = [size for at, size in enumerate(x.shape) if size != 1 or at not in listed]
    return x.reshape(shape), NoValues((0, *x.shape))


@variant("unchanged", "squeeze")
def squeeze_nothing(x: Array) -> tuple[Array, NoValues]:
    return x, NoValues((0, *x.shape))


@reference(
    "unsqueeze",
    samples=[
        sample((4, 6), [1]),
        sample((3, 5), [-1, 0, 0]),
        sample((2,), [1, 0]),
        sample((), [0]),
    ],
)
def unsqueeze(x: Array, axis: Sequence[int]) -> tuple[Array, NoValues]:
    """Each axis counts in the shape that the ones before it have made."""
    out = x
    for at in axis:
        out = np.expand_dims(out, at)
    return out, NoValues((0, *x.shape))


@reference("squeeze_grad", "unsqueeze_grad")
def squeeze_grad(xshape: Array, out_grad: Array) -> Array:
    return out_grad.reshape(xshape.shape[1:])
