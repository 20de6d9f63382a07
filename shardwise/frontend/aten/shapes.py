"""Ops that make tensors, or rearrange their elements."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from shardwise.frontend.aten.pointwise import Expansion, Operand
from shardwise.frontend.builder import Builder, Number, Tensor, Unmappable


def same(b: Builder, x: Tensor) -> Tensor:
    return x


def convert(b: Builder, x: Tensor, other: Tensor | None = None, copy: bool = False) -> Tensor:
    return b.cast(x)


def copy(b: Builder, x: Tensor, src: Operand) -> Tensor:
    return b.expand(b.cast(src), x.shape)


def fill(b: Builder, x: Tensor, value: Operand) -> Tensor:
    return copy(b, x, value) if isinstance(value, Tensor) else b.full_like(b.detach(x), value)


def filled(value: Number) -> Expansion:
    """A new tensor of one value: `fill_value`, if the call has one."""
    return lambda b, _, size=None, fill_value=value: b.full(b.shape, fill_value, b.dtype)


def filled_like(value: Number) -> Expansion:
    return lambda b, x, fill_value=value: b.full_like(x, fill_value, b.dtype)


def scalar(b: Builder, value: Number) -> Tensor:
    return b.cast(value)


def arange(b: Builder, start: Number, end: Number | None = None, step: Number = 1) -> Tensor:
    return b.arange(0, start, step, b.dtype) if end is None else b.arange(start, end, step, b.dtype)


def linspace(b: Builder, start: Number, end: Number, steps: int) -> Tensor:
    return b.cast(
        b.affine(b.arange(0, steps, 1, "float64"), (end - start) / max(steps - 1, 1), start)
    )


def eye(b: Builder, n: int, m: int | None = None) -> Tensor:
    return b.cast(b.equal(b.unsqueeze(b.arange(0, n), [1]), b.arange(0, b.shape[1])))


def reshape(b: Builder, x: Tensor, **_: Any) -> Tensor:
    """Any op that keeps the elements in their order. The result's shape says all else."""
    return b.reshape(x, b.shape)


def expand(b: Builder, x: Tensor, **_: Any) -> Tensor:
    return b.expand(x, b.shape)


def unsqueeze(b: Builder, x: Tensor, dim: int) -> Tensor:
    return b.unsqueeze(x, [dim % (x.ndim + 1)])


def permute(b: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    return b.transpose(x, [x.axis(dim) for dim in dims])


def swap(b: Builder, x: Tensor, dim0: int = -2, dim1: int = -1) -> Tensor:
    swapped = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return b.transpose(x, [swapped.get(axis, axis) for axis in range(x.ndim)])


def swap_axes(b: Builder, x: Tensor, axis0: int, axis1: int) -> Tensor:
    return swap(b, x, axis0, axis1)


def reverse_axes(b: Builder, x: Tensor) -> Tensor:
    return b.transpose(x, list(reversed(range(x.ndim))))


def move(b: Builder, x: Tensor, source: int | list[int], destination: int | list[int]) -> Tensor:
    moved = {x.axis(to): x.axis(at) for at, to in zip(as_list(source), as_list(destination))}
    rest = (axis for axis in range(x.ndim) if axis not in moved.values())
    return b.transpose(x, [moved[axis] if axis in moved else next(rest) for axis in range(x.ndim)])


def as_list(given: int | Sequence[int]) -> list[int]:
    return [given] if isinstance(given, int) else list(given)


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


def split_sizes(b: Builder, x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    if len(split_sizes) == 1:
        return [x]
    return b.outputs("split", x, split_sizes, x.axis(dim))


def split(b: Builder, x: Tensor, split_size: int | list[int], dim: int = 0) -> list[Tensor]:
    if isinstance(split_size, list):
        return split_sizes(b, x, split_size, dim)
    count, rest = divmod(x.shape[dim], max(split_size, 1))
    return split_sizes(b, x, [split_size] * count + [rest] * (rest > 0 or not count), dim)


def chunk(b: Builder, x: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    return split(b, x, -(-x.shape[dim] // chunks), dim)


def split_evenly(b: Builder, x: Tensor, sections: int, dim: int = 0) -> list[Tensor]:
    size, longer = divmod(x.shape[dim], sections)
    return split_sizes(b, x, [size + (at < longer) for at in range(sections)], dim)


def split_at(b: Builder, x: Tensor, indices: Sequence[int], dim: int = 0) -> list[Tensor]:
    axis = x.axis(dim)
    bounds = [slice(index).indices(x.shape[axis])[1] for index in indices]
    spans = list(pairwise([0, *bounds, x.shape[axis]]))
    if bounds != sorted(bounds):  # the pieces overlap
        return [b.narrow(x, axis, start, max(start, stop)) for start, stop in spans]
    return split_sizes(b, x, [stop - start for start, stop in spans], axis)


def unbind(b: Builder, x: Tensor, dim: int = 0) -> list[Tensor]:
    return b.outputs("unbind", x, x.axis(dim))


def concatenate(b: Builder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # PyTorch skips a tensor of shape [0], whatever the rank of the others.
    kept = [b.cast(x) for x in tensors if x.ndim == len(b.shape)]
    return b.join(kept, kept[0].axis(dim))


def stack(b: Builder, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return b.stack([b.cast(x) for x in tensors], dim % len(b.shape))


def repeat(b: Builder, x: Tensor, repeats: Sequence[int]) -> Tensor:
    return b.tile(x, repeats)


def tile(b: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    return b.tile(x, [1] * (x.ndim - len(dims)) + list(dims))


def repeat_each(
    b: Builder, x: Tensor, repeats: int, dim: int | None = None, output_size: int | None = None
) -> Tensor:
    after = x.ndim if dim is None else x.axis(dim) + 1
    copies = b.expand(b.unsqueeze(x, [after]), (*x.shape[:after], repeats, *x.shape[after:]))
    return b.reshape(copies, b.shape)


def flip(b: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    return b.flip(x, [x.axis(dim) for dim in dims])


def roll(b: Builder, x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    return b.roll(x, shifts, [x.axis(dim) for dim in dims])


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


def pad(
    b: Builder, x: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None
) -> Tensor:
    """`pad` has a pair per axis, from the last axis back. A negative amount crops."""
    amounts = [0] * (2 * x.ndim)
    for axis, before, after in zip(reversed(range(x.ndim)), pad[::2], pad[1::2]):
        x = b.narrow(x, axis, max(-before, 0), x.shape[axis] - max(-after, 0))
        before, after = max(before, 0), max(after, 0)
        if mode == "constant":
            amounts[2 * axis : 2 * axis + 2] = before, after
        else:
            x = b.join(
                [_border(b, x, axis, -before, mode), x, _border(b, x, axis, after, mode)], axis
            )
    if not any(amounts):
        return x
    return b.pad(x, amounts, int(value or 0) if "int" in x.dtype else value or 0)


def _border(b: Builder, x: Tensor, axis: int, reach: int, mode: str) -> Tensor:
    """The elements that continue an axis: before it if `reach` is negative, else after it."""
    size, count = x.shape[axis], abs(reach)
    if mode == "circular" or not count:
        start = size - count if reach < 0 else 0
        return b.narrow(x, axis, start, start + count)
    if mode == "reflect":
        start = 1 if reach < 0 else size - count - 1
        return b.flip(b.narrow(x, axis, start, start + count), [axis])
    start = 0 if reach < 0 else size - 1
    edge = b.narrow(x, axis, start, start + 1)
    return b.expand(edge, (*x.shape[:axis], count, *x.shape[axis + 1 :]))


def pixel_shuffle(b: Builder, x: Tensor, upscale_factor: int) -> Tensor:
    *batch, _, height, width = x.shape
    blocks = b.reshape(x, (*batch, b.shape[-3], upscale_factor, upscale_factor, height, width))
    return b.reshape(move(b, blocks, [-2, -4, -1, -3], [-4, -3, -2, -1]), b.shape)


def broadcast(b: Builder, tensors: Sequence[Tensor]) -> list[Tensor]:
    return [b.expand(x, b.shape) for x in tensors]
