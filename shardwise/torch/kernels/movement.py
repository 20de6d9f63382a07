"""Ops that move or repeat the elements of one tensor."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import kernel, kernels

Sizes = Sequence[int]


kernels(
    expand=lambda x, like: x.expand(like.shape),
    expand_grad=lambda out_grad, like: out_grad.sum_to_size(like.shape),
    flip=lambda x, axis: x.flip(axis),
    flip_grad=lambda out_grad, axis: out_grad.flip(axis),
    roll=lambda x, shifts, axis: x.roll(shifts, axis),
    tile=lambda x, repeat_times: x.tile(repeat_times),
    transpose=lambda x, perm: x.permute(perm),
    transpose_grad=lambda out_grad, perm: out_grad.movedim(tuple(range(len(perm))), perm),
    tril=lambda x, diagonal: x.tril(diagonal),
    tril_grad=lambda out_grad, diagonal: out_grad.tril(diagonal),
    triu=lambda x, diagonal: x.triu(diagonal),
    triu_grad=lambda out_grad, diagonal: out_grad.triu(diagonal),
)


@kernel("pad")
def pad(x: Tensor, paddings: Sizes, pad_value: Any) -> Tensor:
    pairs = list(zip(paddings[::2], paddings[1::2]))
    return functional.pad(x, [n for pair in reversed(pairs) for n in pair], value=pad_value)
