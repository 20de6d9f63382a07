"""Reductions, scans, sorts, softmax and cross entropy."""

from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any

import torch
from torch import Tensor

from shardwise.torch.kernels.table import check_indices, kernel, kernels

Axes = Sequence[int]

kernels(
    all=lambda x, axis, keepdim: x.all(_axes(x, axis), keepdim),
    any=lambda x, axis, keepdim: x.any(_axes(x, axis), keepdim),
    amax=lambda x, axis, keepdim: _extreme(x, _axes(x, axis), keepdim, largest=True),
    amin=lambda x, axis, keepdim: _extreme(x, _axes(x, axis), keepdim, largest=False),
    argmax=lambda x, axis, flatten, like: x.argmax(None if flatten else axis).reshape(like.shape),
    argmin=lambda x, axis, flatten, like: x.argmin(None if flatten else axis).reshape(like.shape),
    argsort=lambda x, axis, descending: tuple(x.sort(dim=axis, descending=descending, stable=True)),
    cummax=lambda x, axis: tuple(x.cummax(axis)),
    cummin=lambda x, axis: tuple(x.cummin(axis)),
    log_softmax=lambda x, axis: x.log_softmax(axis),
    log_softmax_grad=lambda out, out_grad, axis: out_grad - out.exp() * out_grad.sum(axis, True),
    logsumexp=lambda x, axis, keepdim, reduce_all: x.logsumexp(_axes(x, axis, reduce_all), keepdim),
    max=lambda x, axis, keepdim: _extreme(x, _axes(x, axis), keepdim, largest=True),
    min=lambda x, axis, keepdim: _extreme(x, _axes(x, axis), keepdim, largest=False),
    mean=lambda x, axis, keepdim: x.mean(_axes(x, axis), keepdim),
    nansum=lambda x, axis, keepdim: x.nansum(_axes(x, axis), keepdim),
    softmax=lambda x, axis: x.softmax(axis),
    softmax_grad=lambda out, out_grad, axis: out * (out_grad - (out * out_grad).sum(axis, True)),
    sum=lambda x, axis, keepdim, like: x.sum(_axes(x, axis), keepdim, dtype=like.dtype),
    topk=lambda x, k, axis, largest: tuple(x.topk(k, axis, largest)),
)


def _axes(x: Tensor, axis: Axes, reduce_all: bool = False) -> tuple[int, ...]:
    """No axes means every axis."""
    return tuple(range(x.ndim) if reduce_all or not axis or not x.ndim else axis)


def _extreme(x: Tensor, axes: Axes, keepdim: bool, largest: bool) -> Tensor:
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
        return _extreme(x.abs(), axes, keepdim, largest=porder > 0)
    return torch.linalg.vector_norm(x, porder, axes, keepdim)


@kernel("prod")
def prod(x: Tensor, axis: Axes, keepdim: bool, reduce_all: bool) -> Tensor:
    axes = _axes(x, axis, reduce_all)
    for at in axes:
        x = x.prod(at, keepdim=True)
    return x if keepdim else x.squeeze(axes)


@kernel("cumsum")
def cumsum(x: Tensor, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    x, axis = (x.flatten(), 0) if flatten else (x, axis)
    sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


@kernel("argsort_grad", "topk_grad", "cummax_grad", "cummin_grad")
def picked_grad(x: Tensor, indices: Tensor, out_grad: Tensor, axis: int) -> Tensor:
    return out_grad.new_zeros(x.shape).scatter_add(axis, indices.long(), out_grad)


@kernel("cross_entropy_with_softmax")
def cross_entropy(input: Tensor, label: Tensor, ignore_index: int, axis: int) -> Any:
    """Hard labels on logits, which is all that the front end asks for."""
    logarithms = input.log_softmax(axis)
    label = label if label.ndim == input.ndim else label.unsqueeze(axis)
    counts = label != ignore_index
    check_indices(label * counts, input.shape[axis], "cross entropy")
    return logarithms.exp(), -logarithms.gather(axis, label.long() * counts).where(counts, 0)


@kernel("cross_entropy_with_softmax", variant="sharded_classes")
def cross_entropy_of_some_classes(
    input: Tensor,
    label: Tensor,
    ignore_index: int,
    axis: int,
    start: int,
    whole: Mapping[str, Axes],
    all_reduce: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    check_indices(label * (label != ignore_index), whole["input"][axis], "cross entropy")
    shifted = input - all_reduce(_extreme(input, [axis], True, largest=True))
    logarithms = shifted - all_reduce(shifted.exp().sum(axis, True)).log()
    _, is_label = _labelled(input, label, ignore_index, axis, start)
    return logarithms.exp(), all_reduce(-logarithms.where(is_label, 0).sum(axis, True))


@kernel("cross_entropy_with_softmax_grad")
@kernel("cross_entropy_with_softmax_grad", variant="sharded_classes")
def cross_entropy_grad(
    label: Tensor, softmax: Tensor, loss_grad: Tensor, ignore_index: int, axis: int, start: int = 0
) -> Tensor:
    counts, is_label = _labelled(softmax, label, ignore_index, axis, start)
    return (softmax - is_label.to(softmax.dtype)) * loss_grad.where(counts, 0)


def _labelled(
    scores: Tensor, label: Tensor, ignore_index: int, axis: int, start: int
) -> tuple[Tensor, Tensor]:
    """Which rows count, and which of their scores here are for their labels."""
    label = label if label.ndim == scores.ndim else label.unsqueeze(axis)
    classes = torch.arange(start, start + scores.shape[axis], device=scores.device)
    classes = classes.view(len(classes), *[1] * (scores.ndim - axis % scores.ndim - 1))
    counts = label != ignore_index
    return counts, counts & (label == classes)
