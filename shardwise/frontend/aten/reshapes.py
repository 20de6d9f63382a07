"""Ops that give the same elements, in the same order, another shape."""

from math import prod
from typing import Any

from shardwise.frontend.builder import Builder, Tensor


def reshape(b: Builder, x: Tensor, **_: Any) -> Tensor:
    """Any op that keeps the elements in their order. The result's shape says all else."""
    return b.reshape(x, b.shape)


def unsqueeze(b: Builder, x: Tensor, dim: int) -> Tensor:
    return b.unsqueeze(x, [dim % (x.ndim + 1)])


def resize(b: Builder, x: Tensor, **_: Any) -> Tensor:
    """Elements that are new have no defined value."""
    count, wanted = prod(x.shape), prod(b.shape)
    kept = b.narrow(b.reshape(x, [count]), 0, 0, min(count, wanted))
    return b.reshape(b.join([kept, b.full([max(wanted - count, 0)], 0, x.dtype)], 0), b.shape)
