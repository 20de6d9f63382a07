"""Paddle runs these ops only on a GPU, so they are compared with PyTorch's."""

import numpy as np
import pytest

from shardwise import registry
from shardwise.verify import run_whole
from tests.references.harness import Torch, check, check_slopes


def _attend(q, k, v, mask=None, **options):
    functional = pytest.importorskip("torch").nn.functional
    return functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **options)


def _flash(q, k, v, mask, causal):
    if causal:
        queries, keys = q.shape[1], k.shape[1]
        later = q.new_full((queries, keys), -np.inf).triu(keys - queries + 1)
        mask = later if mask is None else mask + later
    return _attend(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask).transpose(1, 2)


def _without_dropout(example):
    return example.noise is None


def test_attention_agrees_with_torch():
    def peer(q, k, v, attn_mask, causal, scale, window, first_query):
        if not window and not first_query:
            return _attend(q, k, v, attn_mask, is_causal=causal, scale=scale or None)
        seen = q.new_ones(q.shape[2], k.shape[2]).tril(first_query + (not causal) * (window - 1))
        seen = seen.triu(first_query - window + 1) if window else seen
        return _attend(q, k, v, seen.bool(), scale=scale or None)

    check("scaled_dot_product_attention", Torch(), peer, only=_without_dropout)


def test_general_attention_agrees_with_its_definition():
    def peer(q, k, v, attn_mask, q_segments, k_segments, sinks, causal, window, softcap):
        k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        scores = q @ k.mT / q.shape[3] ** 0.5
        scores = softcap * (scores / softcap).tanh() if softcap else scores
        seen = q.new_ones(scores.shape).tril(0 if causal else 99).triu(1 - (window or 99)).bool()
        if q_segments is not None:
            seen = seen & (q_segments[:, None, :, None] == k_segments[:, None, None])
        weights = (scores if attn_mask is None else scores + attn_mask).exp() * seen
        rest = 1e-100 if sinks is None else sinks.exp()[:, None, None]
        return weights / (weights.sum(-1, keepdim=True) + rest) @ v

    check("general_attention", Torch(), peer, only=_without_dropout)


def _each_sequence(q, bounds, keys, values, causal, scale, window):
    out = q.new_zeros(*q.shape[:2], values[0].shape[2])
    for start, stop, k, v in zip(bounds, bounds[1:], keys, values):
        shift, seen = len(k) - int(stop - start), q.new_ones(stop - start, len(k))
        seen = seen.tril(shift + window - 1).triu(shift - window + 1) if window else seen
        seen = seen.tril(shift) if causal else seen
        heads_first = [x.transpose(0, 1) for x in (q[start:stop], k, v)]
        out[start:stop] = _attend(*heads_first, seen.bool(), scale=scale or None).transpose(0, 1)
    return out


def test_packed_attention_agrees_with_torch_on_each_sequence():
    def peer(q, k, v, cu_seqlens_q, cu_seqlens_k, causal, scale, window):
        keys, values = (x.tensor_split(cu_seqlens_k[1:].tolist()) for x in (k, v))
        return _each_sequence(q, cu_seqlens_q, keys, values, causal, scale, window)

    check("packed_attention", Torch(), peer)


def test_paged_attention_agrees_with_torch_on_each_sequence():
    def peer(q, k_cache, v_cache, cu_seqlens_q, seqlens_k, block_table, **options):
        keys, values = (
            [cache[pages].flatten(0, 1)[:length] for pages, length in zip(block_table, seqlens_k)]
            for cache in (k_cache, v_cache)
        )
        return _each_sequence(q, cu_seqlens_q, keys, values, **options)

    check("paged_attention", Torch(), peer)


def test_flash_attention_agrees_with_torch():
    def peer(q, k, v, attn_mask, causal):
        return _flash(q, k, v, attn_mask, causal)

    check("flash_attn", Torch(), peer, only=_without_dropout)


def test_flashmask_attention_agrees_with_a_dense_mask():
    def hidden_rows(bounds, causal):
        if len(bounds) == 4:
            return slice(*bounds[:2]), slice(*bounds[2:])
        if len(bounds) == 1:
            return (slice(bounds[0], None),)
        return (slice(*bounds),) if causal else (slice(bounds[0], None), slice(bounds[1]))

    def peer(q, k, v, startend_row_indices, causal):
        batch, heads, keys, _ = startend_row_indices.shape
        mask = q.new_zeros(batch, heads, q.shape[1], keys)
        for b, h, key in np.ndindex(batch, heads, keys):
            for rows in hidden_rows(startend_row_indices[b, h, key].tolist(), causal):
                mask[b, h, rows, key] = -np.inf
        return _flash(q, k, v, mask.repeat_interleave(q.shape[2] // heads, 1), causal)

    check("flashmask_attention", Torch(), peer, only=_without_dropout)


@pytest.mark.parametrize("op", ["flash_attn", "flashmask_attention"])
def test_gradient_with_dropout(op):
    check_slopes(op, only=lambda example: not _without_dropout(example))


def test_dropout_scales_the_probabilities_that_it_keeps():
    q, k = np.zeros((1, 1, 1, 1)), np.zeros((1, 2, 1, 1))
    v = np.array([3.0, 100.0]).reshape(k.shape)
    call = dict(q=q, k=k, v=v, fixed_seed_offset=None, attn_mask=None, dropout=0.25)
    outputs = run_whole(registry.get("flash_attn"), call, np.array([0.9, 0.1]).reshape(1, 1, 1, 2))
    assert outputs["out"].item() == pytest.approx(0.5 * 3 / 0.75)
    assert outputs["softmax_lse"].item() == pytest.approx(np.log(2))


def test_rotary_embedding_multiplies_pairs_as_complex_numbers():
    torch = Torch()

    def rotated(x, sin, cos, neighbours):
        half = x.shape[-1] // 2
        a, b = (
            (slice(0, None, 2), slice(1, None, 2))
            if neighbours
            else (slice(half), slice(half, None))
        )
        out, pairs = x.new_zeros(x.shape), torch.module.complex(x[..., a], x[..., b])
        # The samples' tables are any numbers, so the two of a pair may have different angles.
        out[..., a] = (pairs * (cos[..., a] + 1j * sin[..., a])).real
        out[..., b] = (pairs * (cos[..., b] + 1j * sin[..., b])).imag
        return out

    def peer(q, k, v, sin, cos, position_ids, use_neox_rotary_style, time_major, rotary_emb_base):
        time, width = 0 if time_major else 1, q.shape[-1]
        steps = torch.module.arange(q.shape[time])
        if sin is None:
            rates = q.new_tensor([rotary_emb_base ** (-at / width) for at in range(0, width, 2)])
            angles = (steps[:, None] * rates).repeat_interleave(2, 1)
            sin, cos = angles.sin(), angles.cos()
        rows = steps[None] if position_ids is None else position_ids
        sin, cos = (t.view(-1, 1, width)[rows].movedim(1, time) for t in (sin, cos))
        return [x if x is None else rotated(x, sin, cos, use_neox_rotary_style) for x in (q, k, v)]

    check("fused_rotary_position_embedding", torch, peer)
