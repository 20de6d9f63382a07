"""Convolutions and pooling."""

from collections.abc import Sequence
from math import prod

from shardwise.frontend.aten.elementwise import Expansion
from shardwise.frontend.aten.movement import pad
from shardwise.frontend.builder import Builder, Tensor, Unmappable

Sizes = Sequence[int]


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
    extra = _per_axis(output_padding, rank, 0)
    if transposed and rank > 2:
        out = b.aten_conv_transpose3d(x, weight, None, *geometry[2:], extra, groups, dilations)
    elif transposed:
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
