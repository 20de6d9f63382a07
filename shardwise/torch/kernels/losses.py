"""Softmax and cross entropy."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from shardwise.torch.kernels.reductions import extreme
from shardwise.torch.kernels.table import check_indices, kernel, kernels, only

kernels(
    log_softmax=lambda x, axis: x.log_softmax(axis),
    log_softmax_grad=lambda out, out_grad, axis: out_grad - out.exp() * out_grad.sum(axis, True),
    softmax=lambda x, axis: x.softmax(axis),
    softmax_grad=lambda out, out_grad, axis: out * (out_grad - (out * out_grad).sum(axis, True)),
)
only("cross_entropy_with_softmax", soft_label=(False,), use_softmax=(True,))


@kernel("cross_entropy_with_softmax")
def cross_entropy(input: Tensor, label: Tensor, ignore_index: int, axis: int) -> Any:
    """Hard labels on logits, which is all that the front end asks for."""
    logarithms = input.log_softmax(axis)
    label = label if label.ndim == input.ndim else label.unsqueeze(axis)
    counts = label != ignore_index
    check_indices(label * counts, input.shape[axis], "cross entropy")
    return logarithms.exp(), -logarithms.gather(axis, label.long() * counts).where(counts, 0)


@kernel("cross_entropy_with_softmax", variant="sharded_classes")
def cross_entropy_of_some_classes(
    input: Tensor,
    label: Tensor,
    ignore_index: int,
    axis: int,
    start: int,
    whole: Mapping[str, Sequence[int]],
    all_reduce: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    check_indices(label * (label != ignore_index), whole["input"][axis], "cross entropy")
    shifted = input - all_reduce(extreme(input, [axis], True, largest=True))
    logarithms = shifted - all_reduce(shifted.exp().sum(axis, True)).log()
    _, is_label = _labelled(input, label, ignore_index, axis, start)
    return logarithms.exp(), all_reduce(-logarithms.where(is_label, 0).sum(axis, True))


@kernel("cross_entropy_with_softmax_grad")
@kernel("cross_entropy_with_softmax_grad", variant="sharded_classes")
def cross_entropy_grad(
    label: Tensor, softmax: Tensor, loss_grad: Tensor, ignore_index: int, axis: int, start: int = 0
) -> Tensor:
    counts, is_label = _labelled(softmax, label, ignore_index, axis, start)
    return (softmax - is_label.to(softmax.dtype)) * loss_grad.where(counts, 0)


def _labelled(
    scores: Tensor, label: Tensor, ignore_index: int, axis: int, start: int
) -> tuple[Tensor, Tensor]:
    """Which rows count, and which of their scores here are for their labels."""
    label = label if label.ndim == scores.ndim else label.unsqueeze(axis)
    classes = torch.arange(start, start + scores.shape[axis], device=scores.device)
    classes = classes.view(len(classes), *[1] * (scores.ndim - axis % scores.ndim - 1))
    counts = label != ignore_index
    return counts, counts & (label == classes)
