"""Sample calls, and how their tensors get values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shardwise import dtypes
from shardwise.sim.arrays import Array, Shape

__all__ = [
    "Sample",
    "Values",
    "booleans",
    "indices",
    "integers",
    "sample",
    "tensor",
    "uniform",
]


class Values(NamedTuple):
    """How to fill a tensor of any shape.

    `make(rng, shape, call)` reads the op's arguments as attributes of `call`. Tensors before this
    one are arrays by then; later ones have only a `shape` and an `ndim`.
    """

    make: Callable[[np.random.Generator, Shape, Any], ArrayLike]
    dtype: str = "float32"  # of samples that name none


class SampleTensor(NamedTuple):
    shape: Shape
    dtype: str | None = None
    values: Values | None = None


class Sample(NamedTuple):
    args: tuple[object, ...]
    keywords: Mapping[str, object]
    differentiable: bool = True

    def forward_only(self) -> "Sample":
        """The same call, from which no call of the backward op is derived."""
        return self._replace(differentiable=False)


def sample(*args: object, **keywords: object) -> Sample:
    """A call of the op, with a shape (a tuple), a `tensor` or an array for each tensor.

    A list of tensors is a list. Arguments that are left out take the op's defaults.
    """
    return Sample(args, keywords)


def tensor(
    shape: Sequence[int], dtype: str | None = None, values: Values | None = None
) -> SampleTensor:
    """A tensor of a sample that needs its own dtype or values."""
    return SampleTensor(tuple(shape), dtype and dtypes.canonical(dtype), values)


def uniform(low: float, high: float) -> Values:
    """Real numbers in a range."""
    return Values(lambda rng, shape, call: rng.uniform(low, high, shape))


def integers(low: int, high: int, dtype: str = "int64") -> Values:
    """Whole numbers from `low` to `high - 1`. With a floating dtype, they make ties."""
    return Values(lambda rng, shape, call: rng.integers(low, high, shape), dtype)


def booleans(share: float = 0.5) -> Values:
    """Truth values, of which about `share` are true."""
    return Values(lambda rng, shape, call: rng.random(shape) < share, "bool")


def indices(size: Callable[[Any], int], *, distinct: bool = False) -> Values:
    """Positions on an axis of `size(call)`, as in `indices(lambda call: call.x.shape[0])`.

    Distinct ones repeat only once every position is taken.
    """

    def make(rng: np.random.Generator, shape: Shape, call: Any) -> Array:
        count = max(size(call), 1)
        if distinct:
            return np.resize(rng.permutation(count), shape)
        return rng.integers(0, count, shape)

    return Values(make, "int64")


def fixed(array: Array) -> Values:
    return Values(lambda rng, shape, call: array)


def default_values(dtype: str) -> Values:
    if dtype == "bool":
        return booleans()
    if dtype.startswith("complex"):
        return Values(lambda rng, shape, call: rng.uniform(-2, 2, (*shape, 2)) @ [1, 1j])
    if dtypes.is_floating(dtype):
        return uniform(-2, 2)
    return integers(0 if dtype.startswith("u") else -6, 7)
