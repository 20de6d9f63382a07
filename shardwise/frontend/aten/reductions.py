"""Ops that reduce some axes away."""

from collections.abc import Sequence
from math import inf, prod

from shardwise.frontend.aten.elementwise import Expansion
from shardwise.frontend.aten.movement import as_list
from shardwise.frontend.builder import Builder, Tensor

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dim: Dims) -> list[int]:
    """No `dim`, or an empty one, means every axis."""
    given = [] if dim is None or not x.ndim else as_list(dim)
    return sorted(map(x.axis, given)) or list(range(x.ndim))


def reduction(op: str) -> Expansion:
    """Our op of `axis` and `keepdim`, in the result's dtype."""

    def expand(b: Builder, x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        return b.outputs(op, b.cast(x), axis=_axes(x, dim), keepdim=keepdim)[0]

    return expand


def position_of(op: str) -> Expansion:
    def expand(b: Builder, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        x = b.cast(x, "uint8") if x.dtype == "bool" else x
        return b.outputs(op, x, x.axis(dim or 0), keepdim, flatten=dim is None)[0]

    return expand


def extreme(op: str) -> Expansion:
    """An extreme and its position. The gradient goes to that position alone, even in a tie."""

    def expand(b: Builder, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
        at = position_of(op)(b, x, dim, True)
        return [b.reshape(b.take_along_axis(x, at, x.axis(dim)), b.shape), b.reshape(at, b.shape)]

    return expand


def variance_and_mean(
    b: Builder,
    x: Tensor,
    dim: Dims = None,
    unbiased: bool = True,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Tensor]:
    axes = _axes(x, dim)
    mean = b.mean(x, axes, True)
    squares = b.sum(b.square(b.subtract(x, mean)), axes, keepdim=keepdim)
    count = prod(x.shape[axis] for axis in axes) - (unbiased if correction is None else correction)
    return [b.divide(squares, b.cast(max(count, 0))), b.reshape(mean, squares.shape)]


def variance(b: Builder, x: Tensor, **options: object) -> Tensor:
    return variance_and_mean(b, x, **options)[0]  # type: ignore[arg-type]


def deviation(b: Builder, x: Tensor, **options: object) -> Tensor:
    return b.sqrt(variance(b, x, **options))


def vector_norm(
    b: Builder, x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False
) -> Tensor:
    x, axes = b.cast(x), _axes(x, dim)
    if ord in (inf, -inf):
        return b.outputs("amax" if ord > 0 else "amin", b.abs(x), axes, keepdim)[0]
    if ord == 0:
        return b.sum(b.cast(b.not_equal(x, b.cast(0))), axes, keepdim=keepdim)
    if len(axes) == 1:
        return b.p_norm(x, ord, axes[0], 0.0, keepdim)
    return b.reshape(b.p_norm(_merged(b, x, axes), ord, -1, 0.0), b.shape)


def _merged(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """The tensor with these axes as one, at the end."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [*(x.shape[axis] for axis in kept), prod(x.shape[axis] for axis in axes)]
    return b.reshape(b.transpose(x, [*kept, *axes]), shape)


def norm(
    b: Builder, x: Tensor, p: float | None = 2, dim: Dims = None, keepdim: bool = False
) -> Tensor:
    return vector_norm(b, x, 2 if p is None else p, dim, keepdim)
