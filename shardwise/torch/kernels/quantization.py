"""Quantized tensors and their products, computed in float32 or more, on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shardwise.torch.kernels.table import kernel


def _widened(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


def _per_element(per_block: Tensor, block: Sequence[int], shape: Sequence[int]) -> Tensor:
    per_block = _widened(per_block)
    for axis, (length, size) in enumerate(zip(block, shape)):
        if per_block.shape[axis] != 1:
            per_block = per_block.repeat_interleave(length, axis).narrow(axis, 0, size)
    return per_block


def _values(x: Tensor, scale: Tensor, zero_point: Tensor | None, block: Sequence[int]) -> Tensor:
    zero = 0 if zero_point is None else _per_element(zero_point, block, x.shape)
    return (_widened(x) - zero) * _per_element(scale, block, x.shape)


@kernel("dequantize")
def dequantize(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, block: Sequence[int], like: Tensor
) -> Tensor:
    return _values(x, scale, zero_point, block).to(like.dtype)


@kernel("weight_only_matmul")
def weight_only_matmul(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    bias: Tensor | None,
    block: Sequence[int],
    transpose_weight: bool,
) -> Tensor:
    values = _values(weight, scale, zero_point, block)
    wide = torch.promote_types(x.dtype, values.dtype)
    product = x.to(wide) @ (values.T if transpose_weight else values).to(wide)
    return (product if bias is None else product + bias).to(x.dtype)


@kernel("weight_only_matmul_grad")
def weight_only_matmul_grad(
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    bias: Tensor | None,
    out_grad: Tensor,
    block: Sequence[int],
    transpose_weight: bool,
) -> tuple[Tensor, Tensor | None]:
    quantized = weight, scale, zero_point
    x_grad = weight_only_matmul(out_grad, *quantized, None, block, not transpose_weight)
    return x_grad, None if bias is None else out_grad.sum_to_size(bias.shape)


@kernel("scaled_matmul")
def scaled_matmul(
    x: Tensor,
    y: Tensor,
    x_scale: Tensor,
    y_scale: Tensor,
    bias: Tensor | None,
    x_block: Sequence[int],
    y_block: Sequence[int],
    transpose_y: bool,
    like: Tensor,
) -> Tensor:
    values = _values(x, x_scale, None, x_block)
    return weight_only_matmul(values, y, y_scale, None, bias, y_block, transpose_y).to(like.dtype)
