"""The mapping from ATen's overloads to our ops.

A key lists overloads, with `.default` left out. An in-place op has the entry of its plain form.
A call with no entry, or one that its entry refuses, goes to the op that aten.yaml declares for it.
"""

from shardwise.frontend.aten import (
    attention,
    creation,
    einsum,
    elementwise,
    experts,
    indexing,
    joins,
    linalg,
    losses,
    movement,
    norms,
    quantization,
    reductions,
    reshapes,
    sampling,
    scans,
    slices,
    vision,
)
from shardwise.frontend.aten.elementwise import Expansion, binary, comparison, unary
from shardwise.frontend.aten.reductions import extreme, position_of, reduction
from shardwise.frontend.aten.scans import along
from shardwise.frontend.builder import Builder

_SAME_NAME = (
    "abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh digamma erf erfinv exp expm1 "
    "floor hardswish lgamma log log10 log1p log2 logical_not mish reciprocal relu relu6 round "
    "rsqrt selu sigmoid sign silu sin sinh sqrt square tan tanh trunc"
)
_LOSSES = (
    "binary_cross_entropy binary_cross_entropy_with_logits huber_loss multilabel_margin_loss "
    "smooth_l1_loss soft_margin_loss"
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
    "neg": elementwise.negate,
    "gelu": elementwise.gelu,
    "elu": elementwise.elu,
    "prelu": elementwise.prelu,
    "glu": elementwise.glu,
    "clamp clamp.Tensor clip clip.Tensor clamp_min clamp_min.Tensor clamp_max clamp_max.Tensor": (
        elementwise.clamp
    ),
    "isnan": elementwise.is_nan,
    "isinf": elementwise.is_infinite,
    "isfinite": elementwise.is_finite,
    "view_as_complex": elementwise.as_complex,
    "_conj _conj_physical": elementwise.conjugate,
    "nan_to_num": elementwise.nan_to_num,
    "dropout native_dropout": elementwise.dropout,
    "feature_dropout": elementwise.channel_dropout,
    # Two operands or more
    "add.Tensor add.Scalar": elementwise.add,
    "sub.Tensor sub.Scalar": elementwise.subtract,
    "rsub.Tensor rsub.Scalar": elementwise.subtract_from,
    "mul.Tensor mul.Scalar multiply.Tensor": elementwise.multiply,
    "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor": elementwise.divide,
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": elementwise.power,
    "floor_divide floor_divide.Scalar": elementwise.floor_divide,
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
    "where.self where.ScalarSelf where.ScalarOther where.Scalar": elementwise.where,
    "masked_fill.Scalar masked_fill.Tensor": elementwise.masked_fill,
    # Copies and new tensors
    "alias clone contiguous lift_fresh_copy": elementwise.same,
    "detach": Builder.detach,
    "to.dtype to.device to.dtype_layout to.other type_as _to_copy": elementwise.convert,
    "copy": elementwise.copy,
    "fill.Scalar fill.Tensor": creation.fill,
    "zeros new_zeros empty.memory_format new_empty full new_full": creation.filled(0),
    "empty_strided new_empty_strided": creation.uninitialised,
    "ones new_ones": creation.filled(1),
    "zero zeros_like empty_like full_like": creation.filled_like(0),
    "ones_like": creation.filled_like(1),
    "scalar_tensor": creation.scalar,
    "arange arange.start arange.start_step": creation.arange,
    "linspace": creation.linspace,
    "eye eye.m": creation.eye,
    # Rearrangements
    "view view_as reshape reshape_as _unsafe_view flatten.using_ints unflatten.int ravel "
    "squeeze squeeze.dim squeeze.dims": reshapes.reshape,
    "resize resize_as": reshapes.resize,
    "unsqueeze": reshapes.unsqueeze,
    "expand expand_as broadcast_to": movement.expand,
    "permute": movement.permute,
    "transpose.int swapdims mT": movement.swap,
    "swapaxes": movement.swap_axes,
    "t numpy_T": movement.reverse_axes,
    "movedim.int movedim.intlist moveaxis.int moveaxis.intlist": movement.move,
    "slice.Tensor": slices.slice_,
    "narrow": slices.narrow,
    "select.int": slices.select,
    "slice_scatter": slices.slice_scatter,
    "select_scatter": slices.select_scatter,
    "split.Tensor split.sizes unsafe_split.Tensor": joins.split,
    "split_with_sizes unsafe_split_with_sizes": joins.split_sizes,
    "chunk": joins.chunk,
    "tensor_split.sections": joins.split_evenly,
    "tensor_split.indices": joins.split_at,
    "unbind.int": joins.unbind,
    "cat concat concatenate": joins.concatenate,
    "stack": joins.stack,
    "broadcast_tensors": movement.broadcast,
    "repeat": movement.repeat,
    "tile": movement.tile,
    "repeat_interleave.self_int": movement.repeat_each,
    "flip": movement.flip,
    "roll": movement.roll,
    "diff": slices.difference,
    "pad constant_pad_nd": movement.pad,
    **{
        f"{name}_pad{rank}d": movement.padded(mode)
        for name, mode in (("reflection", "reflect"), ("replication", "replicate"))
        for rank in (1, 2, 3)
    },
    "pixel_shuffle": movement.pixel_shuffle,
    # Indices
    "embedding": indexing.embedding,
    "index_select": indexing.index_select,
    "gather": indexing.gather,
    "take_along_dim": indexing.take_along,
    "scatter.src scatter.value scatter.reduce scatter.value_reduce": indexing.scatter,
    "scatter_add": indexing.scatter_add,
    "index.Tensor": indexing.index,
    "index_put": indexing.index_put,
    "index_copy": indexing.index_copy,
    "index_add": indexing.index_add,
    "index_fill.int_Scalar index_fill.int_Tensor": indexing.index_fill,
    "one_hot": indexing.one_hot,
    "histc": indexing.histogram,
    "take": indexing.take,
    "as_strided": indexing.as_strided,
    "_embedding_bag _embedding_bag_forward_only": indexing.embedding_bag,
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
    **{
        f"{name} {name}.dim {name}.correction": reductions.spread(root=name.startswith("std"))
        for name in ("var", "var_mean", "std", "std_mean")
    },
    "dist": reductions.distance,
    "linalg_vector_norm": reductions.vector_norm,
    "norm.Scalar norm.ScalarOpt_dim": reductions.norm,
    "softmax.int _softmax": along("softmax"),
    "log_softmax.int _log_softmax": along("log_softmax"),
    **{name: along(name) for name in ("cumsum", "cummax", "cummin")},
    "sort sort.stable": scans.sort,
    "argsort argsort.stable": scans.argsort,
    "topk": scans.topk,
    # Products
    "linear": linalg.linear,
    "matmul mm bmm mv dot": linalg.matmul,
    "addmm addmv baddbmm": linalg.add_matmul,
    "addbmm": linalg.add_batch_matmuls,
    "addr": linalg.add_outer,
    "vdot": linalg.conjugate_dot,
    "outer": linalg.outer,
    "_scaled_mm": quantization.scaled_matmul,
    "_weight_int8pack_mm": quantization.int8_matmul,
    "einsum": einsum.einsum,
    "_grouped_mm": experts.by_offsets,
    "scaled_dot_product_attention": attention.attention,
    # Layers
    "conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding convolution": (
        vision.convolution
    ),
    "conv_transpose1d conv_transpose2d.input conv_transpose3d.input": vision.transposed_convolution,
    "max_pool1d": vision.pool("max", 1),
    "max_pool2d max_pool2d_with_indices": vision.pool("max", 2),
    "avg_pool1d": vision.pool("avg", 1),
    "avg_pool2d": vision.pool("avg", 2),
    "adaptive_avg_pool1d": vision.adaptive_pool("avg", 1),
    "adaptive_avg_pool2d _adaptive_avg_pool2d": vision.adaptive_pool("avg", 2),
    "adaptive_max_pool1d": vision.adaptive_pool("max", 1),
    "adaptive_max_pool2d": vision.adaptive_pool("max", 2),
    "layer_norm": norms.layer_norm,
    "native_layer_norm": norms.native_layer_norm,
    "rms_norm": norms.rms_norm,
    "group_norm": norms.group_norm,
    "batch_norm _native_batch_norm_legit_no_training": norms.batch_norm,
    "native_group_norm": norms.native_group_norm,
    "native_batch_norm _native_batch_norm_legit _native_batch_norm_legit.no_stats "
    "_batch_norm_with_update": norms.native_batch_norm,
    "_native_batch_norm_legit_functional": norms.functional_batch_norm,
    "instance_norm": norms.instance_norm,
    # Losses
    "cross_entropy_loss": losses.cross_entropy,
    "nll_loss nll_loss_nd": losses.negative_log_likelihood,
    "mse_loss": losses.squared_error,
    "l1_loss": losses.absolute_error,
    **{name: losses.per_sample(f"aten_{name}") for name in _LOSSES.split()},
    "multi_margin_loss": losses.multi_margin,
    # Random numbers
    "rand rand_like uniform": sampling.uniform,
    "randn randn_like normal normal_functional": sampling.normal,
    "normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float": (
        sampling.normal_around
    ),
    "randint randint_like": sampling.integers_below,
    "randint.low randint_like.low_dtype": sampling.integers_between,
    "bernoulli bernoulli.p bernoulli.float bernoulli.Tensor": sampling.bernoulli,
    "exponential": sampling.exponential,
    "cauchy": sampling.cauchy,
    "geometric": sampling.geometric,
    "log_normal": sampling.log_normal,
    "randperm": sampling.permutation,
    "rrelu": sampling.rrelu,
}


def _full_names(overloads: str) -> list[str]:
    return [f"aten.{name}" if "." in name else f"aten.{name}.default" for name in overloads.split()]


TABLE = {name: entry for names, entry in _ENTRIES.items() for name in _full_names(names)}
# What transformers' experts call: as they are imported here, and as they are exported elsewhere.
TABLE |= {
    "shardwise.linear_recurrence.default": scans.linear_recurrence,
    "shardwise.experts.default": experts.experts,
    "shardwise.grouped_matmul.default": experts.grouped_matmul,
    "transformers.grouped_mm_fallback.default": experts.by_offsets,
}
TABLE["shardwise.attention.default"] = attention.attention
TABLE["torch_attn._varlen_attn.default"] = attention.variable_length

# Ops that only check something, and so are dropped.
CHECKS = frozenset(
    _full_names(
        "_assert_tensor_metadata _assert_scalar _assert_async _assert_async.msg "
        "sym_constrain_range sym_constrain_range_for_size _linalg_check_errors _print"
    )
)

# Arguments that no expansion is given: they mean nothing to a plan, or the result shows them.
DESCRIBED_BY_RESULT = frozenset(
    {"dtype", "out_dtype", "device", "layout", "memory_format", "non_blocking", "pin_memory"}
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
