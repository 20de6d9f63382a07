"""Ops that read or write a slice."""

from shardwise.frontend.builder import Builder, Tensor, Unmappable


def slice_(
    b: Builder,
    x: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    axis = x.axis(dim)
    start, end, _ = slice(start, end).indices(x.shape[axis])
    if step == 1:
        return b.narrow(x, axis, start, max(start, end))
    return b.strided_slice(x, [axis], [start], [max(start, end)], [step])


def narrow(b: Builder, x: Tensor, dim: int, start: int, length: int) -> Tensor:
    start += x.shape[dim] * (start < 0)
    return b.narrow(x, x.axis(dim), start, start + length)


def select(b: Builder, x: Tensor, dim: int, index: int) -> Tensor:
    axis, start = x.axis(dim), index % x.shape[dim]
    return b.slice(x, [axis], [start], [start + 1], decrease_axis=[axis])


def slice_scatter(
    b: Builder,
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    if step != 1:
        raise Unmappable("the slice has a step")
    axis, size = x.axis(dim), x.shape[dim]
    start = slice(start, end).indices(size)[0]
    before, after = b.narrow(x, axis, 0, start), b.narrow(x, axis, start + src.shape[axis], size)
    return b.join([before, b.cast(src), after], axis)


def select_scatter(b: Builder, x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return slice_scatter(b, x, b.unsqueeze(src, [x.axis(dim)]), dim, index)


def difference(
    b: Builder,
    x: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    axis = x.axis(dim)
    x = b.join([b.cast(piece) for piece in (prepend, x, append) if piece], axis)
    for _ in range(n):
        later, earlier = slice_(b, x, axis, 1), slice_(b, x, axis, 0, -1)
        x = b.not_equal(later, earlier) if x.dtype == "bool" else b.subtract(later, earlier)
    return x
