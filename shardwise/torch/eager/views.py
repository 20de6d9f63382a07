"""Functions that rearrange a sharded tensor, called as those in `layers` are.

A transpose or a slice that moves nothing is DTensor's own view, so a write reaches its base.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Placement

from shardwise.torch.eager.layers import broadcast
from shardwise.torch.eager.placing import (
    Placer,
    axis_of,
    blocks_of,
    cut,
    has_strides,
    placements_of,
)
from shardwise.torch.eager.wrapping import WHOLE, shard_of, wrapped

__all__: list[str] = []

Function = Callable[..., Any]


def reshape(placer: Placer, func: Function, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Never DTensor's own view, which fails where a move has changed the shard's strides."""
    like = func(torch.empty(x.shape, dtype=x.dtype, device="meta"), *args, **kwargs)
    if like.dtype != x.dtype or not isinstance(x, DTensor):
        return NotImplemented
    shape, given = like.shape, placements_of(x)
    source: list[Placement] = []
    target: list[Placement] = []
    for placement in given:
        axis, new = axis_of(placement), placement
        if axis is not None:
            count = placer.count(given, axis)
            new = _reshaped(placement, x.shape, shape, count)
            # Several mesh axes on one tensor axis can only move together, and not in strides.
            shared = [old for old, at in zip(source, target) if axis_of(at) == axis_of(new)]
            is_alone = sum([axis_of(each) == axis for each in given]) == 1
            if any(axis_of(old) != axis for old in shared) or not (is_alone or blocks_of(new) == 1):
                new = WHOLE
        source.append(new if new == WHOLE else placement)
        target.append(new)
    shard = shard_of(placer.placed(x, tuple(source)))
    sizes = list(shape)
    for old, new in zip(source, target):
        axis, at = axis_of(old), axis_of(new)
        if axis is not None and at is not None:
            sizes[at] = shape[at] * shard.shape[axis] // x.shape[axis]
    if tuple(target) == placer.replicated:
        return shard.reshape(sizes).clone()
    return wrapped(shard.reshape(sizes), placer.mesh, tuple(target), shape)


def _reshaped(
    placement: Placement, old: Sequence[int], new: Sequence[int], count: int
) -> Placement:
    """The cut of the new shape that gives each rank the same elements, if there is one."""
    axis = placement.dim
    blocks = prod(old[:axis]) * blocks_of(placement)
    for at, size in enumerate(new):
        before = prod(new[:at])
        if (before, size) == (prod(old[:axis]), old[axis]):
            return cut(at, blocks_of(placement))
        is_even = before and old[axis] % count == 0 and blocks % before == 0
        if is_even and blocks and size % (blocks // before * count) == 0:
            return cut(at, blocks // before)
    return WHOLE


def permute(placer: Placer, func: Function, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Or anything else that leaves each shard's elements as they are."""
    is_plain = isinstance(x, DTensor) and not has_strides(x.placements)
    return func(x, *args, **kwargs) if is_plain else NotImplemented


def index(placer: Placer, func: Function, x: Tensor, key: Any) -> Any:
    items = list(key) if isinstance(key, tuple) else [key]
    is_basic = all(type(item) in (int, slice, type(None), type(...)) for item in items)
    if not is_basic or not isinstance(x, DTensor):
        return NotImplemented
    rest = [slice(None)] * (x.ndim - sum([item is not None and item is not ... for item in items]))
    at = items.index(...) if ... in items else len(items)
    items = [*items[:at], *rest, *items[at + 1 :]]
    sizes = [*x.shape, *[0] * len(items)]
    axes: list[Any] = []
    result: list[Any] = []
    for at, item in enumerate(items):
        size = sizes[len(axes)]
        is_all = isinstance(item, slice) and _is_all(item, size)
        items[at] = slice(None) if is_all else item
        result += [] if isinstance(item, int) else [len(axes) if is_all else None]
        axes += [] if item is None else [len(axes) if is_all else None]
    if len(axes) != x.ndim:
        return NotImplemented
    if not has_strides(x.placements) and placer.agreed([(x, axes)]) == [x.placements]:
        return x[tuple(items)]
    return placer.on_shards(lambda shard: shard[tuple(items)].clone(), [(x, axes)], result)


def _is_all(item: slice, size: int) -> bool:
    starts_first = item.start is None or item.start == 0 or item.start <= -size
    return starts_first and (item.stop is None or item.stop >= size) and item.step in (None, 1)


def split(placer: Placer, func: Function, x: Tensor, *args: Any, **kwargs: Any) -> Any:
    """Along an axis in strides, whole blocks come apart with nothing moved."""
    axis = kwargs.get("dim", args[1] if len(args) > 1 else 0) % x.ndim
    likes = func(torch.empty(x.shape, device="meta"), *args, **kwargs)
    sizes, given = [like.shape[axis] for like in likes], placements_of(x)
    blocks = prod([blocks_of(each) for each in given if axis_of(each) == axis])
    width = x.shape[axis] // blocks
    if blocks == 1 or not all(size and size % width == 0 for size in sizes):
        axes = broadcast(x.ndim)
        axes[axis] = None
        return placer.on_shards(lambda shard: shard.split(sizes, axis), [(x, axes)], axes)
    count = placer.count(given, axis)
    shards = shard_of(placer.placed(x, given)).split([size // count for size in sizes], axis)
    return tuple(
        [
            wrapped(
                shard,
                placer.mesh,
                tuple([cut(axis, size // width) if axis_of(p) == axis else p for p in given]),
                like.shape,
            )
            for shard, size, like in zip(shards, sizes, likes)
        ]
    )


def unbind(placer: Placer, func: Function, x: Tensor, dim: int = 0) -> Any:
    axes = broadcast(x.ndim)
    axes[dim] = None
    result = [axis for axis in axes if axis is not None]
    return placer.on_shards(lambda shard: shard.unbind(dim), [(x, axes)], result)


def concatenate(placer: Placer, func: Function, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    ndim = max([x.ndim for x in tensors])
    axes = broadcast(ndim)
    axes[dim] = None
    # PyTorch skips an empty vector, with which a key/value cache starts.
    operands = [(x, axes if x.ndim == ndim else [None] * x.ndim) for x in tensors]
    return placer.on_shards(lambda *shards: func(shards, dim), operands, axes)


def stack(placer: Placer, func: Function, tensors: Sequence[Tensor], dim: int = 0) -> Any:
    if any(x.shape != tensors[0].shape for x in tensors):
        return NotImplemented
    axes = broadcast(tensors[0].ndim)
    at = dim % (len(axes) + 1)
    result = [*axes[:at], None, *axes[at:]]
    return placer.on_shards(lambda *shards: func(shards, dim), [(x, axes) for x in tensors], result)


def repeat_interleave(
    placer: Placer, func: Function, x: Tensor, repeats: Any, dim: int | None = None
) -> Any:
    if dim is None or not isinstance(repeats, int) or repeats < 1:
        return NotImplemented
    axis, axes = dim % x.ndim, broadcast(x.ndim)
    copies = placer.on_shards(
        lambda shard: torch.stack([shard] * repeats, axis + 1),
        [(x, axes)],
        [*axes[: axis + 1], None, *axes[axis + 1 :]],
    )
    if not isinstance(copies, DTensor):
        return copies.flatten(axis, axis + 1)
    return reshape(placer, Tensor.flatten, copies, axis, axis + 1)
