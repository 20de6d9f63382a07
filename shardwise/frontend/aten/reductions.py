"""Ops that reduce some axes away."""

from collections.abc import Sequence
from math import inf, prod

from shardwise.frontend.aten.elementwise import Expansion, accumulated, real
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


def moments(
    b: Builder, x: Tensor, axes: Sequence[int], correction: float = 0
) -> tuple[Tensor, Tensor]:
    """The variance and the mean, with all axes kept, and in single precision at least.

    Unlike ATen's kernel, these parts can be sharded along `axes`.
    """
    x, count = b.cast(real(x), accumulated(x.dtype)), prod(x.shape[axis] for axis in axes)
    # Measured from one of them, equal values have no deviation at all.
    origin = b.amax(b.detach(x), axes, True) if count else b.cast(0, x.dtype)
    x = b.subtract(x, origin)
    mean = b.divide(b.sum(x, axes, keepdim=True), b.cast(count, x.dtype))
    squares = b.sum(b.square(b.subtract(x, mean)), axes, keepdim=True)
    return b.divide(squares, b.cast(max(count - correction, 0), x.dtype)), b.add(mean, origin)


def spread(*, root: bool) -> Expansion:
    """The variance or its root, and the mean."""

    def expand(
        b: Builder,
        x: Tensor,
        dim: Dims = None,
        unbiased: bool = True,
        correction: float | None = None,
        keepdim: bool = False,
    ) -> list[Tensor]:
        out, mean = moments(b, x, _axes(x, dim), unbiased if correction is None else correction)
        if root:  # whose gradient at 0 is 0 in PyTorch
            zero = b.cast(0, out.dtype)
            out = b.sqrt(b.where(b.equal(out, zero), zero, out))
        return [b.reshape(b.cast(each), b.shape) for each in (out, mean)]

    return expand


def vector_norm(
    b: Builder, x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False
) -> Tensor:
    x, axes = b.cast(real(x)), _axes(x, dim)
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


def distance(b: Builder, x: Tensor, other: Tensor, p: float = 2) -> Tensor:
    return vector_norm(b, b.subtract(b.cast(real(x)), b.cast(real(other))), p)
