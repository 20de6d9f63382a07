"""Ops that scan, sort or search along an axis."""

from torch import Tensor

from shardwise.torch.kernels.table import kernel, kernels

kernels(
    argsort=lambda x, axis, descending: tuple(x.sort(dim=axis, descending=descending, stable=True)),
    cummax=lambda x, axis: tuple(x.cummax(axis)),
    cummin=lambda x, axis: tuple(x.cummin(axis)),
    topk=lambda x, k, axis, largest: tuple(x.topk(k, axis, largest)),
)


@kernel("cumsum")
def cumsum(x: Tensor, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Tensor:
    x, axis = (x.flatten(), 0) if flatten else (x, axis)
    sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


@kernel("argsort_grad", "topk_grad", "cummax_grad", "cummin_grad")
def picked_grad(x: Tensor, indices: Tensor, out_grad: Tensor, axis: int) -> Tensor:
    return out_grad.new_zeros(x.shape).scatter_add(axis, indices.long(), out_grad)


@kernel("linear_recurrence")
def linear_recurrence(decay: Tensor, x: Tensor, axis: int) -> Tensor:
    decay, out = decay.movedim(axis, 0), x.movedim(axis, 0).clone()
    for step in range(1, len(out)):
        out[step].addcmul_(decay[step], out[step - 1])
    return out.movedim(0, axis)


@kernel("linear_recurrence_grad")
def linear_recurrence_grad(
    decay: Tensor, out: Tensor, out_grad: Tensor, axis: int
) -> tuple[Tensor, Tensor]:
    """The same recurrence, from the end."""
    x_grad = linear_recurrence(decay.flip(axis).roll(1, axis), out_grad.flip(axis), axis).flip(axis)
    before = out.roll(1, axis)
    before.movedim(axis, 0)[:1] = 0
    return x_grad * before, x_grad
