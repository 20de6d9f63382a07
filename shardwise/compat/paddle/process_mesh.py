"""Paddle's mesh."""

from collections.abc import Sequence
from typing import Any

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh

__all__ = ["ProcessMesh"]


class ProcessMesh:
    """A mesh given as nested lists of process ids, or as `shape` and `process_ids`."""

    def __init__(
        self,
        mesh: Any = None,
        dim_names: Sequence[str] | None = None,
        shape: Sequence[int] | None = None,
        process_ids: Sequence[int] | None = None,
    ) -> None:
        if mesh is not None:
            shape, process_ids = _shape_and_ids(mesh.tolist() if hasattr(mesh, "tolist") else mesh)
        if not shape or process_ids is None:
            raise ShardingError(
                "ProcessMesh needs nested lists of process ids, as in [[0, 1], [2, 3]]"
            )
        # Paddle allows any text as a name, so the axes are known by position.
        self._mesh = Mesh({f"d{axis}": size for axis, size in enumerate(shape)}, process_ids)
        self._names = tuple(self._mesh.names if dim_names is None else dim_names)
        self._key = (self._mesh._key, self._names)
        if not len(shape) == len(self._names) == len(set(self._names)):
            raise ShardingError(f"dim_names is {dim_names}, but needs {len(shape)} different names")

    @property
    def shape(self) -> list[int]:
        return list(self._mesh.shape)

    @property
    def process_ids(self) -> list[int]:
        return list(self._mesh.device_ids)

    @property
    def dim_names(self) -> list[str]:
        return list(self._names)

    @property
    def ndim(self) -> int:
        return len(self._names)

    @property
    def size(self) -> int:
        return self._mesh.size

    def get_dim_size(self, dim: str | int) -> int:
        if dim not in (*self._names, *range(-self.ndim, self.ndim)):
            raise ShardingError(f"{dim!r} is not an axis of the mesh {self}")
        return self.shape[self._names.index(dim) if isinstance(dim, str) else dim]

    dim_size = get_dim_size

    def contains(self, process_id: int) -> bool:
        return process_id in self._mesh.device_ids

    def __eq__(self, other: object) -> bool:
        return self._mesh == other._mesh if isinstance(other, ProcessMesh) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._mesh)

    def __str__(self) -> str:
        return f"shape {self.shape}, process_ids {self.process_ids}, dim_names {self.dim_names}"


def _shape_and_ids(nested: Any) -> tuple[list[int], list[int]]:
    shape, level = [], [nested]
    while level and isinstance(level[0], list | tuple | range):
        shape.append(len(level[0]))
        if any(not isinstance(row, list | tuple | range) or len(row) != shape[-1] for row in level):
            raise ShardingError(f"the rows of the mesh {nested} must be equally long")
        level = [item for row in level for item in row]
    return shape, level
