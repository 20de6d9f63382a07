"""To and from PyTorch's `DeviceMesh` and DTensor placements."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

from shardwise.cuts import block_count, is_strided
from shardwise.errors import ShardingError
from shardwise.exchange._common import (
    by_mesh_axis,
    dtype_name,
    inexpressible,
    kinds_commute,
    unreadable,
)
from shardwise.exchange._split_factors import SplitFactors, cuts_of, same_slices, split_factors
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

__all__ = ["from_mesh", "from_placements", "spec_of", "to_mesh", "to_placements"]

_REDUCE_OPS = {"sum": "sum", "avg": "avg", "max": "max", "min": "min", "prod": "product"}
_KINDS = {reduce_op: kind for kind, reduce_op in _REDUCE_OPS.items()}


def to_mesh(mesh: Mesh, device_type: str = "cpu") -> DeviceMesh:
    """Device ids become ranks. As with any `DeviceMesh`, every process must make this call."""
    if torch.distributed.is_initialized():
        world_size = torch.distributed.get_world_size()
        if max(mesh.device_ids) >= world_size:
            raise ShardingError(
                f"the mesh {mesh} needs {max(mesh.device_ids) + 1} processes, "
                f"but the world size is {world_size}"
            )
    ranks = torch.tensor(mesh.device_ids, device="cpu").view(mesh.shape)
    lines = [
        ranks.movedim(axis, -1).reshape(-1, size).tolist() for axis, size in enumerate(mesh.shape)
    ]
    if all(line == sorted(line) for along_axis in lines for line in along_axis):
        return DeviceMesh(device_type, ranks, mesh_dim_names=mesh.names)
    # A DeviceMesh's own groups sort their ranks, and DTensor then joins shards in that order.
    if "sort_ranks" not in signature(dist.new_group).parameters:
        raise ShardingError(
            f"PyTorch {torch.__version__} orders shards by rank, so it cannot follow the device "
            f"ids {list(mesh.device_ids)}; let them rise along each axis, or use PyTorch 2.13"
        )
    groups = [
        {
            rank: group
            for line in along_axis
            for group in [dist.new_group(line, sort_ranks=False)]
            for rank in line
        }
        for along_axis in lines
    ]
    if dist.get_rank() not in mesh.device_ids:
        return DeviceMesh(device_type, ranks, mesh_dim_names=mesh.names, _init_backend=False)
    own = [by_rank[dist.get_rank()] for by_rank in groups]
    return DeviceMesh.from_group(own, device_type, ranks, mesh_dim_names=mesh.names)


def check_rank_order(device_mesh: DeviceMesh) -> None:
    """Refuse a mesh on which DTensor takes a shard for another than its coordinates say."""
    at = device_mesh.get_coordinate()
    for axis in range(device_mesh.ndim if at and hasattr(device_mesh, "_dim_group_names") else 0):
        line = device_mesh.mesh[(*at[:axis], slice(None), *at[axis + 1 :])].tolist()
        if line != dist.get_process_group_ranks(device_mesh.get_group(axis)):
            raise ShardingError(
                f"the DeviceMesh has the ranks {line} along an axis, but its process group has "
                "them in another order, so DTensor would swap their shards; let the ranks rise "
                "along each axis, or make the mesh with shardwise.exchange.dtensor.to_mesh"
            )


def from_mesh(device_mesh: DeviceMesh) -> Mesh:
    """Ranks become device ids. Axes without names are called d0, d1 and so on."""
    names = device_mesh.mesh_dim_names or [f"d{axis}" for axis in range(device_mesh.ndim)]
    return Mesh(dict(zip(names, device_mesh.shape)), device_mesh.mesh.flatten().tolist())


def to_placements(spec: TensorSpec) -> tuple[Placement, ...]:
    """One placement per mesh axis. Strides, and axes out of mesh order, give `_StridedShard`."""
    mesh = spec.mesh
    placements: dict[str, Placement] = dict.fromkeys(mesh.names, Replicate())
    for dim, cuts in enumerate(spec.cuts):
        factors = split_factors(cuts, mesh.axes)
        if not same_slices(spec.shape[dim], cuts, factors, mesh.axes):
            reason = f"it cuts in mesh order, which splits the uneven axis {dim} differently"
            raise inexpressible("DTensor", spec, reason)
        if any(map(is_strided, spec.cuts)) and _strides_under_another_cut(factors, mesh):
            reason = f"it gathers axis {dim} wrongly, where strides meet several mesh axes"
            raise inexpressible("DTensor", spec, reason)
        for axis, factor in factors.items():
            placements[axis] = _StridedShard(dim, split_factor=factor) if factor > 1 else Shard(dim)
    if not kinds_commute(spec):
        raise inexpressible("DTensor", spec, "it mixes no partial kinds but sum and avg")
    for axis, kind in spec.partial.items():
        if kind not in _REDUCE_OPS:
            raise inexpressible("DTensor", spec, f"it has no partial kind '{kind}'")
        placements[axis] = Partial(_REDUCE_OPS[kind])
    return tuple(placements.values())


def _strides_under_another_cut(factors: SplitFactors, mesh: Mesh) -> bool:
    """DTensor 2.13 undoes such placements rightly only if they just reorder the mesh axes."""
    cutting = [factor for axis, factor in factors.items() if mesh.axes[axis] > 1]
    return any(factor > 1 for factor in cutting[:-1])


def from_placements(
    mesh: Mesh | DeviceMesh,
    placements: Sequence[Placement],
    shape: Sequence[int],
    dtype: Any = "float32",
) -> TensorSpec:
    """The spec of a tensor of this global shape. `dtype` is PyTorch's, or one of our names."""
    if not isinstance(mesh, Mesh):
        mesh = from_mesh(mesh)
    factors: list[SplitFactors] = [{} for _ in shape]
    partial = {}
    for axis, placement in by_mesh_axis(mesh, placements):
        # Exact types: a subclass, such as a partial norm, means something else.
        if type(placement) in (Shard, _StridedShard):
            if not -len(shape) <= placement.dim < len(shape):
                raise unreadable(placements, f"the shape {list(shape)} lacks axis {placement.dim}")
            factors[placement.dim][axis] = getattr(placement, "split_factor", 1)
        elif type(placement) is Partial and placement.reduce_op in _KINDS:
            partial[axis] = _KINDS[placement.reduce_op]
        elif type(placement) is not Replicate:
            raise unreadable(placements, f"we have nothing like {placement!r}")
    dims = []
    for dim, (size, on_dim) in enumerate(zip(shape, factors)):
        cuts = cuts_of(on_dim, mesh.axes)
        if (
            cuts is None
            or size % block_count(cuts, mesh.axes)
            or not same_slices(size, cuts, on_dim, mesh.axes)
        ):
            raise unreadable(placements, f"its strides cut axis {dim}, of size {size}, unevenly")
        dims.append(cuts)
    return mesh.tensor(shape, dims, partial=partial, dtype=dtype_name(dtype))


def spec_of(tensor: DTensor) -> TensorSpec:
    """The spec of a DTensor."""
    if not isinstance(tensor, DTensor):
        raise TypeError(f"spec_of takes a DTensor, not a {type(tensor).__name__}")
    check_rank_order(tensor.device_mesh)
    spec = from_placements(tensor.device_mesh, tensor.placements, tensor.shape, tensor.dtype)
    at = tensor.device_mesh.get_coordinate()
    # `from_local` accepts shards of any size, which placements alone don't reveal.
    if at and tensor.to_local().shape != spec.local_shape(dict(zip(spec.mesh.names, at))):
        shape = list(tensor.to_local().shape)
        raise unreadable("this DTensor", f"its shard has the shape {shape}, unlike that of {spec}")
    return spec
