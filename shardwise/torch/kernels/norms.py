"""Normalisation, with channels first as PyTorch has them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import kernel, only

AllReduce = Callable[[Tensor], Tensor]

only("group_norm", "native_batch_norm", data_format=("NCHW", "NCDHW"))


@kernel("native_layer_norm")
def layer_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, begin_norm_axis: int
) -> Any:
    shape = x.shape[begin_norm_axis:]
    scale, bias = (None if affine is None else affine.reshape(shape) for affine in (scale, bias))
    return functional.layer_norm(x, shape, scale, bias, epsilon), None, None


@kernel("fused_rms_norm")
def rms_norm(x: Tensor, scale: Tensor, epsilon: float) -> Any:
    return functional.rms_norm(x, x.shape[-1:], scale, epsilon), None


@kernel("group_norm", "instance_norm")
def group_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float, groups: int | None = None
) -> Any:
    """An instance norm has a group per channel."""
    return torch.group_norm(x, groups or x.shape[1], scale, bias, epsilon), None, None


def _channels_last(x: Tensor) -> Tensor:
    """In a type that is wide enough for statistics."""
    return x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))


def _per_channel(*terms: Tensor) -> Tensor:
    return torch.stack([term.flatten(0, -2).sum(0) for term in terms])


@kernel("native_batch_norm")
@kernel("native_batch_norm", variant="synchronized")
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    epsilon: float,
    is_test: bool,
    use_global_stats: bool,
    trainable_statistics: bool,
    all_reduce: AllReduce,
    count: int | None = None,  # of the elements per channel on all ranks, if they share them
) -> Any:
    rows, centre, spread = _channels_last(x), mean, variance
    if not (use_global_stats or (is_test and not trainable_statistics)):
        if count is None:
            spread, centre = torch.var_mean(rows.flatten(0, -2), 0, correction=0)
        else:
            # About the running mean, which all ranks know, so that less cancels.
            offsets = rows - mean
            shift, square = all_reduce(_per_channel(offsets, offsets.square()) / count)
            centre, spread = mean + shift, (square - shift.square()).clamp(min=0)
        mean = momentum * mean + (1 - momentum) * centre
        variance = momentum * variance + (1 - momentum) * spread
    inverse = (spread + epsilon).rsqrt()
    out = (rows - centre) * (inverse if scale is None else inverse * scale)
    out = out if bias is None else out + bias
    return out.movedim(-1, 1), mean, variance, centre, inverse, None


@kernel("native_batch_norm_grad")
@kernel("native_batch_norm_grad", variant="synchronized")
def batch_norm_grad(
    x: Tensor,
    scale: Tensor | None,
    saved_mean: Tensor,
    saved_variance: Tensor,  # one over the standard deviation
    out_grad: Tensor,
    is_test: bool,
    use_global_stats: bool,
    trainable_statistics: bool,
    all_reduce: AllReduce,
    count: int | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    standard, grad = (_channels_last(x) - saved_mean) * saved_variance, _channels_last(out_grad)
    sums = _per_channel(grad, grad * standard)
    if not (use_global_stats or (is_test and not trainable_statistics)):
        shift, stretch = all_reduce(sums / count) if count else sums / standard[..., 0].numel()
        grad = grad - shift - standard * stretch
    x_grad = grad * (saved_variance if scale is None else saved_variance * scale)
    return x_grad.movedim(-1, 1), sums[1], sums[0]
