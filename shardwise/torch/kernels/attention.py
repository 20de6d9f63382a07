"""Attention. What PyTorch's fused kernels cannot do in one call is done in blocks of queries."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.noise import Noise
from shardwise.torch.kernels.table import DRAW_IN_BLOCKS, check_indices, kernel

_BLOCK_ELEMENTS = 2**24  # of one block's mask, or with dropout its scores
_ALL = slice(None)


class _Block(NamedTuple):
    """Some queries, and the keys that any of them sees."""

    rows: slice
    keys: slice
    place: int  # the key at which the first query stands, counted from the first of `keys`

    def indices(self, mask: Tensor | None) -> list[tuple[slice, ...]]:
        """Into q, k, v and the mask, if there is one."""
        found: list[tuple[slice, ...]] = [
            (_ALL, _ALL, part) for part in (self.rows, self.keys, self.keys)
        ]
        if mask is not None:
            pairs = zip((_ALL, _ALL, self.rows, self.keys)[4 - mask.ndim :], mask.shape)
            found.append(tuple([_ALL if size == 1 else part for part, size in pairs]))
        return found


class _Attention(NamedTuple):
    q: Tensor
    k: Tensor
    v: Tensor
    attn_mask: Tensor | None
    causal: bool
    scale: float
    dropout: float
    window: int
    noise: Tensor | Noise | None
    spans: Sequence[_Block]  # of neighbouring queries; those in none see nothing
    key_heads: Sequence[int] | None  # if not all: those that equal groups of query heads read

    def forward(self) -> Tensor:
        blocks = list(self._blocks())
        if [block.rows for block in blocks] == [slice(0, self.q.shape[2])]:
            return self._attend(blocks[0], *self._parts(blocks[0]))
        out = self.q.new_zeros(*self.q.shape[:3], self.v.shape[3])
        for block in blocks:
            out[:, :, block.rows] = self._attend(block, *self._parts(block))
        return out

    def backward(self, out_grad: Tensor, needed: Collection[str]) -> tuple[Tensor | None, ...]:
        """Run each block again, and differentiate it."""
        grads = {
            at: torch.zeros_like(x, dtype=torch.promote_types(x.dtype, torch.float32))
            for at, (name, x) in enumerate(zip(self._fields, self._inputs))
            if f"{name}_grad" in needed and x.is_floating_point()
        }
        for block in self._blocks() if grads else ():
            parts = [x.detach() for x in self._parts(block)]
            leaves = [parts[at].requires_grad_() for at in grads]
            with torch.enable_grad():
                out = self._attend(block, *parts)
            terms = torch.autograd.grad(
                out, leaves, out_grad[:, :, block.rows], materialize_grads=True
            )
            for (at, grad), term in zip(grads.items(), terms):
                grad[block.indices(self.attn_mask)[at]] += term
        return tuple(map(grads.get, range(4)))

    @property
    def _inputs(self) -> list[Tensor]:
        return [x for x in (self.q, self.k, self.v, self.attn_mask) if x is not None]

    def _parts(self, block: _Block) -> list[Tensor]:
        return [x[index] for x, index in zip(self._inputs, block.indices(self.attn_mask))]

    def _blocks(self) -> Iterator[_Block]:
        copies = self.q.shape[0] * (self.q.shape[1] if self.dropout else 1)
        for rows, keys, place in self.spans:
            count, length = rows.stop - rows.start, keys.stop - keys.start
            is_fused = not self.dropout and self._needs_no_band(place, count, length)
            step = count if is_fused else _BLOCK_ELEMENTS // max(copies * length, 1)
            for start in range(0, count, max(step, 1)):
                stop = min(start + max(step, 1), count)
                first = max(place + start - self.window + 1, 0) if self.window else 0
                ahead = 0 if self.causal else self.window - 1 if self.window else length - place
                if first < (last := min(place + stop + ahead, length)):
                    own = slice(rows.start + start, rows.start + stop)
                    yield _Block(
                        own, slice(keys.start + first, keys.start + last), place + start - first
                    )

    def _needs_no_band(self, place: int, count: int, keys: int) -> bool:
        """Whether the window hides nothing, and PyTorch's `is_causal` is ours."""
        if 0 < self.window < max(place + count, keys - place):
            return False
        return not self.causal or (place == 0 and self.attn_mask is None)

    def _attend(
        self, block: _Block, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        count, keys, causal = q.shape[2], k.shape[2], self.causal
        if self.key_heads is not None:
            k, v = k[:, self.key_heads], v[:, self.key_heads]
        if self.dropout or not self._needs_no_band(block.place, count, keys):
            mask, causal = _both(mask, self._band(block.place, count, keys)), False
        if mask is not None and q.shape[1] != k.shape[1]:  # fused kernels take one or the other
            k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        if self.dropout:
            assert self.noise is not None and mask is not None
            kept = self.noise[_ALL, _ALL, block.rows, block.keys] >= self.dropout
            return _dropped(q, k, v, mask, self.scale, kept) / (1 - self.dropout or 1)
        is_grouped = q.shape[1] != k.shape[1]
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, scale=self.scale or None, enable_gqa=is_grouped
        )

    def _band(self, place: int, count: int, keys: int) -> Tensor:
        band = torch.ones(count, keys, dtype=torch.bool, device=self.q.device)
        if self.window:
            band = band.triu(place - self.window + 1).tril(place + self.window - 1)
        return band.tril(place) if self.causal else band


def _both(mask: Tensor | None, band: Tensor) -> Tensor:
    if mask is None:
        return band
    return mask & band if mask.dtype == torch.bool else mask.where(band, -inf)


def _dropped(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float, kept: Tensor) -> Tensor:
    """As in fused kernels, scores have at least 32 bits, and a query that sees nothing gives 0."""
    wide = torch.promote_types(q.dtype, torch.float32)
    scores = q.to(wide) * (scale or max(q.shape[3], 1) ** -0.5) @ k.to(wide).mT
    scores = scores.where(mask, -inf) if mask.dtype == torch.bool else scores + mask
    sees = (scores != -inf).any(-1, keepdim=True)
    weights = scores.where(sees, 0).softmax(-1) * (kept & sees)
    return (weights @ v.to(wide)).to(q.dtype)


DRAW_IN_BLOCKS.update(["scaled_dot_product_attention", "scaled_dot_product_attention_grad"])


def _pieces(starts: Sequence[int], count: int) -> list[range]:
    return [range(start, start + count // len(starts)) for start in starts]


def _key_heads(call: dict[str, Any], heads: int, key_heads: int) -> list[int] | None:
    """A device that shares key heads with others may hold some that it does not read."""
    if "group" not in call:
        return None
    held = [head for piece in _pieces(call["key_head_starts"], key_heads) for head in piece]
    own = _pieces(call["head_starts"], heads)
    read = [held.index(head // call["group"]) for piece in own for head in piece]
    runs = [(head, len(list(run))) for head, run in groupby(read)]
    if len({length for _, length in runs}) == 1:
        read = [head for head, _ in runs]
    return None if read == list(range(key_heads)) else read


def _batched(call: dict[str, Any]) -> _Attention:
    q, k = call["q"], call["k"]
    spans = [
        _Block(
            slice(at * len(own), (at + 1) * len(own)),
            slice(0, k.shape[2]),
            call["first_query"] + own.start,
        )
        for at, own in enumerate(_pieces(call.get("query_starts", (0,)), q.shape[2]))
    ]
    given = {name: call[name] for name in _Attention._fields if name in call}
    return _Attention(**given, spans=spans, key_heads=_key_heads(call, q.shape[1], k.shape[1]))


@kernel("scaled_dot_product_attention")
@kernel("scaled_dot_product_attention", variant="located")
def attention(**call: Any) -> Any:
    return _batched(call).forward(), None


@kernel("scaled_dot_product_attention_grad")
@kernel("scaled_dot_product_attention_grad", variant="located")
def attention_grad(out_grad: Tensor, needed: Collection[str], **call: Any) -> Any:
    return _batched(call).backward(out_grad, needed)


def _packed(call: dict[str, Any], k: Tensor, v: Tensor, key_bounds: list[int]) -> _Attention:
    q, query_bounds, spans = call["q"], call["cu_seqlens_q"].tolist(), []
    for name, bounds, total in (
        ("query", query_bounds, call["whole"]["q"][0]),
        ("key", key_bounds, len(k)),
    ):
        if bounds[0] or sorted(bounds) != bounds or bounds[-1] > total:
            raise IndexError(f"attention: {name} bounds must rise from 0 to at most {total}")
    for at, own in enumerate(_pieces(call.get("query_starts", (0,)), len(q))):
        shift = at * len(own) - own.start
        for (start, stop), (first, last) in zip(pairwise(query_bounds), pairwise(key_bounds)):
            if rows := range(max(start, own.start), min(stop, own.stop)):
                local = slice(rows.start + shift, rows.stop + shift)
                spans.append(_Block(local, slice(first, last), last - first - (stop - rows.start)))
    heads = _key_heads(call, q.shape[1], k.shape[1])
    q, k, v = map(_as_batch, (q, k, v))
    return _Attention(
        q, k, v, None, call["causal"], call["scale"], 0, call["window"], None, spans, heads
    )


def _as_batch(x: Tensor) -> Tensor:
    return x.transpose(0, 1)[None]


def _as_tokens(x: Tensor) -> Tensor:
    return x[0].transpose(0, 1)


@kernel("packed_attention")
@kernel("packed_attention", variant="located")
def packed_attention(k: Tensor, v: Tensor, cu_seqlens_k: Tensor, **call: Any) -> Any:
    return _as_tokens(_packed(call, k, v, cu_seqlens_k.tolist()).forward()), None


@kernel("packed_attention_grad")
@kernel("packed_attention_grad", variant="located")
def packed_attention_grad(k: Tensor, v: Tensor, cu_seqlens_k: Tensor, **call: Any) -> Any:
    attention = _packed(call, k, v, cu_seqlens_k.tolist())
    grads = attention.backward(_as_batch(call["out_grad"]), call["needed"])
    return tuple([None if grad is None else _as_tokens(grad) for grad in grads[:3]])


@kernel("paged_attention")
@kernel("paged_attention", variant="located")
def paged_attention(
    k_cache: Tensor, v_cache: Tensor, seqlens_k: Tensor, block_table: Tensor, **call: Any
) -> Tensor:
    count, page = k_cache.shape[:2]
    room = torch.arange(block_table.shape[1] * page, device=seqlens_k.device)
    check_indices(seqlens_k, len(room) + 1, "paged_attention's seqlens_k")
    sequences, rows = (room < seqlens_k[:, None]).nonzero(as_tuple=True)
    pages = block_table[sequences, rows // page]
    check_indices(pages, count, "paged_attention's block_table")
    k, v = k_cache[pages, rows % page], v_cache[pages, rows % page]
    return _as_tokens(_packed(call, k, v, [0, *accumulate(seqlens_k.tolist())]).forward())
