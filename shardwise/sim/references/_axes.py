"""Steps along axes that several families of references share."""

from collections.abc import Sequence

import numpy as np

from shardwise.sim.reference import Array


def sum_to(gradient: Array, shape: Sequence[int]) -> Array:
    """The gradient of a tensor of this shape, from that of its broadcast."""
    extra = gradient.ndim - len(shape)
    stretched = [extra + axis for axis, size in enumerate(shape) if size == 1]
    return np.reshape(np.sum(gradient, (*range(extra), *stretched)), shape)


def add_along(shape: Sequence[int], positions: Array, values: Array, axis: int) -> Array:
    """Zeros, with each value added at its position along the axis."""
    total = np.zeros(tuple(shape) or (1,), values.dtype)
    positions = np.atleast_1d(positions)
    index: list[Array] = list(np.indices(positions.shape, sparse=True))
    index[axis] = positions
    np.add.at(total, tuple(index), values)
    return total.reshape(shape)
