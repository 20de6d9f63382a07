"""Attention. What PyTorch's fused kernels cannot do in one call is done in blocks of queries."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from math import inf, prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import DRAW_IN_BLOCKS, check_indices, kernel
from shardwise.torch.noise import Noise

_BLOCK_ELEMENTS = 2**24  # of one block's mask, or of its scores if they are written out
_ALL = slice(None)


class _Block(NamedTuple):
    """Some queries, and the keys that any of them sees."""

    rows: slice
    keys: slice
    place: int  # the key at which the first query stands, counted from the first of `keys`

    def into(self, name: str, x: Tensor) -> tuple[slice, ...]:
        """Into q, k, v, or a tensor that broadcasts to the scores."""
        if name in ("q", "k", "v"):
            return _ALL, _ALL, self.rows if name == "q" else self.keys
        pairs = zip((_ALL, _ALL, self.rows, self.keys)[4 - x.ndim :], x.shape)
        return tuple([_ALL if size == 1 else part for part, size in pairs])


class _Attention(NamedTuple):
    # q, k and v, and those of attn_mask, q_segments, k_segments and sinks that there are
    tensors: Mapping[str, Tensor]
    spans: Sequence[_Block]  # of neighbouring queries; those in none see nothing
    key_heads: Sequence[int] | None  # if not all: those that equal groups of query heads read
    causal: bool
    scale: float
    window: int
    dropout: float = 0.0
    softcap: float = 0.0
    noise: Tensor | Noise | None = None

    def forward(self) -> Tensor:
        blocks, q = list(self._blocks()), self.tensors["q"]
        if [block.rows for block in blocks] == [slice(0, q.shape[2])]:
            return self._attend(blocks[0], self._parts(blocks[0]))
        out = q.new_zeros(*q.shape[:3], self.tensors["v"].shape[3])
        for block in blocks:
            out[:, :, block.rows] = self._attend(block, self._parts(block))
        return out

    def backward(self, out_grad: Tensor, needed: Collection[str]) -> dict[str, Tensor]:
        """Run each block again, and differentiate it."""
        grads = {
            name: torch.zeros_like(x, dtype=torch.promote_types(x.dtype, torch.float32))
            for name, x in self.tensors.items()
            if f"{name}_grad" in needed and x.is_floating_point()
        }
        for block in self._blocks() if grads else ():
            parts = {name: x.detach() for name, x in self._parts(block).items()}
            leaves = [parts[name].requires_grad_() for name in grads]
            with torch.enable_grad():
                out = self._attend(block, parts)
            terms = torch.autograd.grad(
                out, leaves, out_grad[:, :, block.rows], materialize_grads=True
            )
            for (name, grad), term in zip(grads.items(), terms):
                grad[block.into(name, grad)] += term
        return grads

    @property
    def _is_written_out(self) -> bool:
        return bool(self.dropout or self.softcap or "sinks" in self.tensors)

    def _parts(self, block: _Block) -> dict[str, Tensor]:
        return {name: x[block.into(name, x)] for name, x in self.tensors.items()}

    def _blocks(self) -> Iterator[_Block]:
        copies = prod(self.tensors["q"].shape[: 1 + self._is_written_out])
        for rows, keys, place in self.spans:
            count, length = rows.stop - rows.start, keys.stop - keys.start
            is_fused = self._is_fused(place, count, length)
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

    def _is_fused(self, place: int, count: int, keys: int) -> bool:
        """Whether PyTorch's kernel needs no mask of ours: its `is_causal` says all."""
        if self._is_written_out or "q_segments" in self.tensors:
            return False
        if 0 < self.window < max(place + count, keys - place):
            return False
        return not self.causal or (place == 0 and "attn_mask" not in self.tensors)

    def _attend(self, block: _Block, parts: Mapping[str, Tensor]) -> Tensor:
        q, k, v, mask, causal = (
            parts["q"],
            parts["k"],
            parts["v"],
            parts.get("attn_mask"),
            self.causal,
        )
        if self.key_heads is not None:
            k, v = k[:, self.key_heads], v[:, self.key_heads]
        if not self._is_fused(block.place, q.shape[2], k.shape[2]):
            mask, causal = _both(mask, self._seen(block.place, parts)), False
        if mask is not None and q.shape[1] != k.shape[1]:  # fused kernels take one or the other
            k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
        if mask is not None and self._is_written_out:
            weights = self._weights(block, q, k, mask, parts.get("sinks"))
            return (weights @ v.to(weights.dtype)).to(q.dtype)
        is_grouped = q.shape[1] != k.shape[1]
        return functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, scale=self.scale or None, enable_gqa=is_grouped
        )

    def _seen(self, place: int, parts: Mapping[str, Tensor]) -> Tensor:
        seen = parts["q"].new_ones(parts["q"].shape[2], parts["k"].shape[2], dtype=torch.bool)
        if self.window:
            seen = seen.triu(place - self.window + 1).tril(place + self.window - 1)
        seen = seen.tril(place) if self.causal else seen
        return (
            seen & (parts["q_segments"] == parts["k_segments"]) if "q_segments" in parts else seen
        )

    def _weights(
        self, block: _Block, q: Tensor, k: Tensor, mask: Tensor, sinks: Tensor | None
    ) -> Tensor:
        """As in fused kernels, they have at least 32 bits, and a query that sees nothing has 0."""
        wide = torch.promote_types(q.dtype, torch.float32)
        scores = q.to(wide) * (self.scale or max(q.shape[3], 1) ** -0.5) @ k.to(wide).mT
        if self.softcap:
            scores = self.softcap * (scores / self.softcap).tanh()
        scores = scores.where(mask, -inf) if mask.dtype == torch.bool else scores + mask
        if sinks is not None:
            scores = torch.cat([scores, sinks.to(wide).expand(*scores.shape[:3], 1)], 3)
        sees = (scores != -inf).any(-1, keepdim=True)
        weights = scores.where(sees, 0).softmax(-1)[..., : k.shape[2]] * sees
        if self.dropout:
            assert self.noise is not None
            kept = self.noise[_ALL, _ALL, block.rows, block.keys] >= self.dropout
            weights = weights * kept / (1 - self.dropout or 1)
        return weights


def _both(mask: Tensor | None, band: Tensor) -> Tensor:
    if mask is None:
        return band
    return mask & band if mask.dtype == torch.bool else mask.where(band, -inf)


_BATCHED = "scaled_dot_product_attention", "general_attention"
_BATCHED_GRADS = [f"{op}_grad" for op in _BATCHED]
DRAW_IN_BLOCKS.update(_BATCHED, _BATCHED_GRADS)

# How each optional tensor lines up with the scores.
_AS_SCORES: dict[str, Any] = {
    "attn_mask": ...,
    "q_segments": (_ALL, None, _ALL, None),
    "k_segments": (_ALL, None, None),
    "sinks": (_ALL, None, None),
}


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
    tensors = {
        name: call[name][at] for name, at in _AS_SCORES.items() if call.get(name) is not None
    }
    tensors |= {name: call[name] for name in "qkv"}
    options = {name: call[name] for name in _Attention._fields if name in call}
    return _Attention(tensors, spans, _key_heads(call, q.shape[1], k.shape[1]), **options)


@kernel(*_BATCHED)
@kernel(*_BATCHED, variant="located")
def attention(**call: Any) -> Any:
    return _batched(call).forward(), None


@kernel(*_BATCHED_GRADS)
@kernel(*_BATCHED_GRADS, variant="located")
def attention_grad(out_grad: Tensor, needed: Collection[str], **call: Any) -> Any:
    grads = _batched(call).backward(out_grad, needed)
    sinks_grad = grads["sinks"].flatten() if "sinks" in grads else None
    return *map(grads.get, ("q", "k", "v", "attn_mask")), sinks_grad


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
    tensors = dict(zip("qkv", map(_as_batch, (q, k, v))))
    return _Attention(tensors, spans, heads, call["causal"], call["scale"], call["window"])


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
    return tuple([_as_tokens(grads[name]) if name in grads else None for name in "qkv"])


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
