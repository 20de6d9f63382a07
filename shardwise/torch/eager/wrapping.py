"""`DTensor.from_local` and `to_local` with their specs kept, as making one takes most of a call."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

from shardwise.memo import Memo

__all__: list[str] = []

Placements = tuple[Placement, ...]

WHOLE = Replicate()
_specs: Memo[DTensorSpec] = Memo(1 << 12)


def wrapped(shard: Tensor, mesh: DeviceMesh, placements: Placements, shape: Sequence[int]) -> Any:
    key = id(mesh), placements, tuple(shape), shard.stride(), shard.dtype
    spec = _specs.get(key)  # which holds the mesh, and so keeps its `id`
    if spec is None:
        strides, step = [0] * len(shape), 1
        order = range(len(shape))[::-1]
        for axis in order if shard.is_contiguous() else sorted(order, key=shard.stride):
            strides[axis], step = step, step * shape[axis]
        meta = TensorMeta(torch.Size(shape), tuple(strides), shard.dtype)
        spec = _specs.keep(key, DTensorSpec(mesh, placements, meta))
    if shard.requires_grad and torch.is_grad_enabled():
        return _wrap(shard, spec)
    return DTensor(shard.detach(), spec, requires_grad=False)


def shard_of(x: DTensor, gradient: Placements | None = None) -> Tensor:
    """`gradient` has the placements of the shard's gradient, if they are not those of `x`."""
    if x.requires_grad and torch.is_grad_enabled():
        return _unwrap(x, gradient or resolved(x._spec.placements))
    return x._local_tensor.detach()


def resolved(placements: Placements) -> Placements:
    return tuple([WHOLE if type(each) is Partial else each for each in placements])


class _Wrap(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, shard: Tensor, spec: DTensorSpec) -> DTensor:
        ctx.placements = spec.placements
        ctx.set_materialize_grads(False)
        return DTensor(shard.detach(), spec, requires_grad=False)

    @staticmethod
    def backward(ctx: Any, grad: DTensor | None) -> tuple[Tensor | None, None]:
        if grad is None:
            return None, None
        if grad._spec.placements != (wanted := resolved(ctx.placements)):
            grad = grad.redistribute(placements=wanted)
        return shard_of(grad), None


class _Unwrap(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: DTensor, gradient: Placements) -> Tensor:
        ctx.layout = x._spec.mesh, gradient, x._spec.shape
        ctx.set_materialize_grads(False)
        return x._local_tensor.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[DTensor | None, None]:
        return None if grad is None else wrapped(grad, *ctx.layout), None


# What `Function.apply` ends in, after its work for `torch.func`.
apply_function = vars(torch._C._FunctionBase)["apply"]
_wrap, _unwrap = partial(apply_function, _Wrap), partial(apply_function, _Unwrap)
