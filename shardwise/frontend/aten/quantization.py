"""Products of quantized matrices."""

from shardwise import dtypes
from shardwise.frontend.builder import Builder, Tensor, Unmappable

_BLOCK = 128  # the one length that PyTorch takes with float32 scales


def scaled_matmul(
    b: Builder,
    x: Tensor,
    mat2: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    if scale_result or dtypes.bits(b.dtype) <= 8:
        raise Unmappable("scaled_matmul does not quantize its result")
    if (scale_a.dtype, scale_b.dtype) != ("float32", "float32"):
        raise Unmappable("its scales are tiled in the order that one GPU's kernel reads them")
    swap = mat2.made_by("transpose")  # as PyTorch wants the second matrix by columns
    (x_scale, x_block), (y_scale, y_block) = _blocks(b, x, scale_a), _blocks(b, mat2, scale_b)
    if swap:
        mat2, y_scale, y_block = swap["x"], b.transpose(y_scale, [1, 0]), y_block[::-1]
    return b.scaled_matmul(x, mat2, x_scale, y_scale, bias, x_block, y_block, bool(swap), b.dtype)


def _blocks(b: Builder, x: Tensor, scale: Tensor) -> tuple[Tensor, list[int]]:
    """The scale as a matrix, and the block's lengths, which PyTorch tells by the shapes."""
    scale = b.reshape(scale, (1, 1)) if scale.ndim < 2 else scale
    return scale, [1 if count in (1, size) else _BLOCK for size, count in zip(x.shape, scale.shape)]


def int8_matmul(b: Builder, x: Tensor, mat2: Tensor, scales: Tensor) -> Tensor:
    return b.weight_only_matmul(x, mat2, b.unsqueeze(scales, [1]), None, None, [1, 1], True)
