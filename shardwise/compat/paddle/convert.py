"""Between Paddle's values and ours."""

from collections.abc import Sequence
from typing import Any

from shardwise.compat.paddle.attributes import Dims, DistTensorSpec, Partial
from shardwise.compat.paddle.process_mesh import ProcessMesh
from shardwise.errors import ShardingError
from shardwise.spec import TensorSpec

__all__: list[str] = []

Placed = tuple[ProcessMesh | None, Dims, Partial]  # the parts of a TensorDistAttr

_DTYPES = {"fp16": "float16", "fp32": "float32", "fp64": "float64", "undefined": None}


def mesh_of(inputs: Sequence[Any], wanted: Sequence[Any]) -> ProcessMesh:
    """The mesh of a call. In reverse it is the inputs', as in Paddle, unless they have none."""
    for value in (*inputs, *wanted):
        for spec in value if isinstance(value, list | tuple) else [value]:
            if isinstance(spec, DistTensorSpec) and spec._attr._mesh is not None:
                return spec._attr._mesh
    if inputs and not isinstance(inputs[0], DistTensorSpec | list | tuple):
        raise TypeError(f"its first argument is {inputs[0]!r}, but it must be a DistTensorSpec")
    raise ShardingError("no tensor has a process_mesh; set one with set_process_mesh")


def is_absent(value: object) -> bool:
    """Paddle writes an absent tensor with no shape, or as an empty one that is on no mesh."""
    if isinstance(value, DistTensorSpec):
        return not value._shape or (value._shape == (0,) and value._attr._mesh is None)
    return value is None


def specs(name: str, kind: str, value: Any, mesh: ProcessMesh, is_read: bool) -> Any:
    """A spec, or a list of them. Unless it `is_read`, only the shape counts."""

    def spec(given: DistTensorSpec) -> TensorSpec:
        return _laid_out(given, given._attr._mesh) if is_read else mesh._mesh.tensor(given._shape)

    return _each(spec, name, kind, value)


def wanted(name: str, kind: str, value: Any, mesh: ProcessMesh) -> Any:
    """An output of a reverse call. Paddle reads its layout on the mesh of the call."""
    return _each(lambda given: _laid_out(given, mesh), name, kind, value)


def _each(make: Any, name: str, kind: str, value: Any) -> Any:
    is_list = isinstance(value, list | tuple)
    if kind == "Tensor[]":
        items = enumerate(value if is_list else [value])
        return [_each(make, f"{name}[{at}]", "Tensor", item) for at, item in items]
    if is_list and len(value) == 1:  # Paddle does not tell a tensor from a list of one
        value = value[0]
    if not isinstance(value, DistTensorSpec):
        raise TypeError(f"{name} is {value!r}, but it must be a DistTensorSpec")
    try:
        return make(value)
    except ShardingError as error:
        raise ShardingError(f"{name}: {error}") from None


def _laid_out(spec: DistTensorSpec, process_mesh: ProcessMesh | None) -> TensorSpec:
    if process_mesh is None:
        raise ShardingError("it has no process_mesh; set one with set_process_mesh")
    attr, mesh = spec._attr, process_mesh._mesh
    if len(attr._dims) != len(spec._shape):
        raise ShardingError(
            f"dims_mapping is {attr.dims_mapping}, but needs one entry for each axis of the "
            f"shape {spec.shape}"
        )
    for axis in (*(axis for axes in attr._dims for axis in axes), *attr._partial_dims()):
        if axis not in range(len(mesh.names)):
            raise ShardingError(
                f"it names mesh axis {axis}, but a mesh of shape {list(mesh.shape)} has the axes "
                f"0 to {len(mesh.names) - 1}"
            )
    dims = [tuple(f"d{axis}" for axis in axes) for axes in attr._dims]
    return mesh.tensor(spec._shape, dims, partial={f"d{a}": kind for a, kind in attr._partial})


def attribute(kind: str, value: Any) -> Any:
    """Paddle takes 0 and 1 for truth values, and has objects for dtypes."""
    if kind == "bool" and type(value) is int and value in (0, 1):
        return bool(value)
    if kind == "DataType" and isinstance(name := getattr(value, "name", None), str):
        return _DTYPES.get(name.lower(), name.lower())
    return value


def placed(spec: Any, mesh: ProcessMesh) -> Any:
    """The placement of a spec, or a list for a tuple of them."""
    if isinstance(spec, tuple):
        return [placed(item, mesh) for item in spec]
    dims = tuple(tuple(int(name[1:]) for name in axes) for axes in spec.dims)
    return mesh, dims, tuple((int(name[1:]), kind) for name, kind in spec.partial.items())


def absent(given: object) -> Placed:
    """The placement of a tensor that the op does not have, and how it was written, if it was."""
    if isinstance(given, DistTensorSpec):
        return given._attr._mesh, ((),) * len(given._shape), ()
    return None, (), ()
