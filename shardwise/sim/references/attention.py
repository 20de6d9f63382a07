"""Attention, and rotary position embedding.

Several query heads may share a key and value head, and are then neighbours.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from shardwise.sim.reference import (
    Array,
    NoValues,
    Values,
    booleans,
    indices,
    reference,
    sample,
    tensor,
    variant,
)
from shardwise.sim.references._axes import sum_to


def _per_query_head(x: Array, q: Array) -> Array:
    return np.repeat(x, q.shape[1] // max(x.shape[1], 1), axis=1)


def _indices(starts: Sequence[int], count: int) -> Array:
    """Those of a shard that is made of equal pieces."""
    return np.ravel(np.add.outer(starts, np.arange(count // len(starts))))


def _reads(
    q: Array,
    k: Array,
    head_starts: Sequence[int] = (0,),
    key_head_starts: Sequence[int] = (0,),
    group: int = 0,
    **_: object,
) -> Array:
    """[query heads, key heads]: whether the one reads the other."""
    group = group or q.shape[1] // max(k.shape[1], 1) or 1
    wanted = _indices(head_starts, q.shape[1]) // group
    return np.asarray(wanted[:, None] == _indices(key_head_starts, k.shape[1]))


class _Attention(NamedTuple):
    """Tensors are [batch, heads, seq, dim]. A query that sees no key gives zeros."""

    q: Array
    k: Array
    v: Array
    mask: Array | None  # added to the scores, or true where a key is seen
    in_band: Array  # [queries, keys]: what a causal mask and a window let through
    reads: Array  # [query heads, key heads]
    scale: float = 0.0
    kept: Array | float = 1.0  # what dropout multiplies the probabilities by
    softcap: float = 0.0
    sinks: Array | float = -np.inf  # [heads, 1, 1]

    def forward(self) -> tuple[Array, Array, Array]:
        """The output, the probabilities, and the logarithm of what they were divided by."""
        scores = self._scores()
        top = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), self.sinks)
        top[top == -np.inf] = 0
        weights = np.exp(scores - top)
        total = np.maximum(weights.sum(-1, keepdims=True) + np.exp(self.sinks - top), 1)
        probabilities = weights / total
        out = (probabilities * self.kept) @ self._per_query_head(self.v)
        return out, probabilities, (top + np.log(total))[..., 0]

    def backward(self, out: Array, lse: Array, grad: Array) -> tuple[Array, Array, Array, Array]:
        """The gradients of q, k, v and the scores."""
        q, k, v = self.q, self.k, self.v
        probabilities = np.exp(self._scores() - lse[..., None])
        weights_grad = grad @ self._per_query_head(v).swapaxes(2, 3) * self.kept
        scores_grad = probabilities * (weights_grad - (grad * out).sum(-1, keepdims=True))
        slopes = 1 - (self._products() / self.softcap) ** 2 if self.softcap else 1
        products_grad = scores_grad * slopes * self._scale()
        return (
            products_grad @ self._per_query_head(k),
            self._per_key_head(products_grad.swapaxes(2, 3) @ q),
            self._per_key_head((probabilities * self.kept).swapaxes(2, 3) @ grad),
            scores_grad,
        )

    def _per_query_head(self, x: Array) -> Array:
        return x[:, self.reads.nonzero()[1]]

    def _per_key_head(self, grad: Array) -> Array:
        return np.asarray(np.einsum("bhkd,hg->bgkd", grad, self.reads))

    def _scale(self) -> float:
        return self.scale or 1 / math.sqrt(max(self.q.shape[3], 1))

    def _products(self) -> Array:
        raw: Array = self.q @ self._per_query_head(self.k).swapaxes(2, 3) * self._scale()
        return self.softcap * np.tanh(raw / self.softcap) if self.softcap else raw

    def _scores(self) -> Array:
        scores = self._products()
        if self.mask is not None:
            scores += np.where(self.mask, 0, -np.inf) if self.mask.dtype == bool else self.mask
        return np.where(self.in_band, scores, -np.inf)


def _band(places: Array, keys: int, causal: bool, window: int = 0) -> Array:
    """`places` has the key at which each query stands."""
    behind = places[:, None] - np.arange(keys)
    return np.asarray(((behind >= 0) | (not causal)) & ((abs(behind) < window) | (not window)))


def _kept(dropout: float, noise: Array | None) -> Array | float:
    return 1.0 if noise is None or not dropout else (noise >= dropout) / ((1 - dropout) or 1)


def _heads_first(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None,
    causal: bool,
    scale: float,
    dropout: float,
    window: int,
    first_query: int,
    noise: Array | None,
    query_starts: Sequence[int] = (0,),
    q_segments: Array | None = None,
    k_segments: Array | None = None,
    sinks: Array | None = None,
    softcap: float = 0.0,
    **heads: Any,
) -> _Attention:
    band = _band(first_query + _indices(query_starts, q.shape[2]), k.shape[2], causal, window)
    if q_segments is not None and k_segments is not None:
        band = band & (q_segments[:, None, :, None] == k_segments[:, None, None])
    options = (
        scale,
        _kept(dropout, noise),
        softcap,
        -np.inf if sinks is None else sinks[:, None, None],
    )
    return _Attention(q, k, v, attn_mask, band, _reads(q, k, **heads), *options)


@variant("located", "scaled_dot_product_attention", "general_attention")
@reference(
    "general_attention",
    samples=[
        sample((2, 4, 6, 2), (2, 2, 6, 2), (2, 2, 6, 2), None, (2, 6), (2, 6), None, True),
        sample((2, 8, 4, 2), (2, 2, 4, 2), (2, 2, 4, 3), None, None, None, (8,), True, window=2),
        sample(
            (3, 2, 4, 2), (3, 2, 3, 2), (3, 2, 3, 2), (3, 1, 1, 3), None, None, None, softcap=0.7
        ),
        sample(
            (2, 2, 4, 2),
            (2, 1, 5, 2),
            (2, 1, 5, 2),
            None,
            (1, 4),
            (2, 5),
            (2,),
            dropout=0.25,
            softcap=2.0,
        ),
    ],
    values=dict.fromkeys(["q_segments", "k_segments"], indices(lambda call: 2)),
)
@reference(
    "scaled_dot_product_attention",
    samples=[
        sample((2, 4, 4, 2), (2, 4, 4, 2), (2, 4, 4, 2), None, causal=True),
        sample((3, 3, 5, 2), (3, 3, 3, 2), (3, 3, 3, 3), (1, 3, 5, 3), scale=0.3),
        sample((2, 8, 2, 2), (2, 2, 4, 2), (2, 2, 4, 2), (2, 1, 1, 4)),
        sample((1, 6, 4, 2), (1, 3, 3, 2), (1, 3, 3, 2), None, causal=True),
        sample((2, 4, 4, 2), (2, 1, 2, 2), (2, 1, 2, 4), tensor((2, 1, 4, 2), values=booleans())),
        sample(
            (2, 4, 8, 2), (2, 2, 8, 2), (2, 2, 8, 2), (2, 1, 1, 8), True, dropout=0.25, window=3
        ),
        sample((1, 2, 4, 2), (1, 2, 7, 2), (1, 2, 7, 2), None, causal=True, first_query=3),
        sample((2, 2, 6, 2), (2, 1, 6, 2), (2, 1, 6, 2), None, window=2),
    ],
)
def scaled_dot_product_attention(noise: Array | None, **call: Any) -> tuple[Array, Array]:
    out, _, lse = _heads_first(noise=noise, **call).forward()
    return out, lse


@variant("located", "scaled_dot_product_attention_grad")
@reference("scaled_dot_product_attention_grad")
def scaled_dot_product_attention_grad(
    out: Array, softmax_lse: Array, out_grad: Array, noise: Array | None, **call: Any
) -> tuple[Array | None, ...]:
    attention = _heads_first(noise=noise, **call)
    attn_mask = attention.mask
    *gradients, scores_grad = attention.backward(out, softmax_lse, out_grad)
    if attn_mask is None:
        return *gradients, None
    if attn_mask.dtype == bool:
        return *gradients, np.zeros_like(attn_mask)
    return *gradients, sum_to(scores_grad, attn_mask.shape)


@variant("located", "general_attention_grad")
@reference("general_attention_grad")
def general_attention_grad(noise: Array | None, **call: Any) -> tuple[Array | None, ...]:
    grads, sinks = scaled_dot_product_attention_grad(noise=noise, **call), call["sinks"]
    if sinks is None:
        return *grads, None
    shares = np.exp(sinks[:, None] - call["softmax_lse"])
    each = -shares * (call["out_grad"] * call["out"]).sum(-1)
    return *grads, sum_to(each.sum((0, 2)), sinks.shape)


def _packed(
    q: Array,
    k: Array,
    v: Array,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    causal: bool,
    scale: float,
    window: int,
    query_starts: Sequence[int] = (0,),
    **heads: Any,
) -> _Attention:
    """A token after the last sequence sees nothing, and is seen by nothing."""
    tokens, keys = _indices(query_starts, len(q)), np.arange(len(k))
    seen = np.zeros((len(q), len(k)), bool)
    for (start, stop), (first, last) in zip(pairwise(cu_seqlens_q), pairwise(cu_seqlens_k)):
        inside = np.outer((start <= tokens) & (tokens < stop), (first <= keys) & (keys < last))
        seen |= inside & _band(tokens - stop + last, len(k), causal, window)
    q, k, v = map(_as_batch, (q, k, v))
    return _Attention(q, k, v, None, seen, _reads(q, k, **heads), scale)


def _as_batch(x: Array) -> Array:
    return x.swapaxes(0, 1)[None]


def _bounds(name: str) -> Values:
    """Sequences of any length, which may be empty, and may leave the last token over."""

    def make(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
        total = max(len(getattr(call, name)) - int(rng.random() < 0.3), 0)
        inner = np.sort(rng.integers(0, total + 1, max(shape[0] - 2, 0)))
        return np.array([0, *inner, total][: shape[0]])

    return Values(make, "int32")


@variant("located", "packed_attention")
@reference(
    "packed_attention",
    samples=[
        sample((8, 4, 2), (8, 4, 2), (8, 4, 2), (4,), (4,), causal=True),
        sample((6, 8, 2), (9, 2, 2), (9, 2, 3), (3,), (3,), 4, 6, True, 0.3, 2),
        sample((7, 6, 2), (5, 3, 2), (5, 3, 2), (3,), (3,)),
        sample((4, 2, 2), (6, 1, 2), (6, 1, 2), (2,), (2,), window=2),
    ],
    values={"cu_seqlens_q": _bounds("q"), "cu_seqlens_k": _bounds("k")},
)
def packed_attention(**call: Any) -> tuple[Array, Array]:
    out, _, lse = _packed(**call).forward()
    return out[0].swapaxes(0, 1), lse[0]


@variant("located", "packed_attention_grad")
@reference("packed_attention_grad")
def packed_attention_grad(
    out: Array, softmax_lse: Array, out_grad: Array, **call: Any
) -> tuple[Array, ...]:
    *grads, _ = _packed(**call).backward(_as_batch(out), softmax_lse[None], _as_batch(out_grad))
    return tuple(grad[0].swapaxes(0, 1) for grad in grads)


@variant("located", "paged_attention")
@reference(
    "paged_attention",
    samples=[
        sample((4, 4, 2), (6, 2, 4, 2), (6, 2, 4, 2), (5,), (4,), (4, 3), causal=True),
        sample((6, 8, 2), (4, 4, 2, 2), (4, 4, 2, 3), (3,), (2,), (2, 2), True, 0.3, 3),
        sample((5, 3, 2), (5, 3, 1, 2), (5, 3, 1, 2), (3,), (2,), (2, 2)),
    ],
    values={
        "cu_seqlens_q": _bounds("q"),
        "seqlens_k": indices(lambda call: call.block_table.shape[1] * call.k_cache.shape[1] + 1),
        "block_table": indices(lambda call: len(call.k_cache)),
    },
)
def paged_attention(
    k_cache: Array, v_cache: Array, seqlens_k: Array, block_table: Array, **call: Any
) -> Array:
    page = k_cache.shape[1]
    sequences, rows = np.nonzero(np.arange(block_table.shape[1] * page) < seqlens_k[:, None])
    k, v = (
        cache[block_table[sequences, rows // page], rows % page] for cache in (k_cache, v_cache)
    )
    return packed_attention(k=k, v=v, cu_seqlens_k=np.cumsum([0, *seqlens_k]), **call)[0]


def _flash(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    dropout: float,
    causal: bool,
    noise: Array | None,
) -> _Attention:
    """Flash attention has seq before heads, and its causal mask ends at the last key."""
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return _heads_first(q, k, v, mask, causal, 0, dropout, 0, k.shape[2] - q.shape[2], noise)


@reference(
    "flash_attn",
    samples=[
        sample((2, 4, 4, 2), (2, 4, 4, 2), (2, 4, 4, 2), None, None, causal=True),
        sample((3, 5, 3, 2), (3, 3, 3, 2), (3, 3, 3, 2), None, (3, 1, 5, 3)),
        sample((2, 2, 8, 2), (2, 4, 2, 2), (2, 4, 2, 2), None, (1, 8, 2, 4)),
        sample((1, 2, 6, 2), (1, 3, 3, 2), (1, 3, 3, 2), None, None, causal=True),
        sample(
            (2, 4, 4, 2), (2, 2, 1, 2), (2, 2, 1, 2), tensor((2,), "int64"), None, 0.25, False, True
        ),
    ],
)
def flash_attn(
    q: Array,
    k: Array,
    v: Array,
    attn_mask: Array | None,
    dropout: float,
    causal: bool,
    return_softmax: bool,
    is_test: bool,
    noise: Array | None,
) -> tuple[Array, Array | NoValues, Array, NoValues]:
    attention = _flash(q, k, v, attn_mask, 0 if is_test else dropout, causal, noise)
    out, probabilities, lse = attention.forward()
    return out.swapaxes(1, 2), probabilities if return_softmax else NoValues(), lse, NoValues()


@reference("flash_attn_grad")
def flash_attn_grad(
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    softmax_lse: Array,
    attn_mask: Array | None,
    out_grad: Array,
    dropout: float,
    causal: bool,
    noise: Array | None,
) -> tuple[Array, ...]:
    attention = _flash(q, k, v, attn_mask, dropout, causal, noise)
    *gradients, _ = attention.backward(out.swapaxes(1, 2), softmax_lse, out_grad.swapaxes(1, 2))
    return tuple(gradient.swapaxes(1, 2) for gradient in gradients)


def _seen(q: Array, startend_row_indices: Array, causal: bool) -> Array:
    """The dense mask. Each key's bounds name the queries that do not see it."""
    bounds = _per_query_head(startend_row_indices, q.swapaxes(1, 2))
    # Whether each query is at or past each bound: [bounds, batch, heads, queries, keys].
    past = np.arange(q.shape[1])[:, None] >= np.moveaxis(bounds, -1, 0)[:, :, :, None]
    if len(past) == 1:
        hidden = past[0]
    elif len(past) == 4:
        hidden = past[0] & ~past[1] | past[2] & ~past[3]
    else:
        hidden = past[0] & ~past[1] if causal else past[0] | ~past[1]
    return np.asarray(~hidden)


def _make_bounds(rng: np.random.Generator, shape: tuple[int, ...], call: Any) -> Array:
    """Ranges of rows that start before they end, and leave most queries some key."""
    bounds = np.sort(rng.integers(0, call.q.shape[1] + 1, shape), axis=-1)
    return bounds if call.causal else np.roll(bounds, shape[-1] // 2, axis=-1)


@reference(
    "flashmask_attention",
    samples=[
        sample((2, 4, 4, 2), (2, 4, 4, 2), (2, 4, 4, 2), (2, 4, 4, 1), None, causal=True),
        sample((3, 5, 3, 2), (3, 5, 3, 2), (3, 5, 3, 2), (3, 1, 5, 2), None),
        sample((2, 4, 4, 2), (2, 4, 2, 2), (2, 4, 2, 2), (2, 2, 4, 2), None, 0.25, causal=True),
        sample((1, 4, 6, 2), (1, 4, 3, 2), (1, 4, 3, 2), (1, 3, 4, 4), None),
    ],
    values={"startend_row_indices": Values(_make_bounds, "int32")},
)
def flashmask_attention(
    q: Array,
    k: Array,
    v: Array,
    startend_row_indices: Array,
    dropout: float,
    causal: bool,
    return_softmax: bool,
    is_test: bool,
    noise: Array | None,
) -> tuple[Array, Array | NoValues, Array, NoValues]:
    mask = _seen(q, startend_row_indices, causal)
    return flash_attn(q, k, v, mask, dropout, causal, return_softmax, is_test, noise)


@reference("flashmask_attention_grad")
def flashmask_attention_grad(
    q: Array,
    k: Array,
    v: Array,
    startend_row_indices: Array,
    out: Array,
    softmax_lse: Array,
    out_grad: Array,
    dropout: float,
    causal: bool,
    noise: Array | None,
) -> tuple[Array, ...]:
    mask = _seen(q, startend_row_indices, causal)
    return flash_attn_grad(q, k, v, out, softmax_lse, mask, out_grad, dropout, causal, noise)


def _quarter_turn(x: Array, use_neox_rotary_style: bool) -> Array:
    """Each pair (a, b) becomes (-b, a). Paddle's neox style pairs neighbours, the other halves."""
    if use_neox_rotary_style:
        return np.stack([-x[..., 1::2], x[..., ::2]], axis=-1).reshape(x.shape)
    first, second = np.split(x, 2, axis=-1)
    return np.concatenate([-second, first], axis=-1)


def _sines_and_cosines(
    q: Array,
    sin: Array | None,
    cos: Array | None,
    position_ids: Array | None,
    time_major: bool,
    rotary_emb_base: float,
    **_: object,
) -> tuple[Array, Array]:
    """Both, in a shape that broadcasts against q."""
    length, width = q.shape[0 if time_major else 1], q.shape[3]
    positions = np.arange(length)[None] if position_ids is None else position_ids
    positions = (positions.T if time_major else positions)[..., None]
    if sin is None or cos is None:
        angles = positions[..., None] / rotary_emb_base ** (np.arange(width) // 2 * 2 / width)
        return np.sin(angles), np.cos(angles)
    if sin.ndim == 4:
        return sin[0, :, 0][positions], cos[0, :, 0][positions]
    return sin[positions], cos[positions]


def _position_count(call: Any) -> int:
    return 16 if call.sin is None else int(call.sin.shape[0 if call.sin.ndim == 2 else 1])


@reference(
    "fused_rotary_position_embedding",
    samples=[
        sample((2, 4, 4, 4), (2, 4, 2, 4), (2, 4, 2, 4), (1, 4, 1, 4), (1, 4, 1, 4), None),
        sample((3, 5, 3, 2), None, None, (5, 2), (5, 2), None, use_neox_rotary_style=False),
        sample((4, 2, 2, 4), (4, 2, 1, 4), None, (6, 4), (6, 4), (2, 4), False, time_major=True),
        sample((4, 3, 2, 4), None, None, (1, 4, 1, 4), (1, 4, 1, 4), None, time_major=True),
        sample((2, 4, 2, 4), (2, 4, 2, 4), None, None, None, None, rotary_emb_base=100.0),
    ],
    values={"position_ids": indices(_position_count)},
)
def rotary_embedding(
    q: Array, k: Array | None, v: Array | None, use_neox_rotary_style: bool, **angles: Any
) -> tuple[Array | None, ...]:
    sin, cos = _sines_and_cosines(q, **angles)
    return tuple(
        None if x is None else x * cos + _quarter_turn(x, use_neox_rotary_style) * sin
        for x in (q, k, v)
    )


@reference("fused_rotary_position_embedding_grad")
def rotary_embedding_grad(
    out_q_grad: Array,
    out_k_grad: Array | None,
    out_v_grad: Array | None,
    use_neox_rotary_style: bool,
    **angles: Any,
) -> tuple[Array | None, ...]:
    sin, cos = _sines_and_cosines(out_q_grad, **angles)
    return tuple(
        None if grad is None else grad * cos - _quarter_turn(grad * sin, use_neox_rotary_style)
        for grad in (out_q_grad, out_k_grad, out_v_grad)
    )
