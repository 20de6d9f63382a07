"""Matrix products."""

from shardwise.frontend.aten.elementwise import conjugate
from shardwise.frontend.builder import Builder, Number, Tensor, Unmappable


def unflattened(x: Tensor) -> Tensor:
    """The tensor whose leading axes were merged to give this matrix, or else the matrix.

    Working on that one keeps batch and sequence apart, so that each can have its own sharding.
    """
    earlier = x.made_by("reshape")
    if earlier and x.ndim == 2 and earlier["x"].ndim > 2 and earlier["x"].shape[-1] == x.shape[-1]:
        x = earlier["x"]
    return x


def untransposed(x: Tensor) -> tuple[Tensor, bool]:
    """The tensor before a swap of its last two axes, and whether there was one."""
    earlier = x.made_by("transpose")
    if earlier and list(earlier["perm"]) == [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]:
        return earlier["x"], True
    return x, False


def _times_weight(
    b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None, transposed: bool
) -> Tensor:
    rows, stored, weight = b.cast(unflattened(x)), weight.made_by("dequantize"), b.cast(weight)
    is_layer = weight.ndim == 2 and (not bias or bias.shape == b.shape[-1:])
    if stored and is_layer:
        parts = stored["x"], stored["scale"], stored["zero_point"], bias and b.cast(bias)
        return b.reshape(b.weight_only_matmul(rows, *parts, stored["block"], transposed), b.shape)
    if bias and is_layer:
        return b.reshape(b.linear_v2(rows, weight, b.cast(bias), transposed), b.shape)
    product = b.reshape(b.matmul(rows, weight, transpose_y=transposed and weight.ndim > 1), b.shape)
    return b.add(product, b.cast(bias)) if bias else product


def linear(b: Builder, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _times_weight(b, x, weight, bias, True)


def matmul(b: Builder, x: Tensor, **other: Tensor) -> Tensor:
    """ATen's products each have their own name for the second operand."""
    y, transposed = untransposed(*other.values())
    if y.ndim == 2:
        return _times_weight(b, x, y, None, transposed)
    return b.matmul(b.cast(x), b.cast(y), transpose_y=transposed)


def add_matmul(
    b: Builder, bias: Tensor, beta: Number = 1, alpha: Number = 1, **operands: Tensor
) -> Tensor:
    x, y = operands.values()
    if (beta, alpha, y.ndim) == (1, 1, 2):
        weight, transposed = untransposed(y)
        return _times_weight(b, x, weight, bias, transposed)
    return _plus(b, matmul(b, x, other=y), alpha, bias, beta)


def add_batch_matmuls(
    b: Builder, bias: Tensor, batch1: Tensor, batch2: Tensor, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    return _plus(b, b.einsum([b.cast(batch1), b.cast(batch2)], "bij,bjk->ik"), alpha, bias, beta)


def add_outer(
    b: Builder, bias: Tensor, vec1: Tensor, vec2: Tensor, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    if b.dtype == "bool":
        raise Unmappable("its operands are truth values")
    return _plus(b, outer(b, vec1, vec2), alpha, bias, beta)


def _plus(b: Builder, product: Tensor, alpha: Number, bias: Tensor, beta: Number) -> Tensor:
    product = b.affine(product, alpha)
    return b.add(product, b.affine(b.cast(bias), beta)) if beta else product  # 0 hides a NaN


def conjugate_dot(b: Builder, x: Tensor, other: Tensor) -> Tensor:
    return matmul(b, conjugate(b, x), other=other)


def outer(b: Builder, x: Tensor, vec2: Tensor) -> Tensor:
    return b.multiply(b.unsqueeze(b.cast(x), [1]), b.cast(vec2))
