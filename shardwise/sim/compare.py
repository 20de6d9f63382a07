"""Compares arrays up to rounding."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from shardwise.sim.arrays import Array

__all__ = ["Mismatch"]

_SHOWN = 3
_SINGLE = 1e-4  # of the largest element
_FLOOR = 0.01  # numbers that cancel to less than this keep the rounding of their terms


class Mismatch(AssertionError):
    """What the devices hold or compute is not what the specs say."""


@contextmanager
def quiet() -> Iterator[None]:
    """Empty shards and wrong layouts make NumPy warn, which is expected here."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def agree(got: Array, expected: Array) -> bool:
    """Whether the values are the same. The shapes must broadcast."""
    return bool((got == expected).all() or _close(got, expected).all())


def agree_in_single(got: Array, expected: Array) -> bool:
    """The same for a kernel that may sum in single precision, whatever it is given."""
    if expected.dtype.kind not in "fc":
        return agree(got, expected)
    scale = np.max(abs(expected), where=np.isfinite(expected), initial=_FLOOR)
    return bool(np.allclose(got, expected, 0, _SINGLE * scale, equal_nan=True))


def differences(got: Array, expected: Array) -> str:
    """The first few elements that differ."""
    places = np.argwhere(~_close(got, expected))
    shown = [
        f"at {place.tolist()} {got[tuple(place)]:.6g} instead of {expected[tuple(place)]:.6g}"
        for place in places[:_SHOWN]
    ]
    return f"{len(places)} of {got.size} elements differ: {', '.join(shown)}"


def _close(got: Array, expected: Array) -> Array:
    close: Array = np.asarray(got == expected)
    tolerance = max(_tolerance(got.dtype), _tolerance(expected.dtype))
    if tolerance:
        with np.errstate(invalid="ignore", over="ignore"):
            error = abs(got - expected)
            close |= error < tolerance * (abs(expected) + _FLOOR)
        close |= (got != got) & (expected != expected)
    return close


@cache
def _tolerance(dtype: np.dtype[Any]) -> float:
    """Half of the type's digits must be right."""
    return float(np.finfo(dtype).eps) ** 0.5 if dtype.kind in "fc" else 0.0
