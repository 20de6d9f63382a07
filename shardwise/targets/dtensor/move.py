"""Takes a DTensor's shard from one layout to another."""

from typing import Any

from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._redistribute import redistribute_local_tensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.distributed.tensor.placement_types import _StridedShard

__all__: list[str] = []


def moved(shard: Tensor, source: DTensorSpec, target: DTensorSpec, is_described: bool) -> Tensor:
    """`is_described` says that shardwise knows which elements each shard of `source` holds."""
    if not has_strides(source) and not has_strides(target):
        return redistribute_local_tensor(shard, source, target)
    if not is_described:
        whole = DTensorSpec(source.mesh, (Replicate(),) * source.mesh.ndim, source.tensor_meta)
        shard, source = redistribute_local_tensor(shard, source, whole), whole
    return _moved_in_strides(shard, source, target)


def has_strides(spec: DTensorSpec) -> bool:
    return any(isinstance(placement, _StridedShard) for placement in spec.placements)


def waited(x: Tensor) -> Tensor:
    return x.wait() if isinstance(x, AsyncCollectiveTensor) else x


def _moved_in_strides(shard: Tensor, source: DTensorSpec, target: DTensorSpec) -> Tensor:
    """Gathers each axis that changes, and cuts it anew.

    DTensor 2.13 orders the steps wrongly where strides meet another mesh axis, and so loses data.
    """
    mesh, pairs = source.mesh, [*enumerate(zip(source.placements, target.placements))]
    changed = {_axis_of(each) for _, (old, new) in pairs if old != new for each in (old, new)}
    changed.discard(None)
    for at, (old, new) in reversed(pairs):
        if old.is_partial() and old != new:
            shard = waited(old._reduce_value(shard, mesh, at))
        elif _axis_of(old) in changed:
            before = (*source.placements[:at], *[Replicate()] * (mesh.ndim - at))
            shape, _ = compute_local_shape_and_global_offset(source.shape, mesh, before, True)
            shard = waited(old._to_replicate_tensor(shard, mesh, at, list(shape)))
    for at, (_, new) in pairs:
        if _axis_of(new) in changed:
            pieces, _ = new._split_tensor(shard, mesh.size(at), with_padding=False)
            shard = pieces[mesh.get_coordinate()[at]]
    return shard


def _axis_of(placement: Any) -> int | None:
    return placement.dim if isinstance(placement, Shard | _StridedShard) else None
