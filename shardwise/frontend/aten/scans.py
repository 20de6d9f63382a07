"""Ops that scan, sort or search along an axis."""

from shardwise.frontend.aten.elementwise import Expansion
from shardwise.frontend.builder import Builder, Tensor


def along(op: str) -> Expansion:
    """Our op that runs along one axis, in the result's dtype."""
    return lambda b, x, dim, half_to_float=False: b.outputs(op, b.cast(x), x.axis(dim))


def sort(
    b: Builder, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False
) -> list[Tensor]:
    return b.outputs("argsort", x, x.axis(dim), descending, bool(stable))


def argsort(
    b: Builder, x: Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> Tensor:
    return sort(b, x, dim, descending, stable)[1]


def topk(
    b: Builder, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    return b.outputs("topk", x, k, x.axis(dim), largest, sorted)


def linear_recurrence(b: Builder, decay: Tensor, x: Tensor, axis: int) -> Tensor:
    return b.linear_recurrence(decay, x, axis)
