"""Quantized tensors, which have a scale for each block of elements, and their products.

`block` has a block's length on each axis, and the last block may be short. A scale's axis of size
1 serves the whole axis, whatever that length is.
"""

from collections.abc import Sequence
from math import lcm
from typing import NamedTuple

from shardwise.engine import (
    ONE,
    Contraction,
    Description,
    Dim,
    Factor,
    Out,
    Tensor,
    free,
    linear,
    reduced,
    rule,
    whole,
)
from shardwise.errors import ShardingError
from shardwise.rules.common import known


class _Axis(NamedTuple):
    """An axis of quantized tensors, and how it appears in each one's scale."""

    elements: Dim
    scales: list[Dim]


def _axis(size: int, name: str, *lengths: int, is_summed: bool = False) -> _Axis:
    """It is cut only between blocks. A length of 0 stands for one scale for the whole axis."""

    def factor(count: int) -> Factor:
        return reduced(count, "sum", name) if is_summed else free(count, name)

    unit = lcm(*filter(None, lengths))
    if unit == 1:
        only = factor(size)
        return _Axis(only, [only if length else ONE for length in lengths])
    if size < 0 or size % unit:  # even shards would cut through blocks
        counts = [_count(size, length) for length in lengths]
        return _Axis(whole(size, name), [ONE if n == 1 else whole(n) for n in counts])
    blocks = factor(size // unit)
    scales: list[Dim] = [
        ONE if not length else blocks if length == unit else (blocks, whole(unit // length))
        for length in lengths
    ]
    return _Axis((blocks, whole(unit, str(unit))), scales)


def _count(size: int, length: int) -> int:
    return 1 if not length else -1 if size < 0 else -(-size // length)


def _lengths(x: Tensor, scale: Tensor, block: Sequence[int], argument: str) -> list[int]:
    """`block`, checked, with 0 for each axis that has one scale."""
    if len(block) != x.rank or min(block, default=1) < 1:
        raise ShardingError(
            f"{argument} is {list(block)}, but must have a length of 1 or more for each axis of {x}"
        )
    counts = list(map(_count, x.shape, block))
    if scale.rank != x.rank or any(
        given not in (1, -1, count) and count >= 0 for given, count in zip(scale.shape, counts)
    ):
        raise ShardingError(
            f"{x} has {counts} blocks of {list(block)}, so {scale} must have that shape, "
            "or 1 on an axis that has one scale"
        )
    return [0 if given == 1 else length for given, length in zip(scale.shape, block)]


@rule("DequantizeInferSpmd")
def dequantize(
    x: Tensor, scale: Tensor, zero_point: Tensor | None, block: Sequence[int], dtype: str
) -> Description:
    axes = [_axis(size, "", n) for size, n in zip(x.shape, _lengths(x, scale, block, "block"))]
    elements, blocks = [axis.elements for axis in axes], [axis.scales[0] for axis in axes]
    return Description(
        {x: elements, scale: blocks, zero_point: blocks},
        [Out(elements, dtype)],
        [linear(scale), linear(x, zero_point)],
    )


def _inner_size(x: Tensor, y: Tensor, transpose_y: bool) -> int:
    x.expect_rank(1)
    y.expect_rank(2, 2)
    ours, theirs = x.shape[-1], y.shape[transpose_y]
    if ours != theirs and min(ours, theirs) >= 0:
        raise ShardingError(
            f"{x} and {y} must agree on the contracted size, but have {ours} and {theirs}"
        )
    return known(ours, theirs)


@rule("WeightOnlyMatmulInferSpmd", grad="WeightOnlyMatmulGradInferSpmd")
def weight_only_matmul(
    x: Tensor,
    weight: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    bias: Tensor | None,
    block: Sequence[int],
    transpose_weight: bool = False,
) -> Description:
    inner, order = _inner_size(x, weight, transpose_weight), -1 if transpose_weight else 1
    k_length, n_length = _lengths(weight, scale, block, "block")[::order]
    m = [free(size, "m") for size in x.shape[:-1]]
    k, (k_blocks,) = _axis(inner, "k", k_length, is_summed=True)
    n, (n_blocks,) = _axis(weight.shape[not transpose_weight], "n", n_length)
    blocks = [k_blocks, n_blocks][::order]
    return Description(
        {x: [*m, k], weight: [k, n][::order], scale: blocks, zero_point: blocks, bias: [n]},
        [Out([*m, n], plus=bias)],
        [linear(x), linear(scale), linear(weight, zero_point)],
        contractions=[Contraction([*m, n, k], [x], [weight])],
    )


@rule("ScaledMatmulInferSpmd")
def scaled_matmul(
    x: Tensor,
    y: Tensor,
    x_scale: Tensor,
    y_scale: Tensor,
    bias: Tensor | None,
    x_block: Sequence[int],
    y_block: Sequence[int],
    transpose_y: bool,
    dtype: str,
) -> Description:
    inner, order = _inner_size(x, y, transpose_y), -1 if transpose_y else 1
    *m_lengths, x_length = _lengths(x, x_scale, x_block, "x_block")
    y_length, n_length = _lengths(y, y_scale, y_block, "y_block")[::order]
    rows = [_axis(size, "m", length) for size, length in zip(x.shape, m_lengths)]
    m = [axis.elements for axis in rows]
    k, (x_blocks, y_blocks) = _axis(inner, "k", x_length, y_length, is_summed=True)
    n, (n_blocks,) = _axis(y.shape[not transpose_y], "n", n_length)
    return Description(
        {
            x: [*m, k],
            y: [k, n][::order],
            x_scale: [*[axis.scales[0] for axis in rows], x_blocks],
            y_scale: [y_blocks, n_blocks][::order],
            bias: [n],
        },
        [Out([*m, n], dtype, plus=bias)],
        [linear(x), linear(y), linear(x_scale), linear(y_scale)],
        contractions=[Contraction([*m, n, k], [x], [y])],
    )
