"""Ops that make tensors, or rearrange their elements."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import kernel, kernels

Sizes = Sequence[int]

kernels(
    concat=lambda x, axis: torch.cat(x, axis),
    concat_grad=lambda x, out_grad, axis: list(out_grad.split([t.shape[axis] for t in x], axis)),
    expand=lambda x, like: x.expand(like.shape),
    expand_grad=lambda out_grad, like: out_grad.sum_to_size(like.shape),
    flip=lambda x, axis: x.flip(axis),
    flip_grad=lambda out_grad, axis: out_grad.flip(axis),
    roll=lambda x, shifts, axis: x.roll(shifts, axis),
    split=lambda x, sections, axis: list(x.split(_stated(sections, x.shape[axis]), axis)),
    split_grad=lambda out_grad, axis: torch.cat(out_grad, axis),
    split_with_num=lambda x, num, axis: list(x.tensor_split(num, axis)),
    split_with_num_grad=lambda out_grad, axis: torch.cat(out_grad, axis),
    stack=lambda x, axis: torch.stack(x, axis),
    stack_grad=lambda out_grad, axis: list(out_grad.unbind(axis)),
    tile=lambda x, repeat_times: x.tile(repeat_times),
    transpose=lambda x, perm: x.permute(perm),
    transpose_grad=lambda out_grad, perm: out_grad.movedim(tuple(range(len(perm))), perm),
    tril=lambda x, diagonal: x.tril(diagonal),
    tril_grad=lambda out_grad, diagonal: out_grad.tril(diagonal),
    triu=lambda x, diagonal: x.triu(diagonal),
    triu_grad=lambda out_grad, diagonal: out_grad.triu(diagonal),
    unbind=lambda input, axis: list(input.unbind(axis)),
    unbind_grad=lambda out_grad, axis: torch.stack(out_grad, axis),
)


def _stated(sections: Sizes, size: int) -> list[int]:
    return [size - sum(sections) - 1 if section == -1 else section for section in sections]


@kernel("assign", "flatten", "reshape", "squeeze", "unsqueeze")
@kernel("squeeze", variant="unchanged")
def reshape(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(like.shape)


@kernel("assign_grad", "flatten_grad", "reshape_grad", "squeeze_grad", "unsqueeze_grad")
def reshape_grad(out_grad: Tensor, like: Tensor) -> Tensor:
    return out_grad.reshape(like.shape)


@kernel("full", "full_like")
def full(value: Any, like: Tensor, device: torch.device) -> Tensor:
    return torch.full(like.shape, value, dtype=like.dtype, device=device)


@kernel("arange")
def arange(start: float, step: float, like: Tensor, device: torch.device) -> Tensor:
    exact = torch.int64 if isinstance(start + step, int) else torch.float64
    return start + step * torch.arange(len(like), dtype=exact, device=device)


@kernel("pad")
def pad(x: Tensor, paddings: Sizes, pad_value: Any) -> Tensor:
    pairs = list(zip(paddings[::2], paddings[1::2]))
    return functional.pad(x, [n for pair in reversed(pairs) for n in pair], value=pad_value)


@kernel("slice")
def slice_(input: Tensor, axes: Sizes, starts: Sizes, ends: Sizes, decrease_axis: Sizes) -> Tensor:
    return strided_slice(input, axes, starts, ends, [1] * len(axes)).squeeze(decrease_axis)


@kernel("strided_slice")
def strided_slice(x: Tensor, axes: Sizes, starts: Sizes, ends: Sizes, strides: Sizes) -> Tensor:
    for axis, *bounds in zip(axes, starts, ends, strides):
        kept = range(x.shape[axis])[slice(*bounds)]
        rising = kept if kept.step > 0 else kept[::-1]
        index = slice(rising.start, rising.stop, rising.step) if kept else slice(0)
        x = x[(slice(None),) * (axis % x.ndim) + (index,)]
        x = x if kept.step > 0 else x.flip(axis)
    return x
