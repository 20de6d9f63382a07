"""Paddle's rule names: the op behind each, the arguments that Paddle passes, and its policy."""

from collections.abc import Mapping
from typing import NamedTuple

from shardwise.compat.paddle import conflicts, gaps
from shardwise.compat.paddle.families import BINARY, UNARY
from shardwise.compat.paddle.gaps import Amend
from shardwise.compat.paddle.policies import RulePolicy

__all__: list[str] = []

OLDER = RulePolicy()


class Row(NamedTuple):
    """Lists of names are separated by spaces. None means all of the op's, in its order."""

    forward: RulePolicy = OLDER
    # `infer_backward` is the gradient rule if it has a policy here, or else the reverse rule. That
    # has the forward rule's policy by default, and merges every output.
    reverse: RulePolicy | None = None
    gradient: RulePolicy | None = None
    op: str | None = None  # if it is not the op of the rule's name
    inputs: str | None = None
    attributes: str | None = None
    outputs: str | None = None
    unreported: str = ""  # inputs that the gradient rule leaves out of its answer
    complete: Amend | None = None  # supplies what the op needs and Paddle's rule is not told
    refresh: Amend | None = None  # mends a call that the op refuses, if only a shape is stale


_EVENLY = RulePolicy(conflicts.evenly)
_AS_GIVEN = RulePolicy(conflicts.as_given)
_EVEN_IF_WHOLE = RulePolicy(conflicts.first_seen_even_if_whole)
_MATMUL = RulePolicy(conflicts.batch_first)
_FLATTEN = RulePolicy(conflicts.leading_factor, carries=True)
_RESHAPE = _FLATTEN._replace(shards_ones=False)
_JOIN = RulePolicy(conflicts.cheapest_factor, whole="piece", carries=True)
_SPLIT = RulePolicy(whole="piece")  # the pieces could be sharded only in strides
_SPLIT_REVERSE = _EVEN_IF_WHOLE._replace(whole="piece")
_SLICE = RulePolicy(whole="uncut")  # even an axis that the slice takes all of
_CONVOLUTION = RulePolicy(whole="g")  # a device is not given its own `groups`
_X_ALONE = RulePolicy(sources="x")
_GRADIENT_ALONE = RulePolicy(sources="out_grad")
_CLASSES = RulePolicy(variants=True)
_REDUCTION = Row(attributes="axis keepdim")

_ELEMENTWISE = {
    # One rule serves each family, so it is that of a member which no pending reduction passes.
    **dict.fromkeys(UNARY, Row(_EVENLY, op="relu")),
    **dict.fromkeys(BINARY, Row(_EVEN_IF_WHOLE, op="maximum")),
    "multiply": Row(_EVEN_IF_WHOLE._replace(carries=True), reverse=OLDER),
    "where": Row(RulePolicy(sources="condition x")),
    "add_n": Row(RulePolicy(carries=True)),
    "cast": Row(_AS_GIVEN._replace(carries=True)),
    "gelu": Row(_EVENLY, gradient=_AS_GIVEN._replace(sources="out_grad")),
    "fused_dropout_add": Row(inputs="x y", attributes=""),
}
_PRODUCTS = {
    "matmul": Row(_MATMUL),
    "bmm": Row(_MATMUL, gradient=_MATMUL._replace(sources="x y")),
    "einsum": Row(gradient=OLDER, outputs="out", unreported="inner_cache"),
    "fused_gemm_epilogue": Row(
        RulePolicy(sources="x y"),
        attributes="trans_x trans_y",
        complete=gaps.any_product,
        refresh=gaps.stale_gemm,
    ),
    "linear_v2": Row(
        _EVEN_IF_WHOLE._replace(sources="input weight", whole="k"), outputs="out reserve_space"
    ),
    "fused_linear_param_grad_add": Row(_MATMUL._replace(sources="x dout")),
}
_REDUCTIONS = {
    **dict.fromkeys(("sum", "prod", "mean", "nansum", "all", "any"), _REDUCTION),
    **dict.fromkeys(("max", "min", "amax", "amin"), _REDUCTION),
    "frobenius_norm": Row(attributes="axis keep_dim"),
    "squared_l2_norm": _REDUCTION._replace(op="sum"),
    "reduce_base": Row(op="sum", attributes="axis keepdim reduce_type?", complete=gaps.reduction),
    "mean_all": Row(gradient=OLDER),
    **dict.fromkeys(("argmax", "argmin"), Row(attributes="axis keepdims flatten")),
    "argsort": Row(_AS_GIVEN, gradient=_AS_GIVEN._replace(sources="x")),
    **dict.fromkeys(("cummax", "cummin", "topk"), Row(gradient=OLDER)),
}
_LOSSES_AND_NORMS = {
    **dict.fromkeys(("softmax", "log_softmax"), Row(_EVENLY)),
    "cross_entropy_with_softmax": Row(
        _CLASSES, reverse=_CLASSES._replace(sources="loss softmax"), refresh=gaps.relabelled
    ),
    "c_softmax_with_cross_entropy": Row(_CLASSES, attributes="ignore_index rank nranks"),
    "c_softmax_with_multi_label_cross_entropy": Row(
        _CLASSES, attributes="ignore_index sum_multi_label_loss rank nranks"
    ),
    "label_smooth": Row(gradient=_AS_GIVEN, complete=gaps.prior_per_label),
    "layer_norm": Row(reverse=_EVEN_IF_WHOLE, op="native_layer_norm"),
    "layer_norm_grad": Row(op="native_layer_norm_grad"),
    "fused_rms_norm": Row(reverse=_EVEN_IF_WHOLE),
    "batch_norm": Row(_X_ALONE, attributes=""),
    "group_norm": Row(RulePolicy(whole="g"), attributes="", complete=gaps.one_group),
    "instance_norm": Row(_X_ALONE, gradient=_X_ALONE, unreported="bias"),
}
_SHAPES = {
    "reshape": Row(_RESHAPE, complete=gaps.shape_of_out),
    "flatten": Row(_FLATTEN, reverse=_FLATTEN._replace(carries=False)),
    "squeeze": Row(RulePolicy(shards_ones=False, variants=True), outputs="out"),
    "unsqueeze": Row(RulePolicy(shards_ones=False), outputs="out"),
    "transpose": Row(_EVENLY._replace(carries=True), reverse=_EVENLY),
    "tile": Row(_AS_GIVEN._replace(whole="copies")),
    "expand_as": Row(RulePolicy(sources="y"), gradient=_GRADIENT_ALONE),
    "roll": Row(gradient=OLDER),
    "concat": Row(_JOIN, reverse=_SPLIT),
    "stack": Row(_JOIN._replace(whole=""), reverse=OLDER),
    "split": Row(_SPLIT, reverse=_SPLIT_REVERSE, refresh=gaps.any_sections),
    "split_with_num": Row(_SPLIT, reverse=_SPLIT_REVERSE),
    "slice": Row(_SLICE, refresh=gaps.undecreased),
    "strided_slice": Row(_SLICE, gradient=_SLICE),
}
_INDEXING = {
    "embedding": Row(RulePolicy(variants=True)),
    "c_embedding": Row(gradient=OLDER),
    "index_select": Row(_AS_GIVEN, gradient=_AS_GIVEN._replace(sources="x index")),
    "scatter": Row(RulePolicy(sources="index updates")),
    "index_put": Row(_X_ALONE, gradient=_X_ALONE),
    **dict.fromkeys(("put_along_axis", "take_along_axis"), Row(gradient=_GRADIENT_ALONE)),
    "moe_combine": Row(gradient=_X_ALONE, op="moe_combine_auto"),
}
_LAYERS = {
    "conv2d": Row(_CONVOLUTION, attributes="", complete=gaps.any_geometry),
    **dict.fromkeys(
        ("conv3d", "conv2d_transpose", "depthwise_conv2d"), Row(_CONVOLUTION, gradient=_CONVOLUTION)
    ),
    "fused_rotary_position_embedding": Row(RulePolicy(sources="q k position_ids")),
    "roi_align": Row(gradient=OLDER, refresh=gaps.four_corners),
    "flash_attention": Row(
        RulePolicy(sources="q k attn_mask", whole="q"),
        reverse=RulePolicy(sources="out softmax_lse", whole="q"),
        op="flash_attn",
        attributes="dropout causal return_softmax is_test",
    ),
}
ROWS: Mapping[str, Row] = (
    _ELEMENTWISE | _PRODUCTS | _REDUCTIONS | _LOSSES_AND_NORMS | _SHAPES | _INDEXING | _LAYERS
)
# Ops that Paddle lacks. Its runtime would not give a device its own `first_group`.
_OURS = {"grouped_matmul": Row(RulePolicy(whole="g"))}


def row_of(name: str) -> Row:
    return ROWS.get(name) or _OURS.get(name, Row())
