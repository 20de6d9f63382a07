"""Mixture of experts: sending tokens to experts, and weighing what comes back."""

from shardwise.engine import (
    AllToAll,
    Contraction,
    Description,
    Dim,
    Out,
    Tensor,
    Variant,
    free,
    linear,
    reduced,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least, one_of

ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu", "relu2")
GATES = ("halves", "interleaved", "none")


@rule("ExpertsInferSpmd", grad="ExpertsGradInferSpmd", outputs="out rows hidden results counts")
def experts(
    x: Tensor,
    index: Tensor,
    weights: Tensor,
    up: Tensor,
    down: Tensor,
    up_bias: Tensor | None,
    activation: str = "silu",
    gate: str = "halves",
    transposed: bool = False,
    *_: object,
) -> Description:
    """A token has a row for each pick. It goes to its expert's device, and a result returns."""
    for tensor, rank in (x, 2), (index, 2), (up, 3), (down, 3):
        tensor.expect_rank(rank, rank)
    one_of("activation", activation, ACTIVATIONS)
    one_of("gate", gate, GATES)
    t, k = free(x.shape[0], "t"), reduced(index.shape[1], "sum", "k")
    e, h = reduced(up.shape[0], "sum", "e"), whole(x.shape[1], "h")
    n, g = free(down.shape[1 + transposed], "n"), whole(1 if gate == "none" else 2, "g")
    f = reduced(down.shape[2 - transposed], "sum", "f")
    wide: Dim = f if gate == "none" else (g, f) if gate == "halves" else (f, g)

    def routed(there: Dim, back: Dim) -> Variant:
        trips = [AllToAll([t, k, there], "dispatch"), AllToAll([t, k, back], "combine")]
        return Variant("routed", [e], all_to_alls=trips)

    def saved(*dims: Dim, dtype: str | None = None, is_ragged: bool = False) -> Out:
        return Out(dims, dtype, never_partial=True, is_opaque=True, is_ragged=is_ragged)

    return Description(
        {
            x: [t, h],
            index: [t, k],
            weights: [t, k],
            up: [e, h, wide] if transposed else [e, wide, h],
            down: [e, f, n] if transposed else [e, n, f],
            up_bias: [e, wide],
        },
        [
            Out([t, n]),
            saved(t, k, h, is_ragged=True),
            saved(t, k, g, f, is_ragged=True),
            saved(t, k, n),
            saved(e, dtype="int64"),
        ],
        variant=routed(h, n),
        gradient_variant=routed(n, h),
        contractions=[
            Contraction([t, k, g, f, h], [x], [up]),
            Contraction([t, k, f, n], [x, up, up_bias], [down]),
        ],
        routed=(t, e),
    )


@rule("GroupedMatmulInferSpmd", grad="GroupedMatmulGradInferSpmd")
def grouped_matmul(
    x: Tensor, y: Tensor, group: Tensor, transpose_y: bool = False, first_group: int = 0
) -> Description:
    """A device gives zeros for the rows of groups that it does not hold."""
    x.expect_rank(1)
    y.expect_rank(3, 3)
    rows, groups = x.factors()[:-1], reduced(y.shape[0], "sum", "g")
    k, n = reduced(x.shape[-1], "sum", "k"), free(y.shape[2 - transpose_y], "n")
    return Description(
        {x: [*rows, k], y: [groups, n, k] if transpose_y else [groups, k, n], group: rows},
        [Out([*rows, n])],
        [linear(x), linear(y)],
        located=[groups],
        local=lambda shard: {"first_group": first_group + shard.start(groups)},
        contractions=[Contraction([*rows, k, n], [x], [y])],
    )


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
