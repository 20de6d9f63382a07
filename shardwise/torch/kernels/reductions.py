"""Ops that reduce some axes away."""

from collections.abc import Sequence
from math import inf

import torch
from torch import Tensor

from shardwise.torch.kernels.table import kernel, kernels

Axes = Sequence[int]


kernels(
    all=lambda x, axis, keepdim: x.all(_axes(x, axis), keepdim),
    any=lambda x, axis, keepdim: x.any(_axes(x, axis), keepdim),
    amax=lambda x, axis, keepdim: extreme(x, _axes(x, axis), keepdim, largest=True),
    amin=lambda x, axis, keepdim: extreme(x, _axes(x, axis), keepdim, largest=False),
    argmax=lambda x, axis, flatten, like: x.argmax(None if flatten else axis).reshape(like.shape),
    argmin=lambda x, axis, flatten, like: x.argmin(None if flatten else axis).reshape(like.shape),
    logsumexp=lambda x, axis, keepdim, reduce_all: x.logsumexp(_axes(x, axis, reduce_all), keepdim),
    max=lambda x, axis, keepdim: extreme(x, _axes(x, axis), keepdim, largest=True),
    min=lambda x, axis, keepdim: extreme(x, _axes(x, axis), keepdim, largest=False),
    mean=lambda x, axis, keepdim: x.mean(_axes(x, axis), keepdim),
    nansum=lambda x, axis, keepdim: x.nansum(_axes(x, axis), keepdim),
    sum=lambda x, axis, keepdim, like: x.sum(_axes(x, axis), keepdim, dtype=like.dtype),
)


def _axes(x: Tensor, axis: Axes, reduce_all: bool = False) -> tuple[int, ...]:
    """No axes means every axis."""
    return tuple(range(x.ndim) if reduce_all or not axis or not x.ndim else axis)


def extreme(x: Tensor, axes: Axes, keepdim: bool, largest: bool) -> Tensor:
    if x.numel():
        return x.amax(axes, keepdim) if largest else x.amin(axes, keepdim)
    low, high = -inf, inf  # an empty shard must not win
    if x.dtype is torch.bool:
        low, high = False, True
    elif not x.is_floating_point():
        low, high = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    return x.new_full(x.sum(axes, keepdim).shape, low if largest else high)


def _spread(reduced: Tensor, x: Tensor, axes: Axes) -> Tensor:
    """A reduction of x, repeated along the axes that it lost."""
    lost = [axis % x.ndim for axis in axes]
    return reduced.reshape([1 if at in lost else n for at, n in enumerate(x.shape)]).expand(x.shape)


@kernel("sum_grad")
@kernel("mean_grad", variant="global_count")
def sum_grad(x: Tensor, out_grad: Tensor, axis: Axes, reduce_all: bool, count: int = 1) -> Tensor:
    return _spread(out_grad / count, x, _axes(x, axis, reduce_all))


@kernel("mean_grad")
def mean_grad(x: Tensor, out_grad: Tensor, axis: Axes, reduce_all: bool) -> Tensor:
    return sum_grad(x, out_grad, axis, reduce_all, count=x.numel() // out_grad.numel())


# These two read `out`, since a shard of x alone would give another.


@kernel("logsumexp_grad")
def logsumexp_grad(
    x: Tensor, out: Tensor, out_grad: Tensor, axis: Axes, reduce_all: bool
) -> Tensor:
    axes = _axes(x, axis, reduce_all)
    return _spread(out_grad, x, axes) * (x - _spread(out, x, axes)).exp()


@kernel("p_norm_grad")
def p_norm_grad(
    x: Tensor, out: Tensor, out_grad: Tensor, porder: float, axis: int, asvector: bool
) -> Tensor:
    norm, grad = (_spread(t, x, _axes(x, [axis], asvector)) for t in (out, out_grad))
    if porder in (0, inf, -inf):
        return grad * x.sign() * (x.abs() == norm) * (porder != 0)
    return (grad * x.sign() * (x.abs() / norm) ** (porder - 1)).where((x != 0) & (norm != 0), 0)


@kernel("p_norm")
def p_norm(x: Tensor, porder: float, axis: int, keepdim: bool, asvector: bool) -> Tensor:
    axes = _axes(x, [axis], asvector)
    if porder in (inf, -inf):
        return extreme(x.abs(), axes, keepdim, largest=porder > 0)
    return torch.linalg.vector_norm(x, porder, axes, keepdim)


@kernel("prod")
def prod(x: Tensor, axis: Axes, keepdim: bool, reduce_all: bool) -> Tensor:
    axes = _axes(x, axis, reduce_all)
    for at in axes:
        x = x.prod(at, keepdim=True)
    return x if keepdim else x.squeeze(axes)
