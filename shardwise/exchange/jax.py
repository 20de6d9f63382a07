"""To and from JAX's `Mesh`, `PartitionSpec` and `NamedSharding`."""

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
    entries += [None] * (len(shape) - len(entries))
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    spec = mesh.tensor(shape, entries, partial=partition_spec.unreduced, dtype=name)
    if (dim := _uneven_axis(spec)) is not None:
        raise unreadable(partition_spec, f"JAX needs equal shards, and {spec} has none on {dim}")
    return spec


def to_sharding(spec: TensorSpec, mesh: jax.sharding.Mesh | None = None) -> NamedSharding:
    """On `to_mesh(spec.mesh)`, or on a JAX mesh of yours with the same axes."""
    partition_spec = to_partition_spec(spec)
    if mesh is None:
        mesh = to_mesh(spec.mesh)
    elif list(mesh.shape.items()) != list(spec.mesh.axes.items()):
        raise ShardingError(f"{spec} is on the mesh {spec.mesh}, not on {from_mesh(mesh)}")
    return NamedSharding(mesh, partition_spec)


def from_sharding(
    sharding: NamedSharding, shape: Sequence[int], dtype: Any = "float32"
) -> TensorSpec:
    """The spec of an array of this global shape."""
    if not isinstance(sharding, NamedSharding):
        raise unreadable(sharding, "only a NamedSharding has a mesh")
    return from_partition_spec(from_mesh(sharding.mesh), sharding.spec, shape, dtype)


def spec_of(array: jax.Array) -> TensorSpec:
    """The spec of an array with a `NamedSharding`."""
    return from_sharding(array.sharding, array.shape, array.dtype)


def _uneven_axis(spec: TensorSpec) -> int | None:
    known = [dim for dim in range(spec.ndim) if spec.shape[dim] >= 0]
    return next((dim for dim in known if not is_even(spec, dim)), None)
