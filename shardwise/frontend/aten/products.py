"""Matrix products and attention."""

from collections.abc import Sequence

from shardwise.frontend.aten.pointwise import largest
from shardwise.frontend.builder import Builder, Number, Tensor, Unmappable


def unflattened(x: Tensor) -> Tensor:
    """The tensor whose leading axes were merged to give this matrix, or else the matrix.

    Working on that one keeps batch and sequence apart, so that each can have its own sharding.
    """
    earlier = x.made_by("reshape")
    if earlier and x.ndim == 2 and earlier["x"].ndim > 2 and earlier["x"].shape[-1] == x.shape[-1]:
        x = earlier["x"]
    return x


def _untransposed(x: Tensor) -> tuple[Tensor, bool]:
    """The tensor before a swap of its last two axes, and whether there was one."""
    earlier = x.made_by("transpose")
    if earlier and list(earlier["perm"]) == [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]:
        return earlier["x"], True
    return x, False


def _times_weight(
    b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool
) -> Tensor:
    rows, weight = b.cast(unflattened(x)), b.cast(weight)
    if bias and weight.ndim == 2 and bias.shape == b.shape[-1:]:
        return b.reshape(b.linear_v2(rows, weight, b.cast(bias), transposed), b.shape)
    product = b.reshape(b.matmul(rows, weight, transpose_y=transposed and weight.ndim > 1), b.shape)
    return b.add(product, b.cast(bias)) if bias else product


def linear(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _times_weight(b, x, weight, bias, True)


def matmul(b: Builder, x: Tensor, **other: Tensor) -> Tensor:
    """ATen's products each have their own name for the second operand."""
    y, transposed = _untransposed(*other.values())
    if y.ndim == 2:
        return _times_weight(b, x, y, None, transposed)
    return b.matmul(b.cast(x), b.cast(y), transpose_y=transposed)


def add_matmul(
    b: Builder, bias: Tensor, beta: Number = 1, alpha: Number = 1, **operands: Tensor
) -> Tensor:
    x, y = operands.values()
    if (beta, alpha, y.ndim) == (1, 1, 2):
        weight, transposed = _untransposed(y)
        return _times_weight(b, x, weight, bias, transposed)
    product = b.affine(matmul(b, x, other=y), alpha)
    return b.add(product, b.affine(b.cast(bias), beta)) if beta else product  # 0 hides a NaN


def outer(b: Builder, x: Tensor, vec2: Tensor) -> Tensor:
    return b.multiply(b.unsqueeze(b.cast(x), [1]), b.cast(vec2))


def einsum(b: Builder, equation: str, tensors: Sequence[Tensor], path: object = None) -> Tensor:
    return b.einsum([b.cast(x) for x in tensors], equation.replace(" ", ""))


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
