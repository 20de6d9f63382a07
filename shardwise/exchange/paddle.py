"""To and from Paddle's `ProcessMesh` and placements."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import paddle
from paddle.distributed import Partial, Placement, ProcessMesh, ReduceType, Replicate, Shard

from shardwise.cuts import is_strided
from shardwise.exchange._common import (
    by_mesh_axis,
    dtype_name,
    inexpressible,
    is_even,
    kinds_commute,
    unreadable,
)
from shardwise.mesh import Mesh
from shardwise.spec import PartialKind, TensorSpec

__all__ = ["from_mesh", "from_placements", "spec_of", "to_mesh", "to_placements"]

_REDUCE_TYPES = {kind: getattr(ReduceType, f"kRed{kind.title()}") for kind in PartialKind}
_KINDS = {reduce_type: kind for kind, reduce_type in _REDUCE_TYPES.items()}


def to_mesh(mesh: Mesh) -> ProcessMesh:
    """Device ids become process ids."""
    return ProcessMesh(np.reshape(mesh.device_ids, mesh.shape), dim_names=list(mesh.names))


def from_mesh(process_mesh: ProcessMesh) -> Mesh:
    """Process ids become device ids."""
    return Mesh(dict(zip(process_mesh.dim_names, process_mesh.shape)), process_mesh.process_ids)


def to_placements(spec: TensorSpec) -> list[Placement]:
    """One placement per mesh axis, with `shard_order` or `split_factor` where it is needed."""
    if reason := _beyond_paddle(spec):
        raise inexpressible("Paddle", spec, reason)
    placements: dict[str, Placement] = {axis: Replicate() for axis in spec.mesh.names}
    for dim, (cuts, axes) in enumerate(zip(spec.cuts, spec.dims)):
        for order, axis in enumerate(axes):
            if is_strided(cuts):
                placements[axis] = Shard(dim, split_factor=cuts[0])
            else:
                placements[axis] = Shard(dim, shard_order=order) if len(axes) > 1 else Shard(dim)
    for axis, kind in spec.partial.items():
        placements[axis] = Partial(_REDUCE_TYPES[kind])
    return list(placements.values())


def from_placements(
    mesh: Mesh | ProcessMesh,
    placements: Sequence[Placement],
    shape: Sequence[int],
    dtype: Any = "float32",
) -> TensorSpec:
    """The spec of a tensor of this global shape. `dtype` is Paddle's, or one of our names."""
    if not isinstance(mesh, Mesh):
        mesh = from_mesh(mesh)
    unstated = [Replicate()] * (len(mesh.names) - len(placements))  # Paddle lets a list end early
    pairs = by_mesh_axis(mesh, [*placements, *unstated])
    partial = {axis: _KINDS[p.reduce_type()] for axis, p in pairs if p.is_partial()}
    dims: list[list[str | int]] = [[] for _ in shape]
    shards = {axis: _fields(placement) for axis, placement in pairs if placement.is_shard()}
    for axis, shard in sorted(shards.items(), key=lambda item: item[1].get("shard_order", 0)):
        if not 0 <= shard["dim"] < len(shape):
            raise unreadable(list(placements), f"its axes must be from 0 to {len(shape) - 1}")
        dims[shard["dim"]] += [shard.get("split_factor", 1), axis]
    spec = mesh.tensor(shape, dims, partial=partial, dtype=dtype_name(dtype))
    if reason := _beyond_paddle(spec):
        raise unreadable(list(placements), f"Paddle gives it no sure meaning, since {reason}")
    return spec


def spec_of(tensor: paddle.Tensor) -> TensorSpec:
    """The spec of a distributed tensor."""
    if not (isinstance(tensor, paddle.Tensor) and tensor.is_dist()):
        raise TypeError("spec_of takes a distributed tensor, such as shard_tensor gives")
    return from_placements(tensor.process_mesh, tensor.placements, tensor.shape, tensor.dtype)


def _fields(shard: Placement) -> dict[str, int]:
    """Read from its text: a tensor's ordered shards reach Python without their getters."""
    return {name: int(value) for name, value in re.findall(r"(\w+)=(-?\d+)", str(shard))}


def _beyond_paddle(spec: TensorSpec) -> str | None:
    strided = [dim for dim, cuts in enumerate(spec.cuts) if is_strided(cuts)]
    if len(strided) > 1 or any(len(spec.dims[dim]) > 1 for dim in strided):
        return "it shards in strides on one mesh axis only, alone on its tensor axis"
    if not all(is_even(spec, dim) for dim in strided):
        return "it needs equal shards to shard in strides"
    if not kinds_commute(spec):
        return "it gives mixed partial kinds no order"
    for dim, axes in enumerate(spec.dims):
        if _overruns(spec.shape[dim], [spec.mesh.axes[axis] for axis in axes]):
            return f"it cannot cut axis {dim}, where an empty shard would start past the end"
    return None


def _overruns(size: int, counts: list[int]) -> bool:
    if size <= 0 or not counts:
        return False
    chunk = -(-size // counts[0])
    is_past_end = chunk * (counts[0] - 1) > size
    return is_past_end or any(_overruns(piece, counts[1:]) for piece in {chunk, size % chunk})
