"""What each device runs."""

from collections.abc import Mapping
from typing import NamedTuple

from shardwise.cuts import mesh_axes, pieces
from shardwise.engine.compound import Sharding
from shardwise.engine.description import Variant
from shardwise.engine.factors import Dim, Dims, Factor, product
from shardwise.engine.problem import IGNORED, SLICED, Problem
from shardwise.engine.solve import spec_over
from shardwise.errors import ShardingError
from shardwise.mesh import Device, Mesh
from shardwise.spec import PartialKind, TensorSpec

__all__ = ["Exchange", "LocalCall"]


class LocalCall(NamedTuple):
    """One device's part of an op, on its shards of the required inputs."""

    op: str
    attributes: Mapping[str, object]  # every attribute of the op, made local
    variant: str | None = None  # what runs instead of the plain op...
    parameters: Mapping[str, object] = {}  # ...and what it is told besides
    slices: Mapping[str, tuple[slice, ...]] = {}  # replicated inputs to index before the call
    pads: Mapping[str, tuple[slice, ...]] = {}  # where in a tensor of zeros these outputs go
    stand_ins: Mapping[str, tuple[int, ...]] = {}  # inputs to replace by any tensor of this shape


class Exchange(NamedTuple):
    """An all-reduce inside a variant. `spec` is the buffer, after the reduction."""

    kind: PartialKind
    mesh_axes: tuple[str, ...]
    spec: TensorSpec


class _DeviceShard:
    def __init__(self, sharding: Sharding, mesh: Mesh, device: Device) -> None:
        self._sharding, self._sizes, self._at = sharding, mesh.axes, mesh.coordinates(device)

    def size(self, dim: Dim) -> int:
        if not isinstance(dim, Factor):
            return product(self.shape(dim))
        return -1 if dim.size < 0 else sum(map(len, self._pieces(dim)))

    def shape(self, dims: Dims) -> tuple[int, ...]:
        return tuple(map(self.size, dims))

    def start(self, factor: Factor) -> int:
        return self._pieces(factor)[0].start

    def index(self, dims: Dims) -> tuple[slice, ...]:
        starts = [
            self.start(dim if isinstance(dim, Factor) else dim[0]) if dim else 0 for dim in dims
        ]
        inner = [1 if isinstance(dim, Factor) else product(f.size for f in dim[1:]) for dim in dims]
        return tuple(
            slice(start * step, start * step + size)
            for start, step, size in zip(starts, inner, self.shape(dims))
        )

    def _pieces(self, factor: Factor) -> tuple[range, ...]:
        if factor.size < 0:
            raise ShardingError("a device's slice of an axis of unknown size is unknown too")
        return pieces(factor.size, self._sharding.get(factor, ()), self._sizes, self._at)


def active_variant(problem: Problem, sharding: Sharding) -> Variant | None:
    variant = problem.variant
    return variant if variant and any(factor in sharding for factor in variant.over) else None


def local_call(
    plain: LocalCall,
    argument_of: Mapping[str, str],
    problem: Problem,
    sharding: Sharding,
    device: Device,
) -> LocalCall:
    """`argument_of` translates the rule's parameter names to the op's."""
    shard = _DeviceShard(sharding, problem.mesh, device)
    localize, variant = problem.description.local, active_variant(problem, sharding)
    changed = localize(shard).items() if localize and sharding else ()
    return LocalCall(
        plain.op,
        {**plain.attributes, **{argument_of[k]: value for k, value in changed if k in argument_of}},
        variant.name if variant else None,
        variant.parameters(shard) if variant and variant.parameters else {},
        {o.name: shard.index(o.dims) for o in problem.operands if o.use is SLICED and sharding},
        {p.name: shard.index(p.dims) for p in problem.products if p.sliced and sharding},
        {o.name: shard.shape(o.dims) for o in problem.operands if o.use is IGNORED},
    )


def exchanges(problem: Problem, sharding: Sharding) -> tuple[Exchange, ...]:
    variant = active_variant(problem, sharding)
    if variant is None:
        return ()
    axes = {axis for factor in variant.over for axis in mesh_axes(sharding.get(factor, ()))}
    in_order = tuple(axis for axis in problem.mesh.names if axis in axes)
    dtype = problem.products[0].dtype
    return tuple(
        Exchange(PartialKind(kind), in_order, spec_over(dims, sharding, problem.mesh, dtype))
        for dims, kind in variant.all_reduces
    )
