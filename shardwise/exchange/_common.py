"""What the conversions share."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from shardwise.cuts import piece_count
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec, commute


def inexpressible(library: str, spec: TensorSpec, reason: str) -> ShardingError:
    return ShardingError(
        f"{library} cannot express {spec} on the mesh {spec.mesh}: {reason}; reshard it first"
    )


def unreadable(placements: object, reason: str) -> ShardingError:
    return ShardingError(f"no TensorSpec describes {placements}: {reason}")


def dtype_name(dtype: object) -> str:
    """Our name for a library's dtype, such as `torch.float32`."""
    return str(dtype).rpartition(".")[2]


def is_even(spec: TensorSpec, axis: int) -> bool:
    """Whether all pieces of a tensor axis are known to be of one size."""
    size: int = spec.shape[axis]
    return size >= 0 and size % piece_count(spec.cuts[axis], spec.mesh.axes) == 0


def kinds_commute(spec: TensorSpec) -> bool:
    """Whether the pending reductions give one result in any order."""
    return all(commute(*pair) for pair in combinations(spec.partial.values(), 2))


def by_mesh_axis(mesh: Mesh, placements: Sequence[Any]) -> list[tuple[str, Any]]:
    if len(placements) != len(mesh.names):
        raise ShardingError(
            f"the mesh {mesh} needs one placement per axis, but got {list(placements)}"
        )
    return list(zip(mesh.names, placements))
