"""Between Paddle's values and ours."""

from typing import Any

from shardwise.compat.paddle.attributes import Dims, DistTensorSpec, Partial
from shardwise.compat.paddle.process_mesh import ProcessMesh
from shardwise.errors import ShardingError
from shardwise.spec import TensorSpec

__all__: list[str] = []

Placed = tuple[Dims, Partial]  # a TensorDistAttr without its mesh


def to_spec(name: str, value: Any, mesh: ProcessMesh | None = None) -> Any:
    """A spec, or a list of them. Given a `mesh`, only shapes are read."""
    if isinstance(value, list | tuple):
        return [to_spec(f"{name}[{at}]", item, mesh) for at, item in enumerate(value)]
    if not isinstance(value, DistTensorSpec):
        raise TypeError(f"{name} is {value!r}, but it must be a DistTensorSpec")
    try:
        return mesh._mesh.tensor(value._shape) if mesh else _placed(value)
    except (ShardingError, TypeError) as error:
        raise type(error)(f"{name}: {error}") from None


def _placed(spec: DistTensorSpec) -> TensorSpec:
    attr = spec._attr
    if not isinstance(attr.process_mesh, ProcessMesh):
        raise ShardingError(f"its process_mesh is {attr.process_mesh!r}; set it to a ProcessMesh")
    mesh = attr.process_mesh._mesh
    if len(attr._dims) != len(spec._shape):
        raise ShardingError(f"dims_mapping {attr.dims_mapping} does not fit shape {spec.shape}")
    for axis in (*(axis for axes in attr._dims for axis in axes), *attr._partial_dims()):
        if axis not in range(len(mesh.names)):
            raise ShardingError(f"it names mesh axis {axis!r}, but the mesh has shape {mesh.shape}")
    dims = [tuple(f"d{axis}" for axis in axes) for axes in attr._dims]
    return mesh.tensor(spec._shape, dims, partial={f"d{a}": kind for a, kind in attr._partial})


def from_spec(spec: Any) -> Any:
    """The placement of a spec, or a list for a tuple of them. An absent tensor is a scalar."""
    if isinstance(spec, tuple):
        return [from_spec(item) for item in spec]
    if spec is None:
        return (), ()
    dims = tuple(tuple(int(name[1:]) for name in axes) for axes in spec.dims)
    return dims, tuple((int(name[1:]), kind) for name, kind in spec.partial.items())


def to_dtype(value: object) -> object:
    """A dtype's name, from that name or from Paddle's object for it."""
    name = getattr(value, "name", value)
    return name.lower() if isinstance(name, str) else value
