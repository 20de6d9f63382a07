"""Paddle's rule names: the op behind each, the arguments that Paddle passes, and its habits."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from shardwise import registry
from shardwise.compat.paddle.habits import Habits
from shardwise.compat.paddle.translation import Complete, Entry, Signature
from shardwise.engine import Op
from shardwise.errors import ShardingError
from shardwise.rules import defaults
from shardwise.schema import Argument, Output, Schema

__all__: list[str] = []


class Row(NamedTuple):
    """Lists of names are separated by spaces. None means all of the op's, in its order."""

    op: str | Op
    attributes: str | None = None
    habits: Habits = Habits()
    inputs: str | None = None
    outputs: str | None = None
    fixed: Mapping[str, object] = {}
    complete: Complete | None = None
    # If `infer_backward` is the gradient rule: its habits.
    gradient: Habits | None = None
    reverse: Habits | None = None  # if they are not those of the forward rule
    unreported: tuple[str, ...] = ()  # inputs that the gradient rule leaves out of its answer
    reverse_attributes: str | None = None


_REDUCE_TYPES = ("sum", "sum", "max", "min", "prod", "mean", "any", "all")


def _by_reduce_type(keywords: dict[str, Any]) -> Op:
    kind = getattr(keywords.setdefault("reduce_type", 0), "value", keywords.pop("reduce_type"))
    if kind not in range(len(_REDUCE_TYPES) - 1):
        raise ShardingError(f"reduce_type is {kind!r}, but must be one of Paddle's, from 0 to 6")
    return registry.get(("sum", "max", "min", "prod", "mean", "any", "all")[kind])


def _padded_to_fit(keywords: dict[str, Any]) -> None:
    """Paddle's conv2d rule is not told the geometry, so any that is valid will do."""
    keywords["padding_algorithm"] = "SAME"


def _variadic(kernel: Any) -> Op:
    arguments = (Argument("xs", "Tensor[]"), Argument("outs", "Tensor[]"))
    schema = Schema(kernel.attribute, arguments, (Output("outs", "Tensor[]"),))
    return Op(schema, kernel.names[0], kernel)


_NEWER = Habits(several_axes=True, even=("",))
_UNARY = Row("relu", "", _NEWER)
_BINARY = Row("maximum", "")
_REDUCE = "axis keepdim"
_RESHAPE = Habits(carries=True, several_axes=True, whole=("inner",))
_SPLIT = Habits(whole=("piece",))
_CONV = Habits(whole=("g",))
_MATMUL = Habits(several_axes=True, even=("b", "k"))
_CLASSES = Habits(variants=True)

_ROWS: dict[str, Row] = {
    **dict.fromkeys(
        ["elementwise_unary", "abs", "acos", "acosh", "asin", "asinh", "assign", "atan", "atanh", "bernoulli", "bitwise_not", "ceil", "celu", "clip", "conj", "cos", "cosh", "digamma", "dropout", "elu", "erf", "erfinv", "exp", "expm1", "fill", "floor", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "lgamma", "log", "log10", "log1p", "log2", "logical_not", "logit", "logsigmoid", "mish", "poisson", "pow", "reciprocal", "relu", "relu6", "round", "rsqrt", "scale", "selu", "sigmoid", "sign", "silu", "sin", "sinh", "softplus", "softshrink", "softsign", "sqrt", "square", "stanh", "swish", "tan", "tanh", "tanh_shrink", "thresholded_relu", "trunc"],
        _UNARY,
    ),
    **dict.fromkeys(
        ["elementwise_binary", "add", "bitwise_and", "bitwise_or", "bitwise_xor", "divide", "elementwise_add", "elementwise_div", "elementwise_mul", "elementwise_pow", "floor_divide", "fmax", "fmin", "greater_than", "heaviside", "less_than", "logical_and", "logical_or", "logical_xor", "maximum", "minimum", "not_equal", "remainder", "subtract", "trunc_divide"],
        _BINARY,
    ),
    "multiply": Row("multiply", habits=Habits(carries=True)),
    "gelu": Row("gelu", habits=_NEWER, gradient=_NEWER),
    "fused_dropout_add": Row("fused_dropout_add", "", inputs="x y"),
    "matmul": Row("matmul", habits=_MATMUL),
    "bmm": Row("bmm", habits=_MATMUL, gradient=_MATMUL),
    "einsum": Row("einsum", outputs="out", gradient=Habits(), unreported=("inner_cache",)),
    "fused_gemm_epilogue": Row("fused_gemm_epilogue", "trans_x trans_y"),
    "linear_v2": Row("linear_v2", outputs="out reserve_space"),
    "fused_linear_param_grad_add": Row(
        "fused_linear_param_grad_add", habits=Habits(several_axes=True)
    ),
    **{
        name: Row(name, _REDUCE)
        for name in ["sum", "all", "any", "max", "min", "amax", "amin", "prod", "mean", "nansum"]
    },
    "frobenius_norm": Row("frobenius_norm", "axis keep_dim"),
    "squared_l2_norm": Row("sum", _REDUCE),
    "reduce_base": Row(
        "sum", "axis keepdim reduce_type", complete=_by_reduce_type, reverse_attributes=_REDUCE
    ),
    "mean_all": Row("mean_all", gradient=Habits()),
    "argmax": Row("argmax", "axis keepdims flatten"),
    "argmin": Row("argmin", "axis keepdims flatten"),
    "argsort": Row("argsort", habits=_NEWER, gradient=_NEWER),
    **{name: Row(name, gradient=Habits()) for name in ["cummax", "cummin", "topk", "roll"]},
    "softmax": Row("softmax", habits=_NEWER),
    "log_softmax": Row("log_softmax", habits=_NEWER),
    "cross_entropy_with_softmax": Row("cross_entropy_with_softmax", habits=_CLASSES),
    "c_softmax_with_cross_entropy": Row(
        "c_softmax_with_cross_entropy", "ignore_index rank nranks", _CLASSES
    ),
    "c_softmax_with_multi_label_cross_entropy": Row(
        "c_softmax_with_multi_label_cross_entropy",
        "ignore_index sum_multi_label_loss rank nranks",
        _CLASSES,
    ),
    "label_smooth": Row("label_smooth", gradient=_NEWER),
    "layer_norm": Row("native_layer_norm"),
    "batch_norm": Row("batch_norm", "", Habits(hears=("x",))),
    "group_norm": Row("group_norm", "", Habits(whole=("g",)), fixed={"groups": 1}),
    "instance_norm": Row(
        "instance_norm", habits=Habits(hears=("x",)), gradient=Habits(), unreported=("bias",)
    ),
    "reshape": Row("reshape", habits=_RESHAPE),
    "flatten": Row("flatten", habits=_RESHAPE),
    "squeeze": Row("squeeze", habits=Habits(variants=True), outputs="out"),
    "unsqueeze": Row("unsqueeze", outputs="out"),
    "transpose": Row("transpose", habits=_NEWER._replace(carries=True)),
    "tile": Row("tile", habits=Habits(several_axes=True)),
    "expand_as": Row(
        "expand_as",
        habits=Habits(hears=("y",)),
        gradient=Habits(hears=("out_grad",)),
        reverse=Habits(),
    ),
    "concat": Row("concat", habits=_SPLIT),
    "split": Row("split", habits=_SPLIT),
    "split_with_num": Row("split_with_num", habits=_SPLIT),
    "slice": Row("slice", habits=Habits(whole=("uncut",))),
    "strided_slice": Row(
        "strided_slice", habits=Habits(whole=("uncut",)), gradient=Habits(whole=("uncut",))
    ),
    "embedding": Row("embedding", habits=Habits(variants=True)),
    "c_embedding": Row("c_embedding", gradient=Habits()),
    "index_select": Row("index_select", habits=_NEWER, gradient=_NEWER),
    **{
        name: Row(name, gradient=Habits())
        for name in ["index_put", "put_along_axis", "take_along_axis", "roi_align", "moe_combine"]
    },
    "conv2d": Row("conv2d", "", _CONV, complete=_padded_to_fit),
    **{
        name: Row(name, habits=_CONV, gradient=_CONV)
        for name in ["conv3d", "conv2d_transpose", "depthwise_conv2d"]
    },
    "flash_attention": Row(
        "flash_attn", "dropout causal return_softmax is_test", Habits(whole=("q",), in_order=True)
    ),
    "replicated": Row(_variadic(defaults.replicated)),
    "default_data_parallel": Row(
        _variadic(defaults.data_parallel), habits=Habits(hears=("xs",)), reverse=Habits()
    ),
}
_ALIASES = {
    "matmul_v2": "matmul",
    "softmax_with_cross_entropy": "cross_entropy_with_softmax",
    "lookup_table_v2": "embedding",
    "expand_as_v2": "expand_as",
    "reshape2": "reshape",
    "transpose2": "transpose",
    "unsqueeze2": "unsqueeze",
    "reduce_sum": "sum",
    "reduce_max": "max",
    "default_": "default_data_parallel",
}


def names() -> Iterator[str]:
    """Paddle's names, and then every other op of ours that has a rule and takes a tensor."""
    ours = [op.name for op in registry.OPS if op.kernel and op._tensor_names]
    return iter(dict.fromkeys([*_ROWS, *_ALIASES, *ours]))


@cache
def find_entry(name: str) -> Entry | None:
    if name not in names():
        return None
    row = _ROWS.get(_ALIASES.get(name, name)) or Row(name)
    op = registry.get(row.op) if isinstance(row.op, str) else row.op
    forward = _signature(op, row.habits)
    forward = replace(
        forward,
        inputs=_listed(row.inputs, forward.inputs),
        attributes=_listed(row.attributes, forward.attributes),
        outputs=_listed(row.outputs, forward.outputs),
        fixed=row.fixed,
        complete=row.complete,
    )
    if row.gradient and op.backward:
        gradient = _signature(op.backward, row.gradient)
        return Entry(forward, replace(gradient, unreported=row.unreported, nests=(True, True)))
    reverse = replace(
        forward,
        policy=(row.reverse or row.habits).policy(),
        wanted=forward.outputs,
        attributes=_listed(row.reverse_attributes, forward.attributes),
    )
    if not isinstance(row.op, str):
        forward = replace(forward, unreported=["outs"], nests=(False, False))
        reverse = replace(reverse, inputs=["xs"], nests=(False, False))
    return Entry(forward, reverse)


def _signature(op: Op, habits: Habits) -> Signature:
    attributes = [argument.name for argument in op.schema.args if not argument.is_tensor]
    return Signature(op, habits.policy(), op._tensor_names, (), attributes, op._output_names)


def _listed(names: str | None, default: Any) -> Any:
    return default if names is None else names.split()
