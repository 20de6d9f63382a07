"""Quantized tensors and their products."""

from collections.abc import Sequence

import numpy as np

from shardwise.sim.reference import Array, reference, sample, tensor
from shardwise.sim.references._axes import sum_to
from shardwise.sim.references.linalg import matmul

_FP8 = "float8_e4m3fn"


def _per_element(per_block: Array, block: Sequence[int], shape: Sequence[int]) -> Array:
    for axis, (length, size) in enumerate(zip(block, shape)):
        if per_block.shape[axis] != 1:
            per_block = per_block.take(np.arange(size) // length, axis)
    return per_block


@reference(
    "dequantize",
    samples=[
        sample(tensor((4, 8), "int4"), (4, 4), tensor((4, 4), "int4"), block=[1, 2]),
        sample(tensor((4, 8, 5), _FP8), (4, 4, 3), None, block=[1, 2, 2]),
        sample(tensor((6, 4), "int8"), (1, 4), None, block=[6, 1]),
    ],
)
def dequantize(x: Array, scale: Array, zero_point: Array | None, block: Sequence[int]) -> Array:
    zero = 0 if zero_point is None else _per_element(zero_point, block, x.shape)
    return np.asarray((x.astype(np.float64) - zero) * _per_element(scale, block, x.shape))


@reference(
    "weight_only_matmul",
    samples=[
        sample((4, 8), tensor((8, 4), "uint4"), (4, 4), tensor((4, 4), "uint4"), (4,), [2, 1]),
        sample((2, 3, 8), tensor((12, 8), _FP8), (4, 4), None, None, [3, 2], True),
        sample((4, 6), tensor((4, 6), "int8"), (4, 1), None, (4,), [1, 6], True),
        sample((4, 7), tensor((7, 5), "float4_e2m1fn"), (4, 3), None, None, [2, 2]),
    ],
)
def weight_only_matmul(
    x: Array,
    weight: Array,
    scale: Array,
    zero_point: Array | None,
    bias: Array | None,
    block: Sequence[int],
    transpose_weight: bool,
) -> Array:
    product = matmul(x, dequantize(weight, scale, zero_point, block), False, transpose_weight)
    return product if bias is None else product + bias


@reference("weight_only_matmul_grad")
def weight_only_matmul_grad(
    weight: Array,
    scale: Array,
    zero_point: Array | None,
    bias: Array | None,
    out_grad: Array,
    block: Sequence[int],
    transpose_weight: bool,
) -> tuple[Array, Array | None]:
    values = dequantize(weight, scale, zero_point, block)
    x_grad = matmul(out_grad, values, False, not transpose_weight)
    return x_grad, None if bias is None else sum_to(out_grad, bias.shape)


@reference(
    "scaled_matmul",
    samples=[
        sample(tensor((4, 8), _FP8), (8, 8), (4, 4), (4, 4), None, [1, 2], [2, 2], True),
        sample(tensor((2, 4, 6), _FP8), (6, 4), (2, 4, 1), (1, 4), (4,), [1, 1, 6], [6, 1]),
        sample((4, 16), (16, 5), (1, 8), (4, 3), (5,), [4, 2], [4, 2]),
        sample((4, 7), (7, 4), (2, 4), (1, 1), None, [2, 2], [7, 4]),
    ],
)
def scaled_matmul(
    x: Array,
    y: Array,
    x_scale: Array,
    y_scale: Array,
    bias: Array | None,
    x_block: Sequence[int],
    y_block: Sequence[int],
    transpose_y: bool,
) -> Array:
    values = dequantize(x, x_scale, None, x_block)
    return weight_only_matmul(values, y, y_scale, None, bias, y_block, transpose_y)
