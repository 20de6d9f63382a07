"""What each device runs."""

from collections.abc import Mapping
from typing import NamedTuple

from shardwise.cuts import mesh_axes, pieces
from shardwise.engine.bind.instance import Instance
from shardwise.engine.describe.factors import Dim, Dims, Factor, product
from shardwise.engine.record.rule import IGNORED, SLICED, Axes, LocalRule, factors_in, shape_in
from shardwise.engine.solve.problem import Problem, Sharding
from shardwise.engine.solve.solver import spec_over
from shardwise.errors import ShardingError
from shardwise.mesh import Device
from shardwise.spec import PartialKind, TensorSpec

__all__ = ["Exchange", "LocalCall", "Routing"]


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


class Routing(NamedTuple):
    """The all-to-alls inside a variant. Before them, a forward op's devices trade their counts."""

    mesh_axes: tuple[str, ...]  # those that shard both the rows and the destinations; maybe none
    destinations: TensorSpec  # a count for each, laid out as they are
    all_to_alls: tuple[tuple[str, TensorSpec], ...]  # each one's kind, and its rows at their home


class _DeviceShard:
    """The `Shard` that a description's callbacks are given."""

    def __init__(
        self, instance: Instance, problem: Problem, sharding: Sharding, at: Device
    ) -> None:
        self._numbers, self._factors = instance.numbers, problem.constraints.factors
        sizes, coordinates = problem.mesh.axes, problem.mesh.coordinates(at)
        self._pieces = [
            pieces(factor.size, sharding.get(number, ()), sizes, coordinates)
            for number, factor in enumerate(self._factors)
        ]
        self.sizes = [
            -1 if factor.size < 0 else sum(map(len, held))
            for factor, held in zip(self._factors, self._pieces)
        ]

    def size(self, dim: Dim) -> int:
        if not isinstance(dim, Factor):
            return product(self.shape(dim))
        return self.sizes[self._numbers[dim]] if dim in self._numbers else dim.size

    def shape(self, dims: Dims) -> tuple[int, ...]:
        return tuple(map(self.size, dims))

    def start(self, factor: Factor) -> int:
        return self._start(self._numbers[factor]) if factor in self._numbers else 0

    def starts(self, factor: Factor) -> tuple[int, ...]:
        if factor not in self._numbers or factor.is_whole:
            return (0,)
        others = self._pieces[self._numbers[factor]][1:]
        return self.start(factor), *[piece.start for piece in others]

    def index(self, axes: Axes) -> tuple[slice, ...]:
        index = []
        for axis, size in zip(axes, shape_in(axes, self.sizes)):
            factors = factors_in([axis])
            step = product([self._factors[minor].size for minor in factors[1:]])
            start = self._start(factors[0]) * step if factors else 0
            index.append(slice(start, start + size))
        return tuple(index)

    def _start(self, factor: int) -> int:
        if self.sizes[factor] < 0:
            raise ShardingError("a device's slice of an axis of unknown size is unknown too")
        return self._pieces[factor][0].start


def runs_variant(problem: Problem, sharding: Sharding) -> bool:
    grouped = problem.constraints.grouped
    if grouped and sharding.get(grouped[0]) != sharding.get(grouped[1]):
        return True
    return not sharding.keys().isdisjoint(problem.constraints.needs_variant)


def local_call(
    plain: LocalCall,
    argument_of: Mapping[str, str],
    instance: Instance,
    problem: Problem,
    sharding: Sharding,
    device: Device,
) -> LocalCall:
    """`argument_of` translates the rule's parameter names to the op's.

    The rule's own callbacks are asked, as not all that they may do can be written as data.
    """
    shard, description = _DeviceShard(instance, problem, sharding, device), instance.description
    inputs, outputs = problem.constraints.inputs, problem.constraints.outputs
    changed = description.local(shard).items() if description.local and sharding else ()
    variant = instance.variant if runs_variant(problem, sharding) else None
    return LocalCall(
        plain.op,
        {**plain.attributes, **{argument_of[k]: value for k, value in changed if k in argument_of}},
        variant.name if variant else None,
        variant.parameters(shard) if variant and variant.parameters else {},
        {t.name: shard.index(t.axes) for t in inputs if t.use is SLICED and sharding},
        {t.name: shard.index(t.axes) for t in outputs if t.sliced and sharding},
        {t.name: shape_in(t.axes, shard.sizes) for t in inputs if t.use is IGNORED},
    )


def exchanges(local: LocalRule, problem: Problem, sharding: Sharding) -> tuple[Exchange, ...]:
    if not local.all_reduces or not runs_variant(problem, sharding):
        return ()
    constraints = problem.constraints
    axes = {axis for f in constraints.needs_variant for axis in mesh_axes(sharding.get(f, ()))}
    in_order = tuple(axis for axis in problem.mesh.names if axis in axes)
    dtype = constraints.outputs[0].dtype
    return tuple(
        Exchange(PartialKind(kind), in_order, spec_over(buffer, problem, sharding, dtype))
        for kind, buffer in local.all_reduces
    )


def routing(local: LocalRule, problem: Problem, sharding: Sharding) -> Routing | None:
    if not runs_variant(problem, sharding):
        return None
    routed, dtype = problem.constraints.routed, problem.constraints.outputs[0].dtype
    rows, destinations = [mesh_axes(sharding.get(factor, ())) for factor in routed]
    return Routing(
        tuple(axis for axis in problem.mesh.names if axis in rows and axis in destinations),
        spec_over(routed[1:], problem, sharding, "int64"),
        tuple((kind, spec_over(at, problem, sharding, dtype)) for kind, at in local.all_to_alls),
    )
