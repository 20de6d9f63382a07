"""Random ops, as functions of `noise`: one uniform number in [0, 1) for each element."""

from typing import Any

import numpy as np

from shardwise.sim.reference import Array, NoValues, reference, sample, uniform
from shardwise.sim.references._special import erfinv

_UPSCALE, _DOWNGRADE = "upscale_in_train", "downgrade_in_infer"
_LARGEST_RATE, _LARGEST_COUNT = 40, 110  # of a Poisson distribution that is summed term by term


def _kept(shape: tuple[int, ...], noise: Array | None, p: float, is_test: bool) -> Array:
    return np.ones(shape, bool) if is_test or noise is None else noise >= p


def _gain(p: float, is_test: bool, mode: str) -> float:
    """What dropout multiplies the kept elements by."""
    if mode == _UPSCALE:
        return 1 if is_test else 0 if p == 1 else 1 / (1 - p)
    return 1 - p if is_test else 1


@reference(
    "dropout",
    samples=[
        sample((4, 6)),
        sample((3, 1, 5), p=0.25, mode=_DOWNGRADE),
        sample((4,), p=0.25, is_test=True, mode=_DOWNGRADE),
        sample((3,), is_test=True),
    ],
)
def dropout(
    x: Array, p: float, is_test: bool, mode: str, noise: Array | None
) -> tuple[Array, Array]:
    kept = _kept(x.shape, noise, p, is_test)
    return x * kept * _gain(p, is_test, mode), kept.astype(np.uint8)


@reference("dropout_grad")
def dropout_grad(mask: Array, out_grad: Array, p: float, is_test: bool, mode: str) -> Any:
    return out_grad * (1 if is_test else mask) * _gain(p, is_test, mode)


@reference(
    "fused_dropout_add",
    samples=[
        sample((4, 6), (4, 6)),
        sample((3, 1, 5), (3, 1, 5), p=0.25, mode=_DOWNGRADE),
        sample((4,), (4,), is_test=True),
    ],
)
def fused_dropout_add(
    x: Array, y: Array, p: float, is_test: bool, mode: str, noise: Array | None
) -> tuple[Array, NoValues]:
    return dropout(x, p, is_test, mode, noise)[0] + y, NoValues()


@reference("fused_dropout_add_grad")
def fused_dropout_add_grad(
    out_grad: Array, p: float, is_test: bool, mode: str, noise: Array | None
) -> tuple[Array, Array]:
    """The real op draws the forward op's numbers again, from `seed_offset`."""
    return dropout(out_grad, p, is_test, mode, noise)[0], out_grad


@reference("bernoulli", samples=[sample((4, 6)), sample((3, 1, 5))], values={"x": uniform(0, 1)})
def bernoulli(x: Array, noise: Array) -> Array:
    return (noise < x).astype(x.dtype)


@reference("poisson", samples=[sample((4, 6)), sample((3, 1, 5))], values={"x": uniform(0.5, 6)})
def poisson(x: Array, noise: Array) -> Any:
    """The count at which the distribution function passes the noise.

    Large rates, whose first masses underflow, get the normal approximation with its skew term.
    """
    z = np.sqrt(2) * erfinv(2 * np.maximum(noise, 2.0**-53) - 1)
    approximate = np.round(x + z * np.sqrt(x) + (z**2 - 1) / 6)
    return np.where(
        x > _LARGEST_RATE, approximate, _summed_poisson(np.minimum(x, _LARGEST_RATE), noise)
    )


def _summed_poisson(x: Array, noise: Array) -> Any:
    ratios = x[..., None] / np.arange(1, _LARGEST_COUNT)
    masses = np.cumprod(np.concatenate([np.exp(-x[..., None]), ratios], axis=-1), axis=-1)
    return np.sum(np.cumsum(masses, axis=-1) <= noise[..., None], axis=-1, dtype=x.dtype)


@reference("poisson_grad")
def poisson_grad(out_grad: Array) -> Array:
    return np.zeros_like(out_grad)
