"""Attention, and rotary position embedding."""

from typing import NamedTuple

from shardwise.engine import (
    ONE,
    Band,
    Contraction,
    Description,
    Dim,
    Dims,
    Factor,
    Out,
    Tensor,
    free,
    linear,
    opaque,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import divided, known, statistics_dtype

_FLASH_OUTPUTS = "out softmax softmax_lse seed_offset"

_Diagonals = tuple[int | None, int | None]  # the least and the most that key - query may be


class _Attention(NamedTuple):
    inputs: dict[Tensor | None, Dims]
    out: Dims
    scores: Dims  # batch, query heads, queries, keys
    key_heads: Dim
    queries: Factor
    contractions: list[Contraction]


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    heads_first: bool,
    diagonals: _Diagonals,
    by_position: bool = False,
) -> _Attention:
    """If the mask is causal, or else goes `by_position`, a shard of queries could not apply it."""
    for tensor in q, k, v:
        tensor.expect_rank(4, 4)
    head_axis, row_axis = (1, 2) if heads_first else (2, 1)
    query_heads, key_heads = _heads(q, q.shape[head_axis], k.shape[head_axis])
    batch, keys = free(known(q.shape[0], k.shape[0]), "b"), whole(k.shape[row_axis], "k")
    is_banded = diagonals != (None, None)
    queries = (whole if is_banded or by_position else free)(q.shape[row_axis], "q")
    depth, width = whole(q.shape[3], "d"), whole(v.shape[3], "e")

    def axes(heads: Dim, rows: Dim, last: Dim) -> Dims:
        return [batch, heads, rows, last] if heads_first else [batch, rows, heads, last]

    inputs: dict[Tensor | None, Dims] = {
        q: axes(query_heads, queries, depth),
        k: axes(key_heads, keys, depth),
        v: axes(key_heads, keys, width),
    }
    scores = [batch, query_heads, queries, keys]
    if mask:
        inputs[mask] = mask.broadcast_to(scores)
    band = Band(queries, keys, *diagonals) if is_banded else None
    contractions = [
        Contraction([*scores, depth], [q], [k], band),
        Contraction([*scores, width], [q, k, mask], [v], band),
    ]
    out = axes(query_heads, queries, width)
    return _Attention(inputs, out, scores, key_heads, queries, contractions)


def _heads(q: Tensor, query_count: int, key_count: int) -> tuple[Dim, Dim]:
    """In grouped-query attention, each key head serves a group of consecutive query heads."""
    if query_count == key_count:
        heads = free(query_count, "h")
        return heads, heads
    if key_count == 1:
        return free(query_count, "h"), ONE
    size = divided(query_count, key_count, f"the head axis of {q.name}", "the key heads")
    shared = free(key_count, "h")
    return (shared, free(size, "g", even=True)), shared


def _described(
    v: Tensor, attention: _Attention, extras: list[Out], is_random: bool = False
) -> Description:
    batch, heads, *_ = attention.scores
    return Description(
        attention.inputs,
        [Out(attention.out), *extras],
        [] if is_random else [linear(v)],
        # Sharded queries need all the keys, so an axis that the heads want serves them better.
        priority=[batch, *(heads if isinstance(heads, tuple) else [heads])],
        noise=attention.scores if is_random else None,
        contractions=attention.contractions,
    )


def _log_sum_exp(q: Tensor, attention: _Attention) -> Out:
    return Out(attention.scores[:3], statistics_dtype(q), never_partial=True)


@rule("AttentionInferSpmd", grad="AttentionGradInferSpmd", outputs="out softmax_lse")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None,
    causal: bool = False,
    *_: object,
    dropout: float = 0.0,
    window: int = 0,
    first_query: int = 0,
) -> Description:
    _check_dropout(dropout)
    if window < 0:
        raise ShardingError(f"window is {window}, but it must be a number of keys, or 0 for all")
    lowest = first_query - window + 1 if window else None
    highest = first_query if causal else first_query + window - 1 if window else None
    parts = _attention(q, k, v, attn_mask, heads_first=True, diagonals=(lowest, highest))
    return _described(v, parts, [_log_sum_exp(q, parts)], is_random=dropout > 0)


def _check_dropout(dropout: float) -> None:
    if not 0 <= dropout <= 1:
        raise ShardingError(f"dropout is {dropout}, but a probability must be from 0 to 1")


def _flash_diagonals(q: Tensor, k: Tensor, causal: bool) -> _Diagonals:
    """Flash attention's causal mask ends at the last key."""
    for tensor in q, k:
        tensor.expect_rank(4, 4)
    return None, k.shape[1] - q.shape[1] if causal else None


def _flash(q: Tensor, v: Tensor, parts: _Attention, dropout: float, is_test: bool) -> Description:
    _check_dropout(dropout)
    softmax = Out(parts.scores, never_partial=True)
    extras = [softmax, _log_sum_exp(q, parts), opaque(2, dtype="int64")]
    description = _described(v, parts, extras, is_random=dropout > 0 and not is_test)
    # As in Paddle, the gradient gathers the queries rather than leave k_grad and v_grad partial.
    return description._replace(gradient_gathers=[parts.queries])


@rule(
    *("FlashAttInferSpmd", "FlashAttInferSpmdStatic"),
    grad="FlashAttGradInferSpmd",
    outputs=_FLASH_OUTPUTS,
)
def flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    fixed_seed_offset: Tensor | None,
    attn_mask: Tensor | None,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    *_: object,
) -> Description:
    parts = _attention(q, k, v, attn_mask, False, _flash_diagonals(q, k, causal))
    return _flash(q, v, parts, dropout, is_test)


@rule("FlashMaskInferSpmd", grad="FlashMaskGradInferSpmd", outputs=_FLASH_OUTPUTS)
def flashmask_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    startend_row_indices: Tensor,
    fixed_seed_offset: Tensor | None,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    is_test: bool = False,
    *_: object,
) -> Description:
    parts = _attention(q, k, v, None, False, _flash_diagonals(q, k, causal), by_position=True)
    bounds = startend_row_indices
    bounds.expect_rank(4, 4)
    batch, query_heads, _queries, keys = parts.scores
    heads = query_heads if bounds.shape[1] == q.shape[2] else parts.key_heads
    parts.inputs[bounds] = bounds.broadcast_to([batch, heads, keys, whole(bounds.shape[3])])
    return _flash(q, v, parts, dropout, is_test)


@rule(
    "FusedRopeInferSpmd",
    grad="FusedRopeGradInferSpmd",
    outputs="out_q out_k out_v",
    recover={"q": lambda out_q: out_q, "k": lambda out_k: out_k, "v": lambda out_v: out_v},
)
def rotary_embedding(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    sin: Tensor | None,
    cos: Tensor | None,
    position_ids: Tensor | None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    *_: object,
) -> Description:
    if (sin is None) != (cos is None):
        raise ShardingError("sin and cos go together: give both, or neither")
    rotated = [tensor for tensor in (q, k, v) if tensor]
    for tensor in rotated:
        tensor.expect_rank(4, 4)
    batch_size, length = q.shape[1::-1] if time_major else q.shape[:2]
    table_rows = sin.shape[sin.rank // 2 - 1] if sin and sin.rank > 1 else 0
    # A shard knows its positions only from its ids, or from its own rows of the tables.
    knows_positions = sin is not None and (position_ids is not None or table_rows == length)
    batch, depth = free(batch_size, "b"), whole(q.shape[3], "d")
    time = free(length, "s") if knows_positions else whole(length, "s")
    heads = [free(tensor.shape[2], "h", part=at) for at, tensor in enumerate(rotated)]
    leading = [time, batch] if time_major else [batch, time]
    inputs: dict[Tensor | None, Dims] = {t: [*leading, h, depth] for t, h in zip(rotated, heads)}
    rows = time if knows_positions and position_ids is None else whole(table_rows)
    for table in sin, cos:
        inputs[table] = [ONE, rows, ONE, depth] if table and table.rank > 2 else [rows, depth]
    inputs[position_ids] = [batch, time]
    return Description(
        inputs,
        [Out(inputs[tensor], tensor.dtype) if tensor else None for tensor in (q, k, v)],
        [linear(*rotated)],
        alike=heads,
        gradient_gathers=[time] if position_ids else [],  # as in Paddle
    )
