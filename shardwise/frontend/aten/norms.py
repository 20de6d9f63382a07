"""Normalisation layers."""

from collections.abc import Sequence
from math import prod
from typing import Any

from shardwise import dtypes
from shardwise.frontend.aten.reductions import moments
from shardwise.frontend.builder import Builder, Tensor

_FLOAT32_EPSILON, _FLOAT64_EPSILON = 2.0**-23, 2.0**-52
_RUNNING = ("running_mean", "running_var")


def _widened(b: Builder, affine: Tensor) -> Tensor:
    """CUDA's autocast runs a norm in float32, whatever its weights are."""
    return b.cast(affine, dtypes.promote(affine.dtype, b.dtype))


def layer_norm(
    b: Builder,
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    scale, shift = (p and b.reshape(_widened(b, p), [prod(p.shape)]) for p in (weight, bias))
    return b.native_layer_norm(b.cast(x), scale, shift, eps, x.ndim - len(normalized_shape))


def native_layer_norm(
    b: Builder, x: Tensor, normalized_shape: Sequence[int], **options: Any
) -> list[Tensor]:
    axes = range(x.ndim - len(normalized_shape), x.ndim)
    out = layer_norm(b, x, normalized_shape, **options)
    return [out, *_statistics(b, x, axes, options["eps"])]


def _statistics(b: Builder, x: Tensor, axes: Sequence[int], eps: float) -> list[Tensor]:
    """The mean and the inverse deviation that ATen's kernels keep for their gradients."""
    variance, mean = moments(b, b.detach(x), axes)
    return [mean, b.rsqrt(b.affine(variance, 1, eps))]


def rms_norm(
    b: Builder,
    x: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    if eps is None:
        eps = _FLOAT64_EPSILON if x.dtype == "float64" else _FLOAT32_EPSILON
    if weight and weight.ndim == 1 and weight.dtype == x.dtype:
        return b.fused_rms_norm(x, weight, eps)
    x = x if x.dtype == "float64" else b.cast(x, "float32")
    mean_square = b.mean(b.square(x), range(x.ndim - len(normalized_shape), x.ndim), True)
    out = b.cast(b.multiply(x, b.rsqrt(b.affine(mean_square, 1, eps))))
    return b.multiply(out, b.cast(weight)) if weight else out


def group_norm(
    b: Builder,
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    scale, shift = (p and _widened(b, p) for p in (weight, bias))
    return b.group_norm(b.cast(x), scale, shift, eps, num_groups)


def native_group_norm(
    b: Builder,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    group: int,
    eps: float,
    **_: int,
) -> list[Tensor]:
    groups = b.reshape(x, (x.shape[0], group, prod(x.shape[1:]) // group))
    kept = [b.reshape(each, groups.shape[:2]) for each in _statistics(b, groups, [2], eps)]
    return [group_norm(b, x, group, weight, bias, eps), *kept]


def native_batch_norm(b: Builder, x: Tensor, training: bool = True, **options: Any) -> list[Tensor]:
    out = batch_norm(b, x, training=training, **options)
    if not training:
        b.updates |= {name: options[name] for name in _RUNNING if options.get(name)}
        return [out, *[b.full([0], 0, x.dtype)] * 2]
    kept = _statistics(b, x, [0, *range(2, x.ndim)], options["eps"])
    return [out, *(b.reshape(each, x.shape[1:2]) for each in kept), b.full([0], 0, "uint8")]


def functional_batch_norm(b: Builder, x: Tensor, **options: Any) -> list[Tensor]:
    """It returns the new running statistics, and changes nothing."""
    return [*native_batch_norm(b, x, **options)[:3], *map(b.updates.pop, _RUNNING)]


def batch_norm(
    b: Builder,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor:
    channels, kept = x.shape[1], 1 - momentum
    mean = running_mean or b.full([channels], 0, x.dtype)
    variance = running_var or b.full([channels], 1, x.dtype)
    options = {"momentum": kept, "epsilon": eps, "use_global_stats": not training}
    out, new_mean, new_variance, *_ = b.outputs(
        "native_batch_norm", x, mean, variance, weight, bias, not training, **options
    )
    if training and running_mean and running_var:
        # Our op averages in the batch's biased variance, and PyTorch the unbiased one.
        count = prod(x.shape) // channels
        unbias = count / max(count - 1, 1)
        from_batch = b.cast(b.affine(b.detach(new_variance), unbias), variance.dtype)
        b.updates["running_var"] = b.add(from_batch, b.affine(variance, kept * (1 - unbias)))
        b.updates["running_mean"] = b.cast(b.detach(new_mean), mean.dtype)
    return out


def instance_norm(
    b: Builder,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if not use_input_stats:
        return batch_norm(b, x, weight, bias, running_mean, running_var, eps=eps)
    if running_mean and running_var:
        variance, mean = moments(b, b.detach(x), range(2, x.ndim), correction=1)
        for name, old, new in (
            ("running_mean", running_mean, mean),
            ("running_var", running_var, variance),
        ):
            average = b.cast(b.mean(b.reshape(new, x.shape[:2]), [0]), old.dtype)
            b.updates[name] = b.add(b.affine(old, 1 - momentum), b.affine(average, momentum))
    return b.instance_norm(x, weight, bias, eps)
