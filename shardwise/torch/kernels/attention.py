"""Attention."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import kernel


@kernel("scaled_dot_product_attention")
def attention(
    q: Tensor, k: Tensor, v: Tensor, attn_mask: Tensor | None, causal: bool, scale: float
) -> Any:
    out = functional.scaled_dot_product_attention(
        q, k, v, attn_mask, 0.0, causal, scale=scale or None, enable_gqa=q.shape[1] != k.shape[1]
    )
    return out, None
