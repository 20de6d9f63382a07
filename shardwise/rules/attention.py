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
    Shard,
    Tensor,
    Variant,
    free,
    linear,
    opaque,
    product,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import at_least, divided, known, statistics_dtype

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
    is_located: bool = False,
) -> _Attention:
    """A band, or a mask that goes `by_position`, needs all queries, unless a shard `is_located`."""
    for tensor in q, k, v:
        tensor.expect_rank(4, 4)
    head_axis, row_axis = (1, 2) if heads_first else (2, 1)
    query_heads, key_heads = _heads(q, q.shape[head_axis], k.shape[head_axis], is_located)
    batch, keys = free(known(q.shape[0], k.shape[0]), "b"), whole(k.shape[row_axis], "k")
    is_banded = diagonals != (None, None)
    is_whole = (is_banded or by_position) and not (is_located and q.shape[row_axis] >= 0)
    queries = (whole if is_whole else free)(q.shape[row_axis], "q")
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


def _heads(q: Tensor, query_count: int, key_count: int, is_located: bool) -> tuple[Dim, Dim]:
    """In grouped-query attention, each key head serves a group of consecutive query heads."""
    if query_count == key_count:
        heads = free(query_count, "h")
        return heads, heads
    if key_count == 1:
        return free(query_count, "h"), ONE
    size = divided(query_count, key_count, f"the head axis of {q.name}", "the key heads")
    if is_located and size > 0:
        return free(query_count, "h"), free(key_count, "kv")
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


def _located(
    description: Description, heads: Dim, key_heads: Dim, queries: Factor | None
) -> Description:
    """Tells a device which queries it has, if that counts, and which heads, if it shares some."""
    grouped = None
    if isinstance(heads, Factor) and isinstance(key_heads, Factor) and heads is not key_heads:
        grouped = heads, key_heads
    if not (grouped or queries):
        return description

    def parameters(shard: Shard) -> dict[str, object]:
        told: dict[str, object] = {"query_starts": shard.starts(queries)} if queries else {}
        if grouped:
            told["head_starts"], told["key_head_starts"] = map(shard.starts, grouped)
            told["group"] = grouped[0].size // grouped[1].size
        return told

    variant = Variant("located", [queries] if queries else [], parameters, strides=True)
    return description._replace(grouped=grouped, variant=variant, gradient_variant=variant)


def _diagonals(causal: bool, window: int, first_query: int) -> _Diagonals:
    if window < 0:
        raise ShardingError(f"window is {window}, but it must be a number of keys, or 0 for all")
    lowest = first_query - window + 1 if window else None
    return lowest, first_query if causal else first_query + window - 1 if window else None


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
    return general_attention(
        q, k, v, attn_mask, None, None, None, causal, 0, dropout, window, first_query
    )


@rule("GeneralAttentionInferSpmd", grad="GeneralAttentionGradInferSpmd", outputs="out softmax_lse")
def general_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attn_mask: Tensor | None,
    q_segments: Tensor | None,
    k_segments: Tensor | None,
    sinks: Tensor | None,
    causal: bool = False,
    scale: float = 0.0,
    dropout: float = 0.0,
    window: int = 0,
    first_query: int = 0,
    softcap: float = 0.0,
) -> Description:
    """FLOPs take no account of segments, which are data."""
    if (q_segments is None) != (k_segments is None):
        raise ShardingError("q_segments and k_segments go together: give both, or neither")
    _check_dropout(dropout)
    diagonals = _diagonals(causal, window, first_query)
    parts = _attention(q, k, v, attn_mask, heads_first=True, diagonals=diagonals, is_located=True)
    batch, heads, rows, keys = parts.scores
    for extra, dims in (q_segments, [batch, rows]), (k_segments, [batch, keys]), (sinks, [heads]):
        if extra:
            extra.expect_rank(len(dims), len(dims))
            parts.inputs[extra] = extra.broadcast_to(dims)
    description = _described(v, parts, [_log_sum_exp(q, parts)], is_random=dropout > 0)
    queries = parts.queries if (causal or window) and not parts.queries.is_whole else None
    return _located(description, heads, parts.key_heads, queries)


def _packed(
    q: Tensor, k: Tensor, v: Tensor, longest: tuple[int, int], causal: bool, window: int
) -> Description:
    """FLOPs are counted as if each sequence had the `longest` numbers of queries and keys."""
    q.expect_rank(3, 3)
    heads, key_heads = _heads(q, q.shape[1], k.shape[-2], is_located=True)
    queries = (free if q.shape[0] >= 0 else whole)(q.shape[0], "q")
    keys = [whole(size, "k") for size in k.shape[:-2]]
    depth, width = whole(q.shape[2], "d"), whole(v.shape[-1], "e")
    rows, columns = map(whole, longest)
    band = Band(rows, columns, *_diagonals(causal, window, columns.size - rows.size))
    description = Description(
        {q: [queries, heads, depth], k: [*keys, key_heads, depth], v: [*keys, key_heads, width]},
        [
            Out([queries, heads, width]),
            Out([heads, queries], statistics_dtype(q), never_partial=True),
        ],
        [linear(v)],
        priority=heads if isinstance(heads, tuple) else [heads],
        contractions=[
            Contraction([heads, queries, columns, depth], [q], [k], band),
            Contraction([heads, queries, columns, width], [q, k], [v], band),
        ],
    )
    return _located(description, heads, key_heads, None if queries.is_whole else queries)


def _sequences(cu_seqlens: Tensor, *others: tuple[Tensor, int]) -> int:
    """How many there are. Each of the other tensors has that many rows, and some more."""
    cu_seqlens.expect_rank(1, 1)
    if cu_seqlens.shape[0] == 0:
        raise ShardingError(f"{cu_seqlens} is empty, but must start with a 0")
    count = max(cu_seqlens.shape[0] - 1, -1)
    for other, more in others:
        if count >= 0 and other.shape[0] not in (-1, count + more):
            raise ShardingError(
                f"{cu_seqlens} bounds {count} sequences, so {other} must have {count + more} rows"
            )
    return count


def _mean_length(tokens: int, sequences: int) -> int:
    return -1 if min(tokens, sequences) < 0 else -(-tokens // max(sequences, 1))


@rule("PackedAttentionInferSpmd", grad="PackedAttentionGradInferSpmd", outputs="out softmax_lse")
def packed_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int = 0,
    max_seqlen_k: int = 0,
    causal: bool = False,
    scale: float = 0.0,
    window: int = 0,
) -> Description:
    for tensor, rank in (q, 3), (k, 3), (v, 3), (cu_seqlens_k, 1):
        tensor.expect_rank(rank, rank)
    at_least("max_seqlen_q", 0, max_seqlen_q)
    at_least("max_seqlen_k", 0, max_seqlen_k)
    count = _sequences(cu_seqlens_q, (cu_seqlens_k, 1))
    rows = max_seqlen_q or _mean_length(q.shape[0], count)
    return _packed(q, k, v, (rows, max_seqlen_k or _mean_length(k.shape[0], count)), causal, window)


@rule("PagedAttentionInferSpmd")
def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    cu_seqlens_q: Tensor,
    seqlens_k: Tensor,
    block_table: Tensor,
    causal: bool = False,
    scale: float = 0.0,
    window: int = 0,
) -> Description:
    """FLOPs are counted as if each sequence filled its row of the table."""
    for tensor, rank in (q, 3), (k_cache, 4), (v_cache, 4), (seqlens_k, 1), (block_table, 2):
        tensor.expect_rank(rank, rank)
    count = _sequences(cu_seqlens_q, (seqlens_k, 0), (block_table, 0))
    longest = _mean_length(q.shape[0], count), product([block_table.shape[1], k_cache.shape[1]])
    description = _packed(q, k_cache, v_cache, longest, causal, window)
    return description._replace(outputs=description.outputs[:1])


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
