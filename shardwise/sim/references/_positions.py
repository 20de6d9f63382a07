"""Positions in an array, which lookups read and their gradients add to."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.sim.reference import Array

Where = tuple[Any, ...]  # a NumPy index: an array or a slice for each axis


def sum_at(shape: Sequence[int], where: Where, values: Array) -> Array:
    """Zeros, with `values` added at `where`, which may name a position many times."""
    total = np.zeros(shape, values.dtype)
    np.add.at(total, where, values)
    return total


def along(shape: Sequence[int], index: Array, axis: int) -> Where:
    """The positions that `index` gives on one axis, each at its own place on the others.

    Where `index` is shorter than `shape`, the rest is left out. An axis of size 1 is broadcast.
    """
    places: Where = np.indices(index.shape, sparse=True)
    where = [place * (size != 1) for place, size in zip(places, shape, strict=True)]
    if where:
        where[axis] = index
    return tuple(where)
