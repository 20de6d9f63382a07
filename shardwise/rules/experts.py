"""Mixture of experts: sending tokens to experts, and weighing what comes back."""

from shardwise.engine import Description, Out, Tensor, free, linear, reduced, rule, whole
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least, one_of


@rule(
    *("MoECombineInferSpmd", "MoECombineFwdInferSpmd"),
    grad=("MoECombineGradInferSpmd", "MoECombineBwdInferSpmd"),
)
def combine(x: Tensor, combine_weights: Tensor, scatter_index: Tensor) -> Description:
    x.expect_rank(2, 2)
    combine_weights.expect_rank(2, 2)
    slots, width = whole(x.shape[0]), free(x.shape[1], "h")
    routes = [free(combine_weights.shape[0], "s"), reduced(combine_weights.shape[1], "sum", "k")]
    return Description(
        {x: [slots, width], combine_weights: routes, scatter_index: routes},
        [Out([routes[0], width])],
        [linear(x), linear(combine_weights)],
    )


def _tokens(y: Tensor, combine_weights: Tensor) -> Tensor:
    y.expect_rank(3, 3)
    return y.with_shape((*combine_weights.shape[:1], y.shape[2]))


@rule(
    *("MoEGateDispatchInferSpmd", "MoEGateDispatchFwdInferSpmd"),
    grad=("MoEGateDispatchGradInferSpmd", "MoEGateDispatchBwdInferSpmd"),
    outputs="y combine_weights scatter_index expert_offset expert_id",
    recover={
        "x": _tokens,
        "gate_logits": lambda y, combine_weights: combine_weights.with_shape(
            (*combine_weights.shape[:1], y.shape[0])
        ),
    },
)
def gate_dispatch(
    x: Tensor,
    gate_logits: Tensor,
    corr_bias: Tensor | None,
    k: int,
    capacity: int,
    use_pad: bool = True,
) -> Description:
    """A token's slot depends on all the tokens before it, so only the hidden axis is free."""
    x.expect_rank(2, 2)
    gate_logits.expect_rank(2, 2)
    one_of("use_pad", use_pad, [True])  # without padding, y has no axis of experts
    at_least("capacity", 1, capacity)
    if k < 1 or k > gate_logits.shape[1] >= 0:
        raise ShardingError(f"k is {k}, but must be from 1 to the experts of {gate_logits}")
    tokens, picks = whole(x.shape[0], "s"), whole(k, "k")
    experts, width = whole(gate_logits.shape[1], "e", part="gate"), free(x.shape[1], "h", part="x")
    routing = [
        Out([tokens, picks], gate_logits.dtype),
        Out([picks, tokens], "int32"),
        Out([experts], "int64"),
        Out([tokens, picks], "int32"),
    ]
    return Description(
        {x: [tokens, width], gate_logits: [tokens, experts], corr_bias: [experts]},
        [
            Out([experts, whole(capacity), width]),
            *[o._replace(never_partial=True) for o in routing],
        ],
        [linear(x)],
    )
