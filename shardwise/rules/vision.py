"""Convolutions and pooling."""

from collections.abc import Sequence

from shardwise.engine import (
    Contraction,
    Description,
    Dim,
    Out,
    Tensor,
    commutes,
    free,
    linear,
    reduced,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least, channel_axis, divided, of_length, one_of
from shardwise.rules.windows import Window, image, spatial_sizes, windows


def _convolution(
    x: Tensor,
    weight: Tensor,
    groups: int,
    axis: int,
    sliding: Sequence[Window],
    out_sizes: Sequence[int],
    transposed: bool = False,
) -> Description:
    at_least("groups", 1, groups)
    leading = divided(weight.shape[0], groups, f"axis 0 of {weight.name}", "groups")
    in_size, out_size = (leading, weight.shape[1]) if transposed else (weight.shape[1], leading)
    batch, group = free(x.shape[0], "n"), free(groups, "g", even=True)
    c_in, c_out = reduced(in_size, "sum", "c"), free(out_size, "m")
    all_in: Dim = c_in if groups == 1 else (group, c_in)
    all_out: Dim = c_out if groups == 1 else (group, c_out)
    before, after = zip(*[window.factors(size) for window, size in zip(sliding, out_sizes)])
    taps = weight.whole_factors()[2:]
    loops = [batch, all_out, c_in, *(before if transposed else after), *taps]
    return Description(
        {
            x: image(batch, all_in, before, axis),
            weight: [all_in, c_out, *taps] if transposed else [all_out, c_in, *taps],
        },
        [Out(image(batch, all_out, after, axis))],
        [linear(x), linear(weight)],
        local=lambda shard: {"groups": shard.size(group)},
        contractions=[Contraction(loops, [x], [weight])],
    )


def _spatial(x: Tensor, weight: Tensor, rank: int, data_format: str) -> tuple[int, Sequence[int]]:
    x.expect_rank(rank + 2, rank + 2)
    weight.expect_rank(rank + 2, rank + 2)
    axis = channel_axis(x, data_format)
    return axis, spatial_sizes(x.shape, axis)


@rule(
    *("Conv2dInferSpmd", "Conv2dInferSpmdBase"),
    grad=("Conv2dGradInferSpmd", "Conv2dGradInferSpmdBase"),
)
def conv2d(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    *,
    spatial_rank: int = 2,
) -> Description:
    axis, sizes = _spatial(x, weight, spatial_rank, data_format)
    sliding = windows(sizes, weight.shape[2:], strides, paddings, padding_algorithm, dilations)
    return _convolution(x, weight, groups, axis, sliding, [w.positions() for w in sliding])


@rule("DepthwiseConv2dInferSpmd", grad="DepthwiseConv2dGradInferSpmd")
def depthwise_conv2d(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> Description:
    return conv2d(x, weight, strides, paddings, padding_algorithm, dilations, groups, data_format)


@rule(
    *("Conv3dInferSpmd", "Conv3dInferSpmdBase"),
    grad=("Conv3dGradInferSpmd", "Conv3dGradInferSpmdBase"),
)
def conv3d(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int] = (1, 1, 1),
    paddings: Sequence[int] = (0, 0, 0),
    padding_algorithm: str = "EXPLICIT",
    groups: int = 1,
    dilations: Sequence[int] = (1, 1, 1),
    data_format: str = "NCDHW",
) -> Description:
    geometry = (strides, paddings, padding_algorithm, dilations)
    return conv2d(x, weight, *geometry, groups, data_format, spatial_rank=3)


@rule("Conv2dTransposeInferSpmd", grad="Conv2dTransposeGradInferSpmd")
def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int],
    paddings: Sequence[int],
    output_padding: Sequence[int],
    output_size: Sequence[int],
    padding_algorithm: str,
    groups: int,
    dilations: Sequence[int],
    data_format: str,
) -> Description:
    of_length("output_padding", output_padding, 0, 2)
    of_length("output_size", output_size, 0, 2)
    at_least("output_padding", 0, *output_padding)
    axis, sizes = _spatial(x, weight, 2, data_format)
    sliding = windows(sizes, weight.shape[2:], strides, paddings, padding_algorithm, dilations)
    spread = [window.spread() for window in sliding]
    grown = [-1 if n == -1 else n + extra for n, extra in zip(spread, output_padding or (0, 0))]
    for window, least, size in zip(sliding, spread, output_size or grown):
        if window.size >= 0 and window.extent >= 0 and not max(least, 1) <= size:
            raise ShardingError(
                f"the output would have size {size} where it needs {max(least, 1)} or more; "
                "reduce paddings, or raise output_size"
            )
    if output_size:  # it is global, and would not suit a shard
        sliding = [window._replace(stride=0) for window in sliding]
    return _convolution(x, weight, groups, axis, sliding, output_size or grown, transposed=True)


@rule("Pool2dInferSpmd", grad="Pool2dGradInferSpmd")
def pool2d(
    x: Tensor,
    kernel_size: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    ceil_mode: bool,
    exclusive: bool,
    data_format: str,
    pooling_type: str,
    global_pooling: bool,
    adaptive: bool,
    padding_algorithm: str,
) -> Description:
    x.expect_rank(4, 4)
    one_of("pooling_type", pooling_type, ("max", "avg"))
    of_length("kernel_size", kernel_size, 2)
    at_least("kernel_size", 1, *kernel_size)
    axis = channel_axis(x, data_format)
    sizes = spatial_sizes(x.shape, axis)
    if global_pooling or adaptive:
        out_sizes: Sequence[int] = (1, 1) if global_pooling else kernel_size
    else:
        sliding = windows(sizes, kernel_size, strides, paddings, padding_algorithm, (1, 1))
        out_sizes = [window.positions(ceil_mode) for window in sliding]
    batch, channels = free(x.shape[0], "n"), free(x.shape[axis], "c")
    return Description(
        {x: image(batch, channels, [*map(whole, sizes)], axis)},
        [Out(image(batch, channels, [*map(whole, out_sizes)], axis))],
        [linear(x) if pooling_type == "avg" else commutes("max", x)],
    )


@rule("RoiAlignInferSpmd", grad="RoiAlignGradInferSpmd")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor | None,
    pooled_height: int = 1,
    pooled_width: int = 1,
    *_: object,
) -> Description:
    """Which image a box is in depends on the values of `boxes_num`, so only channels are free."""
    x.expect_rank(4, 4)
    boxes.expect_rank(2, 2)
    at_least("pooled_height", 1, pooled_height)
    at_least("pooled_width", 1, pooled_width)
    dims, count = x.factors(whole=[0, 2, 3]), whole(boxes.shape[0])
    out = Out([count, dims[1], whole(pooled_height), whole(pooled_width)])
    return Description(
        {x: dims, boxes: [count, whole(4)], boxes_num: [dims[0]]}, [out], [linear(x)]
    )
