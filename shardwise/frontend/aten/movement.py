"""Ops that move or repeat the elements of one tensor."""

from collections.abc import Sequence
from typing import Any

from shardwise.frontend.aten.elementwise import Expansion
from shardwise.frontend.builder import Builder, Number, Tensor


def expand(b: Builder, x: Tensor, **_: Any) -> Tensor:
    return b.expand(x, b.shape)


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


def repeat(b: Builder, x: Tensor, repeats: Sequence[int]) -> Tensor:
    return b.tile(x, repeats) if all(repeats) else b.full(b.shape, 0, x.dtype)


def tile(b: Builder, x: Tensor, dims: Sequence[int]) -> Tensor:
    return repeat(b, x, [1] * (x.ndim - len(dims)) + list(dims))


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


def pad(
    b: Builder, x: Tensor, pad: Sequence[int], mode: str = "constant", value: Number | None = None
) -> Tensor:
    """`pad` has a pair per axis, from the last axis back. A negative amount crops."""
    amounts = [0] * (2 * x.ndim)
    for axis, before, after in zip(reversed(range(x.ndim)), pad[::2], pad[1::2]):
        crop = max(-before, 0), max(-after, 0)
        before, after = max(before, 0), max(after, 0)
        if mode in ("constant", "circular"):  # the others take their borders from the whole axis
            x, crop = b.narrow(x, axis, crop[0], x.shape[axis] - crop[1]), (0, 0)
        if mode == "constant":
            amounts[2 * axis : 2 * axis + 2] = before, after
        else:
            x = b.join(
                [_border(b, x, axis, -before, mode), x, _border(b, x, axis, after, mode)], axis
            )
            x = b.narrow(x, axis, crop[0], x.shape[axis] - crop[1])
    if not any(amounts):
        return x
    return b.pad(x, amounts, int(value or 0) if "int" in x.dtype else value or 0)


def padded(mode: str) -> Expansion:
    return lambda b, x, padding: pad(b, x, padding, mode)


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
