"""Ops that join tensors, or take them apart."""

from collections.abc import Sequence
from itertools import pairwise

from shardwise.frontend.builder import Builder, Tensor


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
