"""The arrays that a simulation computes with."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwise import dtypes

__all__: list[str] = []

Array = NDArray[Any]
Shape = tuple[int, ...]


def numpy_type(dtype: str) -> np.dtype[Any]:
    """The type that a simulation computes in. It is wide, so that rounding hides no fault."""
    if dtype.startswith("complex"):
        return np.dtype(np.complex128)
    if dtypes.is_floating(dtype) or dtype == dtypes.UNKNOWN:
        return np.dtype(np.float64)
    return np.dtype(f"{dtype[:-1]}8" if dtypes.bits(dtype) < 8 else dtype)
