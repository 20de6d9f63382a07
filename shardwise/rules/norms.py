"""Normalisation layers."""

from shardwise.engine import (
    AllReduce,
    Description,
    Dim,
    Dims,
    Out,
    Tensor,
    Variant,
    free,
    opaque,
    product,
    rule,
    whole,
)
from shardwise.rules.common import at_least, channel_axis, divided, statistics_dtype

_BATCH_NORM_OUTPUTS = "out mean_out variance_out saved_mean saved_variance reserve_space"
_RUNNING_LIKE_SAVED = {
    "mean": lambda saved_mean: saved_mean,
    "variance": lambda saved_variance: saved_variance,
}


def _normalised(
    x: Tensor, dims: Dims, scale: Tensor | None, bias: Tensor | None, affine: Dims, statistics: Dims
) -> Description:
    saved = Out(statistics, statistics_dtype(x))
    return Description({x: dims, scale: affine, bias: affine}, [Out(dims), saved, saved])


def _trailing(x: Tensor, begin: int, affine: Tensor | None) -> Dims:
    """The axes of a layer norm's scale and bias: flat, or shaped like the normalised axes."""
    sizes = x.shape[begin:]
    if affine and affine.rank > 1:
        return [whole(size) for size in sizes]
    return [whole(product(sizes))]


@rule("LayerNormInferSpmd", grad="LayerNormGradInferSpmd", outputs="out mean variance")
def layer_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Description:
    """The statistics are flat, so only the first axis of x can line up with them."""
    x.expect_rank(1)
    begin = x.axis(begin_norm_axis, "begin_norm_axis")
    dims = x.factors(whole=range(min(begin, 1), x.rank))
    rows: Dim = dims[0] if begin == 1 else tuple(dims[:begin])
    return _normalised(x, dims, scale, bias, _trailing(x, begin, scale or bias), [rows])


@rule("NativeLayerNormInferSpmd", grad="NativeLayerNormGradInferSpmd", outputs="out mean variance")
def native_layer_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Description:
    x.expect_rank(1)
    begin = x.axis(begin_norm_axis, "begin_norm_axis")
    dims = x.factors(whole=range(begin, x.rank))
    return _normalised(x, dims, scale, bias, _trailing(x, begin, scale or bias), dims[:begin])


@rule(
    "FastLnInferSpmd",
    grad="FastLnGradInferSpmd",
    outputs="out mean invvar",
    recover={"bias": lambda scale: scale},
)
def fast_ln(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Description:
    return native_layer_norm(x, scale, bias, epsilon, -1)


@rule("RmsNormInferSpmd", grad="RmsNormGradInferSpmd", outputs="out invvar")
def rms_norm(x: Tensor, scale: Tensor, epsilon: float = 1e-6) -> Description:
    return native_layer_norm(x, scale, None, epsilon, -1)


@rule(
    "NativeBatchNormInferSpmd",
    grad="NativeBatchNormGradInferSpmd",
    outputs=_BATCH_NORM_OUTPUTS,
    recover=_RUNNING_LIKE_SAVED,
)
def native_batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Description:
    """Any axis may be sharded: in training, the devices pool their statistics."""
    x.expect_rank(2, 5)
    axis = channel_axis(x, data_format)
    others = [at for at in range(x.rank) if at != axis]
    count = product([x.shape[at] for at in others])
    is_frozen = use_global_stats or (is_test and not trainable_statistics)
    dims = x.factors(whole=others if count < 0 and not is_frozen else [])
    pooled = [] if is_frozen else [dims[at] for at in others]
    sums = AllReduce([whole(2), dims[axis]])
    variant = Variant("synchronized", pooled, lambda shard: {"count": count}, [sums])
    description = _per_channel(x, dims, axis, mean, variance, scale, bias)
    return description._replace(variant=variant, gradient_variant=variant)


@rule(
    *("BatchNormInferSpmd", "BatchNormInferSpmdStatic"),
    grad="BatchNormGradInferSpmd",
    outputs=_BATCH_NORM_OUTPUTS,
    recover=_RUNNING_LIKE_SAVED,
)
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    *_: object,
) -> Description:
    """Only the channels are sharded, and each device slices the replicated scale and bias."""
    x.expect_rank(2, 5)
    axis = channel_axis(x, data_format)
    dims = x.factors(whole=[at for at in range(x.rank) if at != axis])
    return _per_channel(x, dims, axis, mean, variance, scale, bias)._replace(sliced=[scale, bias])


def _per_channel(
    x: Tensor, dims: Dims, axis: int, mean: Tensor, variance: Tensor, *affine: Tensor | None
) -> Description:
    channels = [dims[axis]]
    saved = Out(channels, statistics_dtype(x))
    running = [Out(channels, mean.dtype), Out(channels, variance.dtype)]
    return Description(
        {x: dims, **dict.fromkeys((mean, variance, *affine), channels)},
        [Out(dims), *running, saved, saved, opaque(-1)],
    )


@rule(
    *("GroupNormInferSpmd", "GroupNormInferSpmdBase"),
    grad=("GroupNormGradInferSpmd", "GroupNormGradInferSpmdBase"),
    outputs="out mean variance",
)
def group_norm(
    x: Tensor,
    scale: Tensor | None,
    bias: Tensor | None,
    epsilon: float = 1e-5,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Description:
    x.expect_rank(2)
    at_least("groups", 1, groups)
    axis = channel_axis(x, data_format)
    group = free(groups, "g", even=True)
    channels = (group, whole(divided(x.shape[axis], groups, "the channel axis", "groups")))
    dims: list[Dim] = [*x.factors(whole=range(1, x.rank))]
    dims[axis] = channels
    description = _normalised(x, dims, scale, bias, [channels], [dims[0], group])
    return description._replace(local=lambda shard: {"groups": shard.size(group)})


@rule(
    "InstanceNormInferSpmd",
    grad="InstanceNormGradInferSpmd",
    outputs="out saved_mean saved_variance",
)
def instance_norm(
    x: Tensor, scale: Tensor | None, bias: Tensor | None = None, epsilon: float = 1e-5
) -> Description:
    x.expect_rank(2, 5)
    dims = x.factors(whole=range(2, x.rank))
    return _normalised(x, dims, scale, bias, [dims[1]], dims[:2])._replace(gradient_yields=True)
