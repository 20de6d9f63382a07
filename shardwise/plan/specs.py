"""Questions about specs that those who read a plan ask."""

from functools import lru_cache
from math import prod

from shardwise import dtypes
from shardwise.spec import TensorSpec

__all__: list[str] = []


def sharding_axes(spec: TensorSpec) -> frozenset[str]:
    return frozenset([axis for axes in spec.dims for axis in axes])


@lru_cache(maxsize=1 << 12)
def used_axes(spec: TensorSpec) -> frozenset[str]:
    return sharding_axes(spec).union(spec.partial)


@lru_cache(maxsize=1 << 12)
def local_bytes(spec: TensorSpec) -> int:
    """What the fullest device holds."""
    return dtypes.nbytes(spec.dtype, prod(spec.local_shape()))
