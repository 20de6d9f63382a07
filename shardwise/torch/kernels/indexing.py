"""Ops that read or write at indices. A negative index counts from the end."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from shardwise.torch.kernels.table import check_indices, kernel, kernels

_SCATTER_REDUCTIONS = {"add": "sum", "mul": "prod", "multiply": "prod"}

kernels(
    gather_nd=lambda x, index: x[index.unbind(-1)].expand(*index.shape[:-1], *_rest(x, index)),
    one_hot=lambda x, num_classes: functional.one_hot(x.long(), num_classes),
)


def _rest(x: Tensor, index: Tensor) -> Sequence[int]:
    return tuple(x.shape[index.shape[-1] :])


def _from_front(index: Tensor, size: int) -> Tensor:
    return torch.where(index < 0, index + size, index).long()


@kernel("embedding")
def embedding(x: Tensor, weight: Tensor, padding_idx: int) -> Tensor:
    rows = functional.embedding(x, weight)
    return rows if padding_idx < 0 else rows.where((x != padding_idx)[..., None], 0)


@kernel("embedding", variant="shifted_ids")
def embedding_of_some_rows(
    x: Tensor, weight: Tensor, padding_idx: int, start: int, whole: Mapping[str, Sequence[int]]
) -> Tensor:
    check_indices(x, whole["weight"][0], "embedding")
    if not len(weight):
        return weight.new_zeros(*x.shape, weight.shape[1])
    is_held = _is_held(x, weight, padding_idx, start)
    return functional.embedding((x - start) * is_held, weight).where(is_held[..., None], 0)


@kernel("embedding_grad")
@kernel("embedding_grad", variant="shifted_ids")
def embedding_grad(
    x: Tensor, weight: Tensor, out_grad: Tensor, padding_idx: int, start: int = 0
) -> Tensor:
    spare = len(weight)  # a further row takes the ids that are not ours
    rows = torch.where(_is_held(x, weight, padding_idx, start), x - start, spare)
    return torch.ops.aten.embedding_dense_backward(out_grad, rows, spare + 1, spare, False)[:spare]


def _is_held(ids: Tensor, weight: Tensor, padding_idx: int, start: int) -> Tensor:
    return (start <= ids) & (ids < start + len(weight)) & (ids != padding_idx)


@kernel("index_select")
def index_select(x: Tensor, index: Tensor, axis: int) -> Tensor:
    picked = x.index_select(axis, _from_front(index.flatten(), x.shape[axis]))
    return picked if index.ndim else picked.squeeze(axis)


@kernel("take_along_axis")
def take_along_axis(arr: Tensor, indices: Tensor, axis: int) -> Tensor:
    sizes = enumerate(zip(arr.shape, indices.shape))
    arr = arr.expand([picks if n == 1 and at != axis % arr.ndim else n for at, (n, picks) in sizes])
    return arr.gather(axis, _from_front(indices, arr.shape[axis] if arr.ndim else 1))


@kernel("put_along_axis")
def put_along_axis(
    arr: Tensor, indices: Tensor, values: Tensor, axis: int, reduce: str, include_self: bool
) -> Tensor:
    places = _from_front(indices, arr.shape[axis] if arr.ndim else 1)
    values = values.expand(places.shape)
    if reduce == "assign":
        return arr.scatter(axis, places, values)
    reduction = _SCATTER_REDUCTIONS.get(reduce, reduce)
    return arr.scatter_reduce(axis, places, values, reduction, include_self=include_self)


@kernel("index_put")
def index_put(x: Tensor, indices: Sequence[Tensor], value: Tensor, accumulate: bool) -> Tensor:
    return x.index_put(tuple(indices), value, accumulate)
