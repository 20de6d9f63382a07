"""Attention. What PyTorch's fused kernels cannot do in one call is done in blocks of queries."""

from collections.abc import Collection, Iterator
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.noise import Noise
from shardwise.torch.kernels.table import DRAW_IN_BLOCKS, kernel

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
    first_query: int
    noise: Tensor | Noise | None

    def forward(self) -> Tensor:
        blocks = [self._attend(block, *self._parts(block)) for block in self._blocks()]
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks, 2)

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
        count, keys, place = self.q.shape[2], self.k.shape[2], self.first_query
        if not self.dropout and self._needs_no_band(place, count, keys):
            yield _Block(_ALL, _ALL, place)
            return
        copies = self.q.shape[0] * (self.q.shape[1] if self.dropout else 1)
        step = max(_BLOCK_ELEMENTS // max(copies * keys, 1), 1)
        for start in range(0, max(count, 1), step):
            stop = min(start + step, count)
            first = max(place + start - self.window + 1, 0) if self.window else 0
            ahead = 0 if self.causal else self.window - 1 if self.window else keys - place
            seen = slice(first, max(place + stop + ahead, first))
            yield _Block(slice(start, stop), seen, place + start - first)

    def _needs_no_band(self, place: int, count: int, keys: int) -> bool:
        """Whether the window hides nothing, and PyTorch's `is_causal` is ours."""
        if 0 < self.window < max(place + count, keys - place):
            return False
        return not self.causal or (place == 0 and self.attn_mask is None)

    def _attend(
        self, block: _Block, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        count, keys, causal = q.shape[2], k.shape[2], self.causal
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


@kernel("scaled_dot_product_attention")
def attention(**call: Any) -> Any:
    return _described(call).forward(), None


@kernel("scaled_dot_product_attention_grad")
def attention_grad(out_grad: Tensor, needed: Collection[str], **call: Any) -> Any:
    return _described(call).backward(out_grad, needed)


def _described(call: dict[str, Any]) -> _Attention:
    return _Attention(**{name: call[name] for name in _Attention._fields if name in call})
