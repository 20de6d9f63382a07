"""Experts, and the grouped products that they are made of."""

from typing import Any

from shardwise.frontend.aten.linalg import untransposed
from shardwise.frontend.builder import Builder, Tensor, Unmappable


def experts(b: Builder, x: Tensor, up_bias: Tensor | None = None, **arguments: Any) -> Tensor:
    return b.experts(x, up_bias=up_bias, **arguments)


def grouped_matmul(b: Builder, x: Tensor, **arguments: Any) -> Tensor:
    return b.grouped_matmul(x, **arguments)


def by_offsets(
    b: Builder, x: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, **other: Any
) -> Tensor:
    """The rows are sorted by group, and `offs` has the end of each group."""
    y = other.get("mat2") or other["weight"]
    if offs is None or bias or (x.ndim, y.ndim) != (2, 3) or x.dtype != b.dtype:
        raise Unmappable("grouped_matmul takes rows in groups, a matrix for each, and no bias")
    rows = b.unsqueeze(b.arange(0, x.shape[0], 1, offs.dtype), [1])
    group = b.sum(b.cast(b.greater_equal(rows, offs), "int64"), [1])
    y, transposed = untransposed(y)
    return b.grouped_matmul(x, y, group, transposed)
