"""Ops that join tensors, or take them apart."""

from collections.abc import Sequence

import torch

from shardwise.torch.kernels.table import kernels

Sizes = Sequence[int]


kernels(
    concat=lambda x, axis: torch.cat(x, axis),
    concat_grad=lambda x, out_grad, axis: list(out_grad.split([t.shape[axis] for t in x], axis)),
    split=lambda x, sections, axis: list(x.split(_stated(sections, x.shape[axis]), axis)),
    split_grad=lambda out_grad, axis: torch.cat(out_grad, axis),
    split_with_num=lambda x, num, axis: list(x.tensor_split(num, axis)),
    split_with_num_grad=lambda out_grad, axis: torch.cat(out_grad, axis),
    stack=lambda x, axis: torch.stack(x, axis),
    stack_grad=lambda out_grad, axis: list(out_grad.unbind(axis)),
    unbind=lambda input, axis: list(input.unbind(axis)),
    unbind_grad=lambda out_grad, axis: torch.stack(out_grad, axis),
)


def _stated(sections: Sizes, size: int) -> list[int]:
    return [size - sum(sections) - 1 if section == -1 else section for section in sections]
