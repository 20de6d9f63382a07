"""Ops that make a tensor from attributes, or from another's shape alone."""

from collections.abc import Sequence

import numpy as np

from shardwise.sim.arrays import numpy_type
from shardwise.sim.reference import Array, NoValues, reference, sample


@reference("full", samples=[sample([4, 6], 1.5), sample([3, 1], 2, "int32"), sample([], 0.5)])
def full(shape: Sequence[int], value: float, dtype: str) -> Array:
    return np.full(shape, value).astype(numpy_type(dtype))


@reference("arange", samples=[sample(0, 8), sample(7, -2, -2), sample(0.5, 1.75, 0.25, "float32")])
def arange(start: float, end: float, step: float, dtype: str) -> Array:
    return np.arange(start, end, step).astype(numpy_type(dtype))


@reference(
    "full_like", samples=[sample((4, 6), 1.5), sample((3, 1, 5), 2, "int64"), sample((), 0.0)]
)
def full_like(x: Array, value: float, dtype: str | None) -> Array:
    return np.full(x.shape, value).astype(numpy_type(dtype) if dtype else x.dtype)


@reference("empty_like", samples=[sample((4, 6)), sample((3, 1, 5), "int64")])
def empty_like(x: Array) -> NoValues:
    return NoValues(x.shape)


@reference("fill", samples=[sample((4, 6), 1.5), sample((3, 1, 5))])
def fill(x: Array, value: float) -> Array:
    return np.full_like(x, value)


@reference("fill_grad")
def fill_grad(out_grad: Array) -> Array:
    return np.zeros_like(out_grad)


@reference("numel", samples=[sample((4, 6)), sample((3, 1, 5)), sample(())])
def numel(x: Array) -> Array:
    return np.array(x.size, np.int64)
