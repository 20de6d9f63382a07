"""Pending reductions on arrays: combining the devices' parts, and inventing them."""

import numpy as np

from shardwise.sim.arrays import Array
from shardwise.spec import PartialKind

__all__: list[str] = []

_UFUNCS: dict[str, np.ufunc] = {
    PartialKind.SUM: np.add,
    PartialKind.MAX: np.maximum,
    PartialKind.MIN: np.minimum,
    PartialKind.PROD: np.multiply,
    PartialKind.ANY: np.logical_or,
    PartialKind.ALL: np.logical_and,
}


def combine(kind: str, parts: Array, axis: int = 0) -> Array:
    """Reduce over an axis that runs across devices."""
    if kind == PartialKind.AVG:
        return np.asarray(parts.mean(axis))
    return np.asarray(_UFUNCS[kind].reduce(parts, axis))


def invent_parts(kind: str, array: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` stacked parts that combine to `array`, and are as unlike it as the kind allows.

    Each element has one owner, whose part makes up for the random parts of the others.
    """
    shape = (count, *array.shape)
    device = np.arange(count).reshape(count, *[1] * array.ndim)
    owns = device == rng.integers(count, size=array.shape)
    if array.dtype == bool or kind in (PartialKind.ANY, PartialKind.ALL):
        others = _truth_parts(kind, array, rng.random(shape) < 0.3)
        return np.where(owns, array, others).astype(array.dtype)
    if kind == PartialKind.PROD:
        others = np.where(owns, 1, _factors(array.dtype.kind, shape, rng))
        return np.where(owns, array / others.prod(0), others).astype(array.dtype)
    if array.dtype.kind == "u":
        return np.where(owns, array, 0 if kind in ("sum", "max") else array).astype(array.dtype)
    spread = rng.uniform(-2, 2, shape) * (device + 1)
    others = np.where(owns, 0, spread.round().astype(int) if array.dtype.kind == "i" else spread)
    if kind in (PartialKind.MAX, PartialKind.MIN):
        parts = array - abs(others) if kind == PartialKind.MAX else array + abs(others)
    else:
        cancelling = np.where(owns, -others.sum(0), others)
        parts = cancelling + (array if kind == PartialKind.AVG else np.where(owns, array, 0))
    return np.asarray(parts, array.dtype)


def _truth_parts(kind: str, array: Array, coins: Array) -> Array:
    if kind in (PartialKind.ANY, PartialKind.MAX):
        return np.where(coins, array, False)
    if kind == PartialKind.SUM:
        return np.zeros_like(coins)
    return array if kind == PartialKind.AVG else np.where(coins, array, True)


def _factors(family: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Numbers that any value of the type can be divided by."""
    signs = np.ones(shape, int) if family == "u" else rng.integers(2, size=shape) * 2 - 1
    return signs * rng.uniform(0.5, 2, shape) if family in "fc" else signs
