"""ATen's ops on images. Each reads across the spatial axes, so only the others are sharded."""

from collections.abc import Sequence
from math import floor

from shardwise.engine import (
    Carry,
    Contraction,
    Description,
    Dims,
    Out,
    Tensor,
    free,
    linear,
    product,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least, divided, of_length

__all__: list[str] = []


def _per_plane(x: Tensor, sizes: Sequence[int], *carries: Carry) -> Description:
    """The last axes become these sizes. A second output has positions within each plane."""
    x.expect_rank(len(sizes) + 1, len(sizes) + 2)
    at_least("the output's size", -1, *sizes)
    dims = x.factors(whole=range(x.rank - len(sizes), x.rank))
    out = [*dims[: -len(sizes)], *map(whole, sizes)]
    return Description({x: dims}, [Out(out), Out(out, "int64")], carries)


def _per_axis(argument: str, values: Sequence[int], rank: int, least: int) -> list[int]:
    of_length(argument, values, *sorted({1, rank}))
    at_least(argument, least, *values)
    return list(values) * (rank // len(values))


def _positions(
    sizes: Sequence[int],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> list[int]:
    """How many windows fit along each axis."""
    rank, counts = len(sizes), []
    for size, taps, step, pad, gap in zip(
        sizes,
        _per_axis("kernel_size", kernel_size, rank, 1),
        _per_axis("stride", stride or kernel_size, rank, 1),
        _per_axis("padding", padding, rank, 0),
        _per_axis("dilation", dilation, rank, 1),
    ):
        count = (size + 2 * pad - gap * (taps - 1) - 1 + (step - 1) * ceil_mode) // step + 1
        count -= ceil_mode and (count - 1) * step >= size + pad  # none starts in the padding
        if count < 1 and size >= 0:
            raise ShardingError(f"no window of {list(kernel_size)} fits in {list(sizes)}")
        counts.append(count if size >= 0 else -1)
    return counts


def _plane(x: Tensor, rank: int) -> Sequence[int]:
    x.expect_rank(rank + 1, rank + 2)
    return x.shape[-rank:]


@rule("AtenAvgPool2d")
def avg_pool2d(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    *_: object,
) -> Description:
    sizes = _positions(_plane(x, 2), kernel_size, stride, padding, ceil_mode=ceil_mode)
    return _per_plane(x, sizes, linear(x))


@rule("AtenAvgPool3d")
def avg_pool3d(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    *_: object,
) -> Description:
    sizes = _positions(_plane(x, 3), kernel_size, stride, padding, ceil_mode=ceil_mode)
    return _per_plane(x, sizes, linear(x))


@rule("AtenMaxPool2d", outputs="out indices")
def max_pool2d(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Description:
    sizes = _positions(_plane(x, 2), kernel_size, stride, padding, dilation, ceil_mode)
    return _per_plane(x, sizes)


@rule("AtenMaxPool3d", outputs="out indices")
def max_pool3d(
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    ceil_mode: bool,
) -> Description:
    sizes = _positions(_plane(x, 3), kernel_size, stride, padding, dilation, ceil_mode)
    return _per_plane(x, sizes)


@rule("AtenAdaptiveAvgPool")
def adaptive_avg_pool(x: Tensor, output_size: Sequence[int]) -> Description:
    of_length("output_size", output_size, 2, 3)
    return _per_plane(x, output_size, linear(x))


@rule("AtenAdaptiveMaxPool", outputs="out indices")
def adaptive_max_pool(x: Tensor, output_size: Sequence[int]) -> Description:
    return adaptive_avg_pool(x, output_size)._replace(carries=())


@rule("AtenMaxUnpool")
def max_unpool(x: Tensor, indices: Tensor, output_size: Sequence[int], *_: object) -> Description:
    description = adaptive_avg_pool(x, output_size)
    return description._replace(inputs=dict.fromkeys((x, indices), description.inputs[x]))


@rule("AtenUpsample")
def upsample(
    x: Tensor,
    output_size: Sequence[int] | None,
    *_: object,
    scale_factors: Sequence[float] | None = None,
) -> Description:
    x.expect_rank(3, 5)
    if (output_size is None) == (scale_factors is None):
        raise ShardingError("give either output_size or scale_factors")
    of_length("output_size or scale_factors", output_size or scale_factors or (), x.rank - 2)
    scaled = [-1 if n < 0 else floor(n * by) for n, by in zip(x.shape[2:], scale_factors or ())]
    return _per_plane(x, output_size or scaled, linear(x))


@rule("AtenIm2Col")
def im2col(
    x: Tensor,
    kernel_size: Sequence[int],
    dilation: Sequence[int],
    padding: Sequence[int],
    stride: Sequence[int],
) -> Description:
    windows = product(_positions(_plane(x, 2), kernel_size, stride, padding, dilation))
    taps = product(_per_axis("kernel_size", kernel_size, 2, 1))
    *batch, channels, _, _ = dims = x.factors(whole=(x.rank - 2, x.rank - 1))
    out = Out([*batch, (channels, whole(taps)), whole(windows)])
    return Description({x: dims}, [out], [linear(x)])


@rule("AtenCol2Im")
def col2im(
    x: Tensor, output_size: Sequence[int], kernel_size: Sequence[int], *_: object
) -> Description:
    x.expect_rank(2, 3)
    taps = product(_per_axis("kernel_size", kernel_size, 2, 1))
    batch = x.factors()[:-2]
    channels = free(divided(x.shape[-2], taps, f"axis {x.rank - 2} of {x.name}", "the window"))
    dims: Dims = [*batch, (channels, whole(taps)), whole(x.shape[-1])]
    out = [*batch, channels, *map(whole, _per_axis("output_size", output_size, 2, 1))]
    return Description({x: dims}, [Out(out)], [linear(x)])


@rule("AtenConvTranspose3d")
def conv_transpose3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Description:
    weight.expect_rank(5, 5)
    at_least("groups", 1, groups)
    sizes = [
        -1 if min(size, taps) < 0 else (size - 1) * step - 2 * pad + gap * (taps - 1) + extra + 1
        for size, taps, step, pad, extra, gap in zip(
            _plane(x, 3),
            weight.shape[2:],
            _per_axis("stride", stride, 3, 1),
            _per_axis("padding", padding, 3, 0),
            _per_axis("output_padding", output_padding, 3, 0),
            _per_axis("dilation", dilation, 3, 1),
        )
    ]
    at_least("the output's size", -1, *sizes)
    dims = x.factors(whole=range(x.rank - 4, x.rank))
    filters = weight.factors(whole=range(5) if groups > 1 else (0, 2, 3, 4))[1:]
    channels = (whole(groups), filters[0]) if groups > 1 else filters[0]
    return Description(
        {x: dims, weight: [dims[-4], *filters], bias: [channels]},
        [Out([*dims[:-4], channels, *map(whole, sizes)])],
        [] if bias else [linear(x), linear(weight)],
        contractions=[Contraction([*dims, *filters], [x], [weight])],
    )
