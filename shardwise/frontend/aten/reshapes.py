"""Ops that give the same elements, in the same order, another shape."""

from typing import Any

from shardwise.frontend.builder import Builder, Tensor


def reshape(b: Builder, x: Tensor, **_: Any) -> Tensor:
    """Any op that keeps the elements in their order. The result's shape says all else."""
    return b.reshape(x, b.shape)


def unsqueeze(b: Builder, x: Tensor, dim: int) -> Tensor:
    return b.unsqueeze(x, [dim % (x.ndim + 1)])
