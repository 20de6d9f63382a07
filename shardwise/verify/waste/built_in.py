"""Why some built-in rules reshard inputs that could have stayed."""

import math

from shardwise.spec import has_empty_shard
from shardwise.verify.waste.accepted import Move, accept_waste

__all__: list[str] = []


def _resolves(move: Move) -> bool:
    return bool(move.resolved)


def _gathers(move: Move) -> bool:
    return bool(_gathered(move))


def _gathered(move: Move) -> set[int]:
    """The tensor axes whose sharding changes."""
    pairs = enumerate(zip(move.given.cuts, move.required.cuts))
    return {axis for axis, (given, required) in pairs if given != required}


def _gathers_space(move: Move) -> bool:
    is_last = move.call.data_format.endswith("C") and move.name != "filter"
    return bool(_gathered(move) - {0, move.given.ndim - 1 if is_last else 1})


def _gathers_keys_or_width(move: Move) -> bool:
    if move.op.startswith(("packed", "paged")):  # all but the heads
        return move.name[0] in "kv" and bool(_gathered(move) - {move.given.ndim - 2})
    keys = 2 if move.op.startswith(("scaled_dot_product", "general")) else 1
    return move.name in ("k", "v") and bool(_gathered(move) & {keys, 3})


def _with_gradients(*ops: str) -> list[str]:
    return [name for op in ops for name in (op, f"{op.rstrip('_')}_grad")]


accept_waste(
    *("exp", "elementwise_pow"),
    reason="No rule turns one kind of pending reduction into another, as a sum of exponents into "
    "a product of powers.",
    when=_resolves,
)
accept_waste(
    *("fused_linear_param_grad_add", "put_along_axis", "fused_rotary_position_embedding"),
    reason="This op carries a pending sum in its usual cases only, not in all where it is linear.",
    when=_resolves,
)
accept_waste(
    "fused_gemm_epilogue_grad",
    reason="An activation needs the whole contraction, and the gradient follows the forward op.",
    when=lambda move: _gathers(move) and move.call.activation != "none",
)
accept_waste(
    *_with_gradients("fused_rotary_position_embedding"),
    reason="Queries, keys and values are sharded alike, as the attention after them needs.",
    when=lambda move: _gathers(move) and move.name not in ("sin", "cos", "position_ids"),
)
accept_waste(
    *_with_gradients("concat"),
    reason="An empty tensor counts as a piece of the joined axis, like any other.",
    when=lambda move: any(0 in spec.shape for spec in move.call.x),
)
accept_waste(
    "experts",
    reason="Experts carry no pending sum, although they are linear in the routing weights and in "
    "their last matrices, which are not partial in practice.",
    when=_resolves,
)
accept_waste(
    "experts_grad",
    reason="A kernel reads what the forward op saved, which the reference makes again.",
    when=lambda move: move.name in ("rows", "hidden", "results", "counts"),
)
accept_waste(
    "prod_grad",
    reason="It works on a part of the reduced axis only for data without a zero, so it gathers.",
    when=_gathers,
)
accept_waste(
    "cast",
    reason="A cast carries a sum only between floating types, since integer summands may wrap.",
    when=_resolves,
)
accept_waste(
    *("max", "min", "amax", "amin", "p_norm"),
    reason="A maximum or minimum leaves no device an empty shard, which a real kernel refuses.",
    when=lambda move: _gathers(move) and has_empty_shard(move.given),
)
accept_waste(
    *("adam_", "adamw_", "sgd_", "update_loss_scaling_", "check_finite_and_unscale_"),
    "coalesce_tensor_",
    reason="An optimizer step keeps its state between steps, so it takes only final values.",
    when=_resolves,
)
accept_waste(
    *("layer_norm", "native_layer_norm", "fast_ln", "fused_rms_norm"),
    *("batch_norm", "native_batch_norm", "sync_batch_norm_", "group_norm", "instance_norm"),
    *("cross_entropy_with_softmax", "c_softmax_with_multi_label_cross_entropy", "label_smooth"),
    reason="Normalisations and losses carry no pending reduction, although they are linear in "
    "their scales, statistics or label weights, which are not partial in practice.",
    when=_resolves,
)
accept_waste(
    *_with_gradients("batch_norm", "sync_batch_norm_"),
    reason="batch_norm shards only the channels, and keeps scale and bias whole. "
    "native_batch_norm shards any axis.",
    when=_gathers,
)
accept_waste(
    *_with_gradients("layer_norm"),
    reason="layer_norm shards only the first axis, which lines up with its flat statistics "
    "whatever the sizes. native_layer_norm shards any leading axis.",
    when=_gathers,
)
accept_waste(
    *("gather_grad", "flash_attn_grad"),
    reason="As in Paddle, this gradient gathers its rows rather than leave a result partial.",
    when=lambda move: _gathers(move) and move.name in ("index", "q"),
)
accept_waste(
    *_with_gradients("flash_attn", "flashmask_attention", "scaled_dot_product_attention"),
    *(*_with_gradients("general_attention", "packed_attention"), "paged_attention"),
    reason="Attention keeps the keys and each head's width whole, as fused kernels need them.",
    when=_gathers_keys_or_width,
)
accept_waste(
    *_with_gradients("conv2d", "conv3d", "depthwise_conv2d", "conv2d_transpose", "pool2d"),
    reason="Spatial axes are whole, since a window in general reaches across shards.",
    when=_gathers_space,
)
accept_waste(
    *("group_norm_grad", "put_along_axis_grad", "pool2d_grad"),
    *("flash_attn_grad", "flashmask_attention_grad"),
    reason="A kernel may read a saved output that the reference does without.",
    when=lambda move: move.name in ("y", "out", "seed_offset", "softmax_lse", "mean", "variance"),
)
accept_waste(
    *_with_gradients("topk", "argsort", "cummax", "cummin", "index_put", "put_along_axis"),
    *_with_gradients("roi_align", "moe_gate_dispatch_auto"),
    reason="Indices, and the axes that they address, are whole, even where one mode of the op "
    "or its gradient could work on a part of them.",
    when=_gathers,
)
accept_waste(
    *_with_gradients("cross_entropy_with_softmax"),
    reason="The classes are whole even without the softmax. c_softmax_with_cross_entropy shards "
    "them.",
    when=lambda move: _gathers(move) and not move.call.use_softmax,
)
accept_waste(
    "p_norm_grad",
    reason="Under an infinite order, a kernel may share the gradient among tied extremes.",
    when=lambda move: _gathers(move) and math.isinf(move.call.porder),
)
accept_waste(
    "pow_grad",
    "native_batch_norm_grad",
    reason="An input that goes unread only for some attributes is laid out as if it were read.",
    when=lambda move: move.name in ("mean_out", "variance_out") or getattr(move.call, "y", 0) == 1,
)


def _aten(ops: str) -> list[str]:
    return _with_gradients(*(f"aten_{op}" for op in ops.split()))


accept_waste(
    *_aten("binary_cross_entropy binary_cross_entropy_with_logits multi_margin_loss"),
    *_aten("conv_transpose3d exp2 index_reduce nextafter polar scatter_reduce xlogy"),
    reason="A pending sum is not carried where it seldom is: in a weight, or in one of many modes.",
    when=_resolves,
)
accept_waste(
    *_aten("bucketize isin searchsorted"),
    reason="What is searched in is small, and every device has all of it.",
    when=_gathers,
)
accept_waste(
    *_aten("linalg_solve_triangular"),
    reason="Only the batch is sharded, as which other axis could be depends on `left`.",
    when=_gathers,
)
