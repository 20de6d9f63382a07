"""The mapping from ATen's overloads to our ops.

A key lists overloads, with `.default` left out. An in-place op has the entry of its plain form.
"""

from shardwise.frontend.aten import (
    indexing,
    layers,
    losses,
    pointwise,
    products,
    reductions,
    shapes,
)
from shardwise.frontend.aten.pointwise import Expansion, binary, comparison, unary
from shardwise.frontend.aten.reductions import along, extreme, position_of, reduction
from shardwise.frontend.builder import Builder

_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh digamma erf erfinv exp expm1 "
    "floor hardswish lgamma log log10 log1p log2 logical_not mish reciprocal relu relu6 round "
    "rsqrt selu sigmoid sign silu sin sinh sqrt square tan tanh trunc"
)

_ENTRIES: dict[str, Expansion] = {
    # One operand
    **{name: unary(name) for name in _SAME_NAME.split()},
    "celu": unary("celu", alpha=("alpha", 1.0)),
    "hardshrink": unary("hardshrink", threshold=("lambd", 0.5)),
    "hardsigmoid": unary("hardsigmoid", slope=1 / 6, offset=0.5),
    "hardtanh": unary("hardtanh", t_min=("min_val", -1.0), t_max=("max_val", 1.0)),
    "leaky_relu": unary("leaky_relu", negative_slope=("negative_slope", 0.01)),
    "log_sigmoid": unary("logsigmoid"),
    "softplus": unary("softplus", beta=("beta", 1.0), threshold=("threshold", 20.0)),
    "softshrink": unary("softshrink", threshold=("lambd", 0.5)),
    "threshold": unary("thresholded_relu", threshold=("threshold", 0.0), value=("value", 0.0)),
    "tril": unary("tril", diagonal=("diagonal", 0)),
    "triu": unary("triu", diagonal=("diagonal", 0)),
    "neg": pointwise.negate,
    "gelu": pointwise.gelu,
    "elu": pointwise.elu,
    "prelu": pointwise.prelu,
    "glu": pointwise.glu,
    "clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor": (
        pointwise.clamp
    ),
    "isnan": pointwise.is_nan,
    "isinf": pointwise.is_infinite,
    "isfinite": pointwise.is_finite,
    "nan_to_num": pointwise.nan_to_num,
    "dropout native_dropout": pointwise.dropout,
    "feature_dropout": pointwise.channel_dropout,
    # Two operands or more
    "add.Tensor add.Scalar": pointwise.add,
    "sub.Tensor sub.Scalar": pointwise.subtract,
    "rsub.Tensor rsub.Scalar": pointwise.subtract_from,
    "mul.Tensor mul.Scalar multiply.Tensor": pointwise.multiply,
    "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor": pointwise.divide,
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": pointwise.power,
    "floor_divide floor_divide.Scalar": binary("floor_divide"),
    "remainder.Tensor remainder.Scalar": binary("remainder"),
    "maximum max.other": binary("maximum"),
    "minimum min.other": binary("minimum"),
    **{name: binary(name) for name in ("atan2", "fmax", "fmin")},
    **{f"logical_{name}": binary(f"logical_{name}") for name in ("and", "or", "xor")},
    **{
        f"bitwise_{name}.{kind} __{name}__.{kind}": binary(f"bitwise_{name}")
        for name in ("and", "or", "xor")
        for kind in ("Tensor", "Scalar")
    },
    "eq.Tensor eq.Scalar": comparison("equal"),
    "ne.Tensor ne.Scalar": comparison("not_equal"),
    "lt.Tensor lt.Scalar": comparison("less_than"),
    "le.Tensor le.Scalar": comparison("less_equal"),
    "gt.Tensor gt.Scalar": comparison("greater_than"),
    "ge.Tensor ge.Scalar": comparison("greater_equal"),
    "addcmul": pointwise.add_product,
    "addcdiv": pointwise.add_quotient,
    "lerp.Scalar lerp.Tensor": pointwise.lerp,
    "where.self where.ScalarSelf where.ScalarOther where.Scalar": pointwise.where,
    "masked_fill.Scalar masked_fill.Tensor": pointwise.masked_fill,
    # Copies and new tensors
    "alias clone contiguous lift_fresh_copy": shapes.same,
    "detach": Builder.detach,
    "to.dtype to.device to.dtype_layout to.other type_as _to_copy": shapes.convert,
    "copy": shapes.copy,
    "fill.Scalar fill.Tensor": shapes.fill,
    "zeros new_zeros empty.memory_format new_empty full new_full": shapes.filled(0),
    "ones new_ones": shapes.filled(1),
    "zero zeros_like empty_like full_like": shapes.filled_like(0),
    "ones_like": shapes.filled_like(1),
    "scalar_tensor": shapes.scalar,
    "arange arange.start arange.start_step": shapes.arange,
    "linspace": shapes.linspace,
    "eye eye.m": shapes.eye,
    # Rearrangements
    "view view_as reshape reshape_as _unsafe_view flatten.using_ints unflatten.int ravel "
    "squeeze squeeze.dim squeeze.dims": shapes.reshape,
    "unsqueeze": shapes.unsqueeze,
    "expand expand_as broadcast_to": shapes.expand,
    "permute": shapes.permute,
    "transpose.int swapdims mT": shapes.swap,
    "swapaxes": shapes.swap_axes,
    "t numpy_T": shapes.reverse_axes,
    "movedim.int movedim.intlist moveaxis.int moveaxis.intlist": shapes.move,
    "slice.Tensor": shapes.slice_,
    "narrow": shapes.narrow,
    "select.int": shapes.select,
    "slice_scatter": shapes.slice_scatter,
    "select_scatter": shapes.select_scatter,
    "split.Tensor split.sizes": shapes.split,
    "split_with_sizes": shapes.split_sizes,
    "chunk": shapes.chunk,
    "tensor_split.sections": shapes.split_evenly,
    "tensor_split.indices": shapes.split_at,
    "unbind.int": shapes.unbind,
    "cat concat concatenate": shapes.concatenate,
    "stack": shapes.stack,
    "broadcast_tensors": shapes.broadcast,
    "repeat": shapes.repeat,
    "tile": shapes.tile,
    "repeat_interleave.self_int": shapes.repeat_each,
    "flip": shapes.flip,
    "roll": shapes.roll,
    "diff": shapes.difference,
    "pad constant_pad_nd": shapes.pad,
    "pixel_shuffle": shapes.pixel_shuffle,
    # Indices
    "embedding": indexing.embedding,
    "index_select": indexing.index_select,
    "gather": indexing.gather,
    "take_along_dim": indexing.take_along,
    "scatter.src scatter.value": indexing.scatter,
    "scatter_add": indexing.scatter_add,
    "index.Tensor": indexing.index,
    "index_put": indexing.index_put,
    "index_copy": indexing.index_copy,
    "index_add": indexing.index_add,
    "index_fill.int_Scalar index_fill.int_Tensor": indexing.index_fill,
    "one_hot": indexing.one_hot,
    "histc": indexing.histogram,
    **{f"upsample_nearest{rank}d.vec": indexing.upsample_nearest for rank in (1, 2, 3)},
    "upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec": (
        indexing.upsample_linear
    ),
    # Reductions, scans and sorts
    "sum sum.dim_IntList": reduction("sum"),
    "mean mean.dim": reduction("mean"),
    "prod prod.dim_int": reduction("prod"),
    "max amax": reduction("amax"),
    "min amin": reduction("amin"),
    "all all.dim all.dims": reduction("all"),
    "any any.dim any.dims": reduction("any"),
    "nansum": reduction("nansum"),
    "logsumexp": reduction("logsumexp"),
    "argmax": position_of("argmax"),
    "argmin": position_of("argmin"),
    "max.dim": extreme("argmax"),
    "min.dim": extreme("argmin"),
    "var var.dim var.correction": reductions.variance,
    "std std.dim std.correction": reductions.deviation,
    "var_mean var_mean.dim var_mean.correction": reductions.variance_and_mean,
    "linalg_vector_norm": reductions.vector_norm,
    "norm.Scalar norm.ScalarOpt_dim": reductions.norm,
    "softmax.int _softmax": along("softmax"),
    "log_softmax.int _log_softmax": along("log_softmax"),
    **{name: along(name) for name in ("cumsum", "cummax", "cummin")},
    "sort sort.stable": reductions.sort,
    "argsort argsort.stable": reductions.argsort,
    "topk": reductions.topk,
    # Products
    "linear": products.linear,
    "matmul mm bmm mv dot": products.matmul,
    "addmm baddbmm": products.add_matmul,
    "outer": products.outer,
    "einsum": products.einsum,
    "scaled_dot_product_attention": products.attention,
    # Layers
    "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding convolution": (
        layers.convolution
    ),
    "conv_transpose1d conv_transpose2d.input": layers.transposed_convolution,
    "max_pool1d": layers.pool("max", 1),
    "max_pool2d max_pool2d_with_indices": layers.pool("max", 2),
    "avg_pool1d": layers.pool("avg", 1),
    "avg_pool2d": layers.pool("avg", 2),
    "adaptive_avg_pool1d": layers.adaptive_pool("avg", 1),
    "adaptive_avg_pool2d _adaptive_avg_pool2d": layers.adaptive_pool("avg", 2),
    "adaptive_max_pool1d": layers.adaptive_pool("max", 1),
    "adaptive_max_pool2d": layers.adaptive_pool("max", 2),
    "layer_norm native_layer_norm": layers.layer_norm,
    "rms_norm": layers.rms_norm,
    "group_norm": layers.group_norm,
    "batch_norm _native_batch_norm_legit_no_training": layers.batch_norm,
    "instance_norm": layers.instance_norm,
    # Losses
    "cross_entropy_loss": losses.cross_entropy,
    "nll_loss nll_loss_nd": losses.negative_log_likelihood,
    "mse_loss": losses.squared_error,
    "l1_loss": losses.absolute_error,
    "huber_loss": losses.huber,
    "smooth_l1_loss": losses.smooth_absolute_error,
    "binary_cross_entropy": losses.binary_cross_entropy,
    "binary_cross_entropy_with_logits": losses.binary_cross_entropy_with_logits,
}


def _full_names(overloads: str) -> list[str]:
    return [f"aten.{name}" if "." in name else f"aten.{name}.default" for name in overloads.split()]


TABLE = {name: entry for names, entry in _ENTRIES.items() for name in _full_names(names)}

# Ops that only check something, and so are dropped.
CHECKS = frozenset(
    _full_names(
        "_assert_tensor_metadata _assert_scalar _assert_async _assert_async.msg "
        "sym_constrain_range sym_constrain_range_for_size _linalg_check_errors _print"
    )
)

# Arguments that no expansion is given: they mean nothing to a plan, or the result shows them.
DESCRIBED_BY_RESULT = frozenset(
    {"dtype", "device", "layout", "memory_format", "non_blocking", "pin_memory"}
)

# In-place overloads whose plain form has another overload name.
_RENAMED = {
    "aten.pow.Scalar": "aten.pow.Tensor_Scalar",
    "aten.pow.Tensor": "aten.pow.Tensor_Tensor",
    "aten.floor_divide.Tensor": "aten.floor_divide.default",
    "aten.transpose.default": "aten.transpose.int",
}


def functional_name(op: str) -> str:
    """The plain form of an in-place op, such as `aten.add_.Tensor`. Any other op is its own."""
    namespace, _, rest = op.partition(".")
    name, _, overload = rest.partition(".")
    if namespace != "aten":  # elsewhere, an underscore promises nothing
        return op
    if name in ("__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__"):
        return f"{namespace}.__{name[3:]}.{overload}"
    if name.endswith("_") and not name.endswith("__"):
        plain = f"{namespace}.{name[:-1]}.{overload}"
        return _RENAMED.get(plain, plain)
    return op
