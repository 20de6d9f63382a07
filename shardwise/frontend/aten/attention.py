"""Attention."""

from shardwise.frontend.aten.elementwise import largest
from shardwise.frontend.builder import Builder, Tensor, Unmappable


def attention(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    q, k, v, mask = b.cast(query), b.cast(key), b.cast(value), attn_mask
    if mask and mask.dtype != "bool":
        mask = b.cast(mask)
    has_heads = q.ndim == k.ndim == v.ndim == 4 and k.shape[:2] == v.shape[:2]
    fits = has_heads and q.shape[0] == k.shape[0] and q.shape[1] % k.shape[1] == 0
    if fits and not dropout_p and scale != 0:
        mask = mask and b.reshape(mask, (1,) * (4 - mask.ndim) + mask.shape)
        return b.scaled_dot_product_attention(q, k, v, mask, is_causal, scale or 0.0)

    # Our op draws no random numbers, and knows one rank only.
    if enable_gqa:
        k, v = _for_each_head(b, k, q.shape[-3]), _for_each_head(b, v, q.shape[-3])
    scores = b.matmul(b.affine(q, q.shape[-1] ** -0.5 if scale is None else scale), k, False, True)
    if is_causal:
        if mask:
            raise Unmappable("it is causal and has a mask")
        mask = b.tril(b.full(scores.shape[-2:], True, "bool"))
    if mask and mask.dtype == "bool":
        scores = b.where(mask, scores, b.cast(-largest(b.dtype)))
    elif mask:
        scores = b.add(scores, mask)
    weights = b.softmax(scores)
    out = b.matmul(b.dropout(weights, None, dropout_p) if dropout_p else weights, v)
    if attn_mask and attn_mask.dtype == "bool":  # a query that may see nothing gives zeros
        out = b.multiply(out, b.cast(b.any(attn_mask, [attn_mask.ndim - 1], True)))
    return out


def _for_each_head(b: Builder, x: Tensor, heads: int) -> Tensor:
    """Keys or values, with each head repeated for the query heads that share it."""
    *batch, groups, length, width = x.shape
    shared = b.expand(
        b.unsqueeze(x, [x.ndim - 2]), (*batch, groups, heads // groups, length, width)
    )
    return b.reshape(shared, (*batch, heads, length, width))
