"""To and from JAX's `Mesh`, `PartitionSpec` and `NamedSharding`."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from shardwise.cuts import is_strided
from shardwise.errors import ShardingError
from shardwise.exchange._common import inexpressible, is_even, unreadable
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

__all__ = [
    "from_mesh",
    "from_partition_spec",
    "from_sharding",
    "spec_of",
    "to_mesh",
    "to_partition_spec",
    "to_sharding",
]


def to_mesh(mesh: Mesh) -> jax.sharding.Mesh:
    """The devices of `jax.devices()` that have the mesh's ids, on explicit axes."""
    by_id = {device.id: device for device in jax.devices()}
    for wanted in mesh.device_ids:
        if wanted not in by_id:
            raise ShardingError(
                f"the mesh {mesh} needs the device {wanted}, but JAX has only {list(by_id)}; "
                "on a CPU, set jax_num_cpu_devices"
            )
    devices = np.array([by_id[wanted] for wanted in mesh.device_ids]).reshape(mesh.shape)
    return jax.sharding.Mesh(devices, mesh.names, (AxisType.Explicit,) * len(mesh.names))


def from_mesh(mesh: jax.sharding.Mesh | jax.sharding.AbstractMesh) -> Mesh:
    """The same axes, and the same device ids unless the mesh is abstract."""
    if mesh.manual_axes:
        raise ShardingError(
            f"the mesh's axes {', '.join(map(str, mesh.manual_axes))} are manual, as inside "
            "shard_map, where shapes are local; convert the sharding outside it"
        )
    is_abstract = isinstance(mesh, jax.sharding.AbstractMesh)
    return Mesh(dict(mesh.shape), None if is_abstract else mesh.device_ids.flatten().tolist())


def to_partition_spec(spec: TensorSpec) -> PartitionSpec:
    """Pending sums become `unreduced` axes."""
    if any(map(is_strided, spec.cuts)):
        raise inexpressible("JAX", spec, "it does not shard in strides")
    if (dim := _uneven_axis(spec)) is not None:
        raise inexpressible("JAX", spec, f"it needs equal shards, and axis {dim} does not divide")
    if any(kind != "sum" for kind in spec.partial.values()):
        raise inexpressible("JAX", spec, "its only partial kind is sum")
    entries = [axes[0] if len(axes) == 1 else axes or None for axes in spec.dims]
    return PartitionSpec(*entries, unreduced=frozenset(spec.partial))


def from_partition_spec(
    mesh: Mesh, partition_spec: PartitionSpec, shape: Sequence[int], dtype: Any = "float32"
) -> TensorSpec:
    """The spec of an array of this global shape. `dtype` is JAX's, or one of our names."""
    entries = list(partition_spec.partitions)
    if any(entry is PartitionSpec.UNCONSTRAINED for entry in entries):
        raise unreadable(partition_spec, "an unconstrained axis has no layout yet")
    if partition_spec.reduced:
        raise unreadable(
            partition_spec,
            "`reduced` says that a gradient will be unreduced, and a spec is about the array "
            "alone; to read it as replicated, give spec.update(reduced=frozenset())",
        )
    entries += [None] * (len(shape) - len(entries))
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    spec = mesh.tensor(shape, entries, partial=partition_spec.unreduced, dtype=name)
    if (dim := _uneven_axis(spec)) is not None:
        raise unreadable(partition_spec, f"JAX needs equal shards, and {spec} has none on {dim}")
    return spec


def to_sharding(spec: TensorSpec, mesh: jax.sharding.Mesh | None = None) -> NamedSharding:
    """On `to_mesh(spec.mesh)`, or on a JAX mesh of yours with the same axes.

    If the spec's mesh has device ids of its own, yours must have the same.
    """
    partition_spec = to_partition_spec(spec)
    if mesh is None:
        mesh = to_mesh(spec.mesh)
    elif not _stands_for(mesh, spec.mesh):
        raise ShardingError(f"{spec} is on the mesh {spec.mesh}, not on {from_mesh(mesh)}")
    return NamedSharding(mesh, partition_spec)


def from_sharding(
    sharding: NamedSharding, shape: Sequence[int], dtype: Any = "float32"
) -> TensorSpec:
    """The spec of an array of this global shape."""
    if not isinstance(sharding, NamedSharding):
        raise unreadable(sharding, "only a NamedSharding has a mesh")
    if getattr(sharding, "_logical_device_ids", None):
        raise unreadable(sharding, "it orders its devices otherwise than its mesh does")
    if "host" in (sharding.memory_kind or ""):
        message = f"a TensorSpec has no memory kind, so {sharding.memory_kind!r} is left out"
        warnings.warn(message, stacklevel=2)
    return from_partition_spec(from_mesh(sharding.mesh), sharding.spec, shape, dtype)


def spec_of(array: jax.Array) -> TensorSpec:
    """The spec of an array with a `NamedSharding`."""
    return from_sharding(array.sharding, array.shape, array.dtype)


def _stands_for(theirs: jax.sharding.Mesh, ours: Mesh) -> bool:
    if list(theirs.shape.items()) != list(ours.axes.items()):
        return False
    leaves_ids_open = ours == Mesh(ours.axes) or isinstance(theirs, jax.sharding.AbstractMesh)
    return leaves_ids_open or theirs.device_ids.flatten().tolist() == list(ours.device_ids)


def _uneven_axis(spec: TensorSpec) -> int | None:
    known = [dim for dim in range(spec.ndim) if spec.shape[dim] >= 0]
    return next((dim for dim in known if not is_even(spec, dim)), None)
