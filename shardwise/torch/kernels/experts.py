"""Experts and grouped products: rows are sorted by group, and each group is one product."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from shardwise.frontend.experts import gated
from shardwise.torch.kernels.table import kernel
from shardwise.torch.routing import AllToAll, Peers, Router


@kernel("experts")
@kernel("experts", variant="routed")
def experts(
    x: Tensor,
    index: Tensor,
    weights: Tensor,
    up: Tensor,
    down: Tensor,
    up_bias: Tensor | None,
    activation: str,
    gate: str,
    transposed: bool,
    alpha: float,
    limit: float,
    shift: float,
    peers: Peers | None,
    all_to_all: AllToAll | None,
) -> tuple[Tensor, ...]:
    router = Router(peers or _alone(0, len(up)), all_to_all, index)
    rows = router.dispatch(x.unsqueeze(1).expand(-1, index.shape[1], -1))
    hidden = _products(rows, up if transposed else up.mT, router.sizes, up_bias)
    inner = gated(hidden, activation, gate, alpha, limit, shift)
    results = router.combine(_products(inner, down if transposed else down.mT, router.sizes))
    return (results * weights.unsqueeze(-1)).sum(1), rows, hidden, results, router.counts


@kernel("experts_grad")
@kernel("experts_grad", variant="routed")
def experts_grad(
    index: Tensor,
    weights: Tensor,
    up: Tensor,
    down: Tensor,
    rows: Tensor,
    hidden: Tensor,
    results: Tensor,
    counts: Tensor,
    out_grad: Tensor,
    activation: str,
    gate: str,
    transposed: bool,
    alpha: float,
    limit: float,
    shift: float,
    peers: Peers | None,
    all_to_all: AllToAll | None,
    needed: Collection[str],
) -> tuple[Any, ...]:
    router = Router(peers or _alone(0, len(up)), all_to_all, index, counts)
    sizes, wide = router.sizes, torch.promote_types(out_grad.dtype, weights.dtype)
    out_grad = out_grad.unsqueeze(1).to(wide)
    results_grad = router.dispatch((out_grad * weights.unsqueeze(-1)).to(results.dtype))
    with torch.enable_grad():
        hidden = hidden.detach().requires_grad_()
        inner = gated(hidden, activation, gate, alpha, limit, shift)
    inner_grad = _products(results_grad, down.mT if transposed else down, sizes)
    (hidden_grad,) = torch.autograd.grad(inner, hidden, inner_grad)
    x_grad = router.combine(_products(hidden_grad, up.mT if transposed else up, sizes)).sum(1)

    def gradient(name: str, given: Tensor, made: Tensor) -> Tensor | None:
        first, second = (given, made) if transposed else (made, given)
        return _outer_sums(first, second, sizes) if name in needed else None

    bias_grad = gradient("up_bias_grad", rows.new_ones(len(rows), 1), hidden_grad)
    return (
        x_grad,
        (results * out_grad).sum(-1),
        gradient("up_grad", rows, hidden_grad),
        gradient("down_grad", inner, results_grad),
        None if bias_grad is None else bias_grad.flatten(1),
    )


@kernel("grouped_matmul")
def grouped_matmul(
    x: Tensor, y: Tensor, group: Tensor, transpose_y: bool, first_group: int, like: Tensor
) -> Tensor:
    router = Router(_alone(first_group, len(y)), None, group.reshape(group.numel(), 1))
    rows = router.dispatch(x.reshape(group.numel(), 1, x.shape[-1]))
    products = _products(rows, y.mT if transpose_y else y, router.sizes)
    return router.combine(products).view(like.shape)


@kernel("grouped_matmul_grad")
def grouped_matmul_grad(
    x: Tensor,
    y: Tensor,
    group: Tensor,
    out_grad: Tensor,
    transpose_y: bool,
    first_group: int,
    needed: Collection[str],
) -> tuple[Tensor | None, Tensor | None]:
    x_grad = y_grad = None
    if "x_grad" in needed:
        x_grad = grouped_matmul(out_grad, y, group, not transpose_y, first_group, x)
    if "y_grad" in needed:
        router = Router(_alone(first_group, len(y)), None, group.reshape(group.numel(), 1))
        first, second = [
            router.dispatch(each.reshape(group.numel(), 1, each.shape[-1]))
            for each in ((out_grad, x) if transpose_y else (x, out_grad))
        ]
        y_grad = _outer_sums(first, second, router.sizes)
    return x_grad, y_grad


def _alone(first: int, count: int) -> Peers:
    held = range(first, first + count)
    return Peers([held], held)


def _products(
    rows: Tensor, matrices: Tensor, sizes: list[int], bias: Tensor | None = None
) -> Tensor:
    made = rows.new_empty(len(rows), matrices.shape[2])
    for at, (own, out) in enumerate(zip(_groups(rows, sizes), _groups(made, sizes))):
        torch.mm(own, matrices[at], out=out)
        if bias is not None:
            out += bias[at]
    return made


def _outer_sums(first: Tensor, second: Tensor, sizes: list[int]) -> Tensor:
    """A group with no row gets zeros."""
    made = first.new_empty(len(sizes), first.shape[1], second.shape[1])
    for left, right, out in zip(_groups(first, sizes), _groups(second, sizes), made):
        torch.mm(left.T, right, out=out)
    return made


def _groups(rows: Tensor, sizes: list[int]) -> tuple[Tensor, ...]:
    return rows.split(sizes) if sizes else ()
