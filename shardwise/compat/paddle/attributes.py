"""Paddle's mutable descriptions of a tensor.

Paddle's callers change them piece by piece, so a setter checks only types, and the rest waits until
a rule reads one. Each holds only immutable parts, which makes copies and cache keys cheap.
"""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

from shardwise.compat.paddle.process_mesh import ProcessMesh
from shardwise.spec import PartialKind

__all__ = ["DistTensorSpec", "TensorDistAttr"]

Dims = tuple[tuple[int, ...], ...]
Partial = tuple[tuple[int, PartialKind], ...]


class TensorDistAttr:
    """Where a tensor is: a mesh, the mesh axes on each tensor axis, and pending reductions."""

    __slots__ = ("_dims", "_mesh", "_partial")

    def __init__(self, other: "TensorDistAttr | None" = None) -> None:
        if not isinstance(other, TensorDistAttr | None):
            raise TypeError(f"dist_attr is {other!r}, but it must be a TensorDistAttr")
        self._mesh: ProcessMesh | None = other._mesh if other else None
        self._dims: Dims = other._dims if other else ()
        self._partial: Partial = other._partial if other else ()

    @property
    def process_mesh(self) -> ProcessMesh | None:
        return self._mesh

    @process_mesh.setter
    def process_mesh(self, mesh: ProcessMesh | None) -> None:
        if not isinstance(mesh, ProcessMesh | None):
            raise TypeError(
                f"process_mesh is {mesh!r}, but it must be a shardwise.compat.paddle.ProcessMesh"
            )
        self._mesh = mesh

    @property
    def dims_mapping(self) -> list[int]:
        """The mesh axis on each tensor axis, or -1. Of several, only the largest is shown."""
        sizes = dict(enumerate(self._mesh.shape if self._mesh else ()))
        return [max(axes, key=lambda axis: sizes.get(axis, 0), default=-1) for axes in self._dims]

    @dims_mapping.setter
    def dims_mapping(self, mapping: Sequence[int]) -> None:
        self._dims = tuple(
            [() if axis == -1 else (axis,) for axis in _integers("dims_mapping", mapping)]
        )

    @property
    def multi_dims_mapping(self) -> list[list[int]]:
        return [list(axes) for axes in self._dims]

    @multi_dims_mapping.setter
    def multi_dims_mapping(self, mapping: Sequence[Sequence[int]]) -> None:
        self._dims = tuple([_integers("an entry of multi_dims_mapping", axes) for axes in mapping])

    def _set_partial_dims(self, dims: Iterable[int]) -> None:
        kinds = dict(self._partial) | dict.fromkeys(_integers("dims", dims), PartialKind.SUM)
        self._partial = tuple(sorted(kinds.items()))

    def _partial_dims(self) -> set[int]:
        return {axis for axis, _ in self._partial}

    def _is_partial(self, mesh_axis: int = -1) -> bool:
        return bool(self._partial) if mesh_axis == -1 else mesh_axis in self._partial_dims()

    def _clean_partial_dims(self, dims: Iterable[int]) -> None:
        cleaned = set(dims)
        self._partial = tuple([pair for pair in self._partial if pair[0] not in cleaned])

    def _clean_partial_status(self) -> None:
        self._partial = ()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorDistAttr):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in self.__slots__)

    def __str__(self) -> str:
        mesh = self.process_mesh
        shape, ids, names = (mesh.shape, mesh.process_ids, mesh.dim_names) if mesh else ((), (), ())
        dims = "".join(f"{_listed(axes)} " for axes in self._dims)
        partial = "".join(
            f"Partial(dims:{axis}, {'PRODUCT' if kind == 'prod' else kind.upper()}), "
            for axis, kind in self._partial
        )
        return (
            f"{{process_mesh: {{shape: {_listed(shape)}, process_ids: {_listed(ids)}, "
            f"dim_names: {_listed(names)}}}, dim_mappings: [{dims}], batch_dim: 0, chunk_id: 0, "
            f"skip_check_mesh: 0, dynamic_dims: {_listed([0] * len(self._dims))}, annotated: [], "
            f"partial: [{partial}], split_factor: .}}"
        )

    __repr__ = __str__


class DistTensorSpec:
    """A shape, and a copy of a TensorDistAttr. Given another spec, it copies that."""

    __slots__ = ("_attr", "_shape")

    def __init__(
        self,
        shape: "Sequence[int] | DistTensorSpec" = (),
        dist_attr: TensorDistAttr | None = None,
    ) -> None:
        if isinstance(shape, DistTensorSpec):
            dist_attr, shape = shape._attr, shape._shape
        self._shape: tuple[int, ...] = _integers("shape", shape)
        self._attr: TensorDistAttr = TensorDistAttr(dist_attr)

    @property
    def shape(self) -> list[int]:
        return list(self._shape)

    @shape.setter
    def shape(self, shape: Sequence[int]) -> None:
        self._shape = _integers("shape", shape)

    def dims_mapping(self) -> list[int]:
        return self._attr.dims_mapping

    def set_dims_mapping(self, dims_mapping: Sequence[int]) -> None:
        self._attr.dims_mapping = dims_mapping

    def process_mesh(self) -> ProcessMesh | None:
        return self._attr.process_mesh

    def set_process_mesh(self, process_mesh: ProcessMesh) -> None:
        self._attr.process_mesh = process_mesh

    def __copy__(self) -> "DistTensorSpec":
        return DistTensorSpec(self)

    def __str__(self) -> str:
        return f"{{tensor_shape:{_listed(self._shape)}, dist_attr:{self._attr}}}"

    __repr__ = __str__


def _integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(index, values))
    except TypeError:
        raise TypeError(f"{name} is {values!r}, but it must be a list of integers") from None


def _listed(items: Iterable[object]) -> str:
    return f"[{','.join(map(str, items))}]"
