"""Reductions, vector norms, and the positions of extremes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from shardwise.sim.arrays import numpy_type
from shardwise.sim.reference import (
    Array,
    Sample,
    Values,
    integers,
    reference,
    sample,
    tensor,
    variant,
)

_Axes = tuple[int, ...]

_TIED = integers(-2, 3, "float32")
_ONE_ZERO = Values(lambda rng, shape, call: rng.permutation(math.prod(shape)).reshape(shape) / 4)
_SOME_NAN = Values(
    lambda rng, shape, call: np.where(rng.random(shape) < 0.3, np.nan, rng.uniform(-2, 2, shape))
)


def _samples(keep: str = "keepdim") -> list[Sample]:
    return [
        sample((4, 6), axis=[1]),
        sample((3, 1, 5), axis=[0, -2], **{keep: True}),
        sample((4, 3), axis=[]),
        sample((), axis=[]),
    ]


def _axes(x: Array, axis: Sequence[int], reduce_all: bool = False) -> _Axes:
    """No axis means all of them, and a scalar has none even when it is given 0 or -1."""
    return tuple(range(x.ndim) if reduce_all or not axis or not x.ndim else axis)


def _kept(reduced: Array, x: Array, axes: _Axes) -> Array:
    """A reduction of x, or its gradient, shaped to broadcast against x."""
    return reduced if reduced.ndim == x.ndim else np.expand_dims(reduced, axes)


def _count(x: Array, axes: _Axes) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _bounds(x: Array) -> tuple[float, float]:
    """The identities of max and min, which an empty shard gives."""
    return (
        (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    )


def _gradient(*ops: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare backward ops by `slope(x, out, axes)`, the derivative by each element of x."""

    def declare(slope: Callable[..., Any]) -> Callable[..., Any]:
        @reference(*ops)
        def backward(
            x: Array,
            out_grad: Array,
            out: Array | None = None,
            axis: Sequence[int] = (),
            reduce_all: bool = False,
        ) -> Array:
            axes = _axes(x, axis, reduce_all)
            by_x = slope(x, None if out is None else _kept(out, x, axes), axes)
            return np.broadcast_to(_kept(out_grad, x, axes) * by_x, x.shape)

        return slope

    return declare


@reference(
    "sum",
    samples=[
        *_samples(),
        sample((0, 4), [0]),
        sample((4, 3), [0], "int64").forward_only(),
        sample(tensor((4, 3), "bool"), [0]).forward_only(),
        sample(tensor((4,), "int32"), [0], "bool").forward_only(),
    ],
)
def total(x: Array, axis: Sequence[int], dtype: str | None, keepdim: bool) -> Any:
    return np.sum(x, _axes(x, axis), numpy_type(dtype) if dtype else None, keepdims=keepdim)


@_gradient("sum_grad")
def _sum_slope(x: Array, out: None, axes: _Axes) -> float:
    return 1


@reference("nansum", samples=_samples(), values={"x": _SOME_NAN})
def nansum(x: Array, axis: Sequence[int], dtype: str | None, keepdim: bool) -> Any:
    return total(np.where(np.isnan(x), 0, x), axis, dtype, keepdim)


@_gradient("nansum_grad")
def _nansum_slope(x: Array, out: None, axes: _Axes) -> Any:
    return ~np.isnan(x)


@reference("mean", samples=_samples())
def mean(x: Array, axis: Sequence[int], keepdim: bool) -> Any:
    axes = _axes(x, axis)
    return np.sum(x, axes, keepdims=keepdim) / _count(x, axes)


@reference("mean_all", samples=[sample((4, 6)), sample((3, 1, 5)), sample(())])
def mean_all(x: Array) -> Any:
    return mean(x, (), keepdim=False)


@_gradient("mean_grad", "mean_all_grad")
def _mean_slope(x: Array, out: None, axes: _Axes) -> float:
    return 1 / max(_count(x, axes), 1)


@variant("global_count", "mean_grad", "mean_all_grad")
def mean_grad_of_shard(
    x: Array, out_grad: Array, count: int, axis: Sequence[int] = (), reduce_all: bool = False
) -> Array:
    return np.broadcast_to(_kept(out_grad, x, _axes(x, axis, reduce_all)) / count, x.shape)


_EXTREMES = [*_samples(), sample(tensor((6, 2), values=_TIED), axis=[0])]


@reference("max", "amax", samples=_EXTREMES)
def largest(x: Array, axis: Sequence[int], keepdim: bool) -> Any:
    return np.max(x, _axes(x, axis), keepdims=keepdim, initial=_bounds(x)[0])


@reference("min", "amin", samples=_EXTREMES)
def smallest(x: Array, axis: Sequence[int], keepdim: bool) -> Any:
    return np.min(x, _axes(x, axis), keepdims=keepdim, initial=_bounds(x)[1])


@_gradient("max_grad", "amax_grad", "min_grad", "amin_grad")
def _extreme_slope(x: Array, out: Array, axes: _Axes) -> Any:
    """Ties share the gradient."""
    return (x == out) / np.maximum(np.sum(x == out, axes, keepdims=True), 1)


def _reduced_count(call: Any) -> int:
    return max(_count(call.x, _axes(call.x, call.axis, getattr(call, "reduce_all", False))), 1)


def _near_one(rng: np.random.Generator, shape: Sequence[int], call: Any) -> Any:
    """A long product of ordinary numbers underflows to 0, which any answer would match."""
    sign = rng.choice((-1.0, 1.0), shape)
    return sign * np.exp(rng.uniform(-1, 1, shape) / math.sqrt(_reduced_count(call)))


def _rarely(value: bool) -> Values:
    """So rare that the shards of a long axis disagree about whether there is one."""

    def make(rng: np.random.Generator, shape: Sequence[int], call: Any) -> Any:
        return (rng.random(shape) < min(0.15, 1 / _reduced_count(call))) == value

    return Values(make, "bool")


@reference(
    "prod",
    samples=[*_samples(), sample(tensor((2, 3), values=_ONE_ZERO), [0], reduce_all=True)],
    values={"x": Values(_near_one)},
)
def prod(x: Array, axis: Sequence[int], keepdim: bool, reduce_all: bool) -> Any:
    return np.prod(x, _axes(x, axis, reduce_all), keepdims=keepdim)


@_gradient("prod_grad")
def _prod_slope(x: Array, out: Array, axes: _Axes) -> Any:
    """The product of the other elements. At a zero, `out` no longer tells it."""
    zero = x == 0
    nonzero = np.where(zero, 1, x)
    alone = np.sum(zero, axes, keepdims=True) == 1
    return np.where(zero, alone * np.prod(nonzero, axes, keepdims=True), out / nonzero)


@reference("all", samples=_samples(), values={"x": _rarely(False)})
def every(x: Array, axis: Sequence[int], keepdim: bool) -> Any:
    return np.all(x, _axes(x, axis), keepdims=keepdim)


@reference("any", samples=_samples(), values={"x": _rarely(True)})
def some(x: Array, axis: Sequence[int], keepdim: bool) -> Any:
    return np.any(x, _axes(x, axis), keepdims=keepdim)


@reference("logsumexp", samples=[*_samples(), sample((2, 3), [0], reduce_all=True)])
def logsumexp(x: Array, axis: Sequence[int], keepdim: bool, reduce_all: bool) -> Any:
    axes = _axes(x, axis, reduce_all)
    top = np.max(x, axes, keepdims=True, initial=_bounds(x)[0])
    shift = np.where(np.isfinite(top), top, 0)
    out = shift + np.log(np.sum(np.exp(x - shift), axes, keepdims=True))
    return out if keepdim else np.squeeze(out, axes)


@_gradient("logsumexp_grad")
def _logsumexp_slope(x: Array, out: Array, axes: _Axes) -> Any:
    return np.exp(x - out)


def _norm(x: Array, order: float, axes: _Axes, keepdim: bool) -> Any:
    """Scaled by the element that dominates, so that no power overflows."""
    extreme = (largest if order > 0 else smallest)(abs(x), axes, True)
    scale = np.where(np.isfinite(extreme) & (extreme > 0), extreme, 1)
    out = scale * np.sum((abs(x) / scale) ** order, axes, keepdims=True) ** (1 / order)
    return out if keepdim else np.squeeze(out, axes)


@reference("frobenius_norm", samples=[*_samples("keep_dim"), sample((2, 3), [0], reduce_all=True)])
def frobenius_norm(x: Array, axis: Sequence[int], keep_dim: bool, reduce_all: bool) -> Any:
    return _norm(x, 2, _axes(x, axis, reduce_all), keep_dim)


@_gradient("frobenius_norm_grad")
def _frobenius_slope(x: Array, out: Array, axes: _Axes) -> Any:
    return x / out


@reference("squared_l2_norm", samples=[sample((4, 6)), sample((3, 1, 5)), sample(())])
def squared_l2_norm(x: Array) -> Array:
    return np.reshape(np.sum(x**2), (1,))


@reference("squared_l2_norm_grad")
def squared_l2_norm_grad(x: Array, out_grad: Array) -> Any:
    return 2 * x * out_grad.reshape(())


@reference(
    "p_norm",
    samples=[
        sample((4, 6)),
        sample((3, 1, 5), 1.0, 0, keepdim=True),
        sample((4, 3), 3.0, asvector=True),
        sample((3, 4), math.inf, 0),
        sample((3, 4), -math.inf, keepdim=True, asvector=True),
        sample(tensor((4, 3), values=_TIED), 0.0, 0),
    ],
)
def p_norm(x: Array, porder: float, axis: int, keepdim: bool, asvector: bool) -> Any:
    axes = _axes(x, [axis], asvector)
    if porder == 0:
        return np.sum(x != 0, axes, x.dtype, keepdims=keepdim)
    if math.isinf(porder):
        return (largest if porder > 0 else smallest)(abs(x), axes, keepdim)
    return _norm(x, porder, axes, keepdim)


@reference("p_norm_grad")
def p_norm_grad(
    x: Array, out: Array, out_grad: Array, porder: float, axis: int, asvector: bool
) -> Any:
    axes = _axes(x, [axis], asvector)
    norm, signed = _kept(out, x, axes), _kept(out_grad, x, axes) * np.sign(x)
    if porder == 0:
        return np.zeros_like(x)
    if math.isinf(porder):
        return signed * (abs(x) == norm)
    return np.where((x != 0) & (norm != 0), signed * (abs(x) / norm) ** (porder - 1), 0)


_POSITIONS = [
    sample((4, 6), 1),
    sample(tensor((3, 1, 5), values=integers(-1, 2, "float32")), -3, keepdims=True),
    sample((4, 3), flatten=True),
    sample((2, 3), keepdims=True, flatten=True),
    sample((), 0),
]


def _position(find: Callable[..., Any], x: Array, axis: int | None, keepdims: bool) -> Any:
    return find(x, axis if x.ndim else None, keepdims=keepdims)


@reference("argmax", samples=_POSITIONS)
def argmax(x: Array, axis: int, keepdims: bool, flatten: bool) -> Any:
    return _position(np.argmax, x, None if flatten else axis, keepdims)


@reference("argmin", samples=_POSITIONS)
def argmin(x: Array, axis: int, keepdims: bool, flatten: bool) -> Any:
    return _position(np.argmin, x, None if flatten else axis, keepdims)
