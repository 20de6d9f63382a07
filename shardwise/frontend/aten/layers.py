"""Convolutions, pooling and normalisation."""

from collections.abc import Sequence
from math import prod

from shardwise import dtypes
from shardwise.frontend.aten.pointwise import Expansion
from shardwise.frontend.aten.shapes import pad
from shardwise.frontend.builder import Builder, Tensor, Unmappable

Sizes = Sequence[int]

_FLOAT32_EPSILON, _FLOAT64_EPSILON = 2.0**-23, 2.0**-52


def _per_axis(sizes: Sizes, rank: int, neutral: int) -> list[int]:
    """One value per spatial axis. A 1-D op is run as a 2-D one of height 1."""
    return [neutral] * (rank == 1) + list(sizes) * (rank // len(sizes))


def _as_images(b: Builder, x: Tensor, rank: int) -> Tensor:
    """With a batch axis, and with two spatial axes at least."""
    leading = (1,) * (rank + 2 - x.ndim) + x.shape[:-rank]
    return b.reshape(x, leading + (1,) * (rank == 1) + x.shape[-rank:])


def _per_channel(b: Builder, x: Tensor, rank: int) -> Tensor:
    return b.reshape(b.cast(x), x.shape + (1,) * rank)


def convolution(
    b: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = (1,),
    padding: Sizes | str = (0,),
    dilation: Sizes = (1,),
    transposed: bool = False,
    output_padding: Sizes = (0,),
    groups: int = 1,
) -> Tensor:
    rank = weight.ndim - 2
    x, weight = _as_images(b, b.cast(x), rank), _as_images(b, b.cast(weight), rank)
    dilations = _per_axis(dilation, rank, 1)
    if padding == "same":
        totals = [step * (size - 1) for step, size in zip(dilations, weight.shape[2:])]
        x = pad(b, x, [amount for total in reversed(totals) for amount in (0, total % 2)])
        paddings = [total // 2 for total in totals]
    else:
        paddings = _per_axis((0,) if isinstance(padding, str) else padding, rank, 0)
    geometry = x, weight, _per_axis(stride, rank, 1), paddings
    if transposed and rank > 2:
        raise Unmappable("we have no transposed convolution in three dimensions")
    if transposed:
        extra = _per_axis(output_padding, rank, 0)
        out = b.conv2d_transpose(*geometry, extra, groups=groups, dilations=dilations)
    else:
        op = "conv3d" if rank == 3 else "conv2d"
        [out] = b.outputs(op, *geometry, groups=groups, dilations=dilations)
    out = b.reshape(out, b.shape)
    return b.add(out, _per_channel(b, bias, rank)) if bias else out


def transposed_convolution(b: Builder, x: Tensor, **options: object) -> Tensor:
    return convolution(b, x, transposed=True, **options)  # type: ignore[arg-type]


def pool(kind: str, rank: int) -> Expansion:
    def expand(
        b: Builder,
        x: Tensor,
        kernel_size: Sizes,
        stride: Sizes = (),
        padding: Sizes = (0,),
        dilation: Sizes = (1,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        if set(dilation) != {1} or divisor_override:
            raise Unmappable("pool2d has no dilation and no divisor")
        x, paddings = _as_images(b, x, rank), _per_axis(padding, rank, 0)
        if kind == "avg" and count_include_pad and ceil_mode and any(paddings):
            raise Unmappable("pool2d counts the cells past the padding differently")
        window, strides = _per_axis(kernel_size, rank, 1), _per_axis(stride or kernel_size, rank, 1)
        exclusive = not (count_include_pad and any(paddings))
        out = b.pool2d(x, window, strides, paddings, ceil_mode, exclusive, pooling_type=kind)
        if prod(out.shape) != prod(b.shape):
            raise Unmappable("pool2d has a last window that PyTorch drops")
        return b.reshape(out, b.shape)

    return expand


def adaptive_pool(kind: str, rank: int) -> Expansion:
    def expand(b: Builder, x: Tensor, output_size: Sizes) -> Tensor:
        size = _per_axis(b.shape[-rank:], rank, 1)
        out = b.pool2d(_as_images(b, x, rank), size, pooling_type=kind, adaptive=True)
        return b.reshape(out, b.shape)

    return expand


def _widened(b: Builder, affine: Tensor) -> Tensor:
    """CUDA's autocast runs a norm in float32, whatever its weights are."""
    return b.cast(affine, dtypes.promote(affine.dtype, b.dtype))


def layer_norm(
    b: Builder,
    x: Tensor,
    normalized_shape: Sizes,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    scale, shift = (p and b.reshape(_widened(b, p), [prod(p.shape)]) for p in (weight, bias))
    return b.native_layer_norm(b.cast(x), scale, shift, eps, x.ndim - len(normalized_shape))


def rms_norm(
    b: Builder,
    x: Tensor,
    normalized_shape: Sizes,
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
        pixels = range(2, x.ndim)
        mean = b.mean(b.detach(x), pixels, True)
        squares = b.sum(b.square(b.subtract(b.detach(x), mean)), pixels)
        variance = b.div_scale(squares, prod(x.shape[2:]) - 1)
        for name, old, new in (
            ("running_mean", running_mean, mean),
            ("running_var", running_var, variance),
        ):
            average = b.cast(b.mean(b.reshape(new, x.shape[:2]), [0]), old.dtype)
            b.updates[name] = b.add(b.affine(old, 1 - momentum), b.affine(average, momentum))
    return b.instance_norm(x, weight, bias, eps)
