"""Batch normalisation. As in Paddle, `saved_variance` is one over the standard deviation."""

import math
from collections.abc import Generator
from typing import Any, TypeVar

import numpy as np

from shardwise.sim.reference import Array, NoValues, reference, sample, uniform, variant
from shardwise.sim.references._windows import channel_axis
from shardwise.sim.references.norms.layer_norm import (
    Gradients,
    affine,
    affine_grad,
    inverse_deviation,
)

Result = TypeVar("Result")
Steps = Generator[tuple[str, Array], Array, Result]
Outputs = tuple[Array, Array, Array, Array, Array, NoValues]


def _per_channel(*terms: Array) -> Array:
    """The sum of each term over all but its last axis."""
    return np.array([term.sum(tuple(range(term.ndim - 1))) for term in terms])


def _is_frozen(
    is_test: bool, use_global_stats: bool, trainable_statistics: bool, **_: object
) -> bool:
    """Whether the running statistics are used, rather than the batch's."""
    return use_global_stats or (is_test and not trainable_statistics)


@variant("synchronized", "native_batch_norm")
def synchronized_batch_norm(
    x: Array,
    mean: Array,
    variance: Array,
    scale: Array | None,
    bias: Array | None,
    momentum: float,
    epsilon: float,
    data_format: str,
    count: int,
    **mode: Any,
) -> Steps[Outputs]:
    x = np.moveaxis(x, channel_axis(data_format), -1)
    centre, spread = mean, variance
    if not _is_frozen(**mode):
        centre, square = (yield "sum", _per_channel(x, x**2)) / max(count, 1)
        spread = np.maximum(square - centre**2, 0)
        mean = momentum * mean + (1 - momentum) * centre
        variance = momentum * variance + (1 - momentum) * spread
    inverse = inverse_deviation(spread, epsilon)
    out = np.moveaxis(affine((x - centre) * inverse, scale, bias), -1, channel_axis(data_format))
    return out, mean, variance, centre, inverse, NoValues()


@variant("synchronized", "native_batch_norm_grad")
def synchronized_batch_norm_grad(
    x: Array,
    scale: Array | None,
    bias: Array | None,
    saved_mean: Array,
    saved_variance: Array,
    out_grad: Array,
    data_format: str,
    count: int,
    **mode: Any,
) -> Steps[Gradients]:
    x, out_grad = (np.moveaxis(t, channel_axis(data_format), -1) for t in (x, out_grad))
    standard, grad = (x - saved_mean) * saved_variance, out_grad
    if not _is_frozen(**mode):
        shift, stretch = (yield "sum", _per_channel(grad, grad * standard)) / max(count, 1)
        grad = grad - shift - standard * stretch
    x_grad = np.moveaxis(affine(grad * saved_variance, scale), -1, channel_axis(data_format))
    return x_grad, *affine_grad(standard, scale, bias, out_grad)


def _alone(steps: Steps[Result]) -> Result:
    """Run a synchronized form on one device, where an all-reduce changes nothing."""
    try:
        _, sums = next(steps)
        while True:
            _, sums = steps.send(sums)
    except StopIteration as stop:
        result: Result = stop.value
        return result


def _count(x: Array, data_format: str, **_: object) -> int:
    return math.prod(np.moveaxis(x, channel_axis(data_format), -1).shape[:-1])


_SAMPLES = [
    sample((4, 6, 2, 2), (6,), (6,), (6,), (6,)),
    sample((3, 5, 2, 3), (3,), (3,), (3,), (3,), momentum=0.7, epsilon=0.1, data_format="NHWC"),
    sample((5, 4), (4,), (4,), (4,), (4,), is_test=True),
    sample((1, 4, 6), (4,), (4,), (4,), (4,), is_test=True, trainable_statistics=True),
]
_WITHOUT_AFFINE = [
    sample((4, 3, 2), (3,), (3,), None, None),
    sample((2, 4, 3), (4,), (4,), (4,), None, use_global_stats=True),
]
_VALUES = {"variance": uniform(0.5, 2)}


@reference("sync_batch_norm_", samples=_SAMPLES, values=_VALUES)
@reference("batch_norm", "native_batch_norm", samples=_SAMPLES + _WITHOUT_AFFINE, values=_VALUES)
def batch_norm(**arguments: Any) -> Outputs:
    return _alone(synchronized_batch_norm(count=_count(**arguments), **arguments))


@reference("batch_norm_grad", "native_batch_norm_grad", "sync_batch_norm_grad")
def batch_norm_grad(**arguments: Any) -> Gradients:
    return _alone(synchronized_batch_norm_grad(count=_count(**arguments), **arguments))
