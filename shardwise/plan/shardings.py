"""Specs on one mesh, each made once, so that the planner's caches compare them by identity."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from math import prod

from shardwise import dtypes
from shardwise.cuts import Cuts, is_strided, simplified
from shardwise.graph.operation import TensorType
from shardwise.mesh import Mesh
from shardwise.spec import Pending, TensorSpec, pending_of, trusted_spec

__all__: list[str] = []

AllCuts = tuple[Cuts, ...]  # one for each tensor axis

_remembered = lru_cache(maxsize=1 << 12)


class Shardings:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self._known: dict[object, Sharding] = {}

    def get(self, tensor: TensorType, cuts: AllCuts, pending: Pending = ()) -> Sharding:
        sharding = self._known.get((tensor, cuts, pending))
        if sharding is None:
            sharding = self._known[tensor, cuts, pending] = Sharding(self, tensor, cuts, pending)
        return sharding

    def whole(self, tensor: TensorType) -> Sharding:
        return self.get(tensor, ((),) * len(tensor.shape))

    def of(self, spec: TensorSpec) -> Sharding:
        return self.get(TensorType(spec.shape, spec.dtype), spec.cuts, pending_of(spec))


class Sharding:
    """A `TensorSpec`, with what the planner asks of it. Equal ones are the same object."""

    __slots__ = ("_table", "axes", "bytes", "cuts", "pending", "resolved", "spec", "type")

    def __init__(self, table: Shardings, tensor: TensorType, cuts: AllCuts, pending: Pending):
        self._table, self.type, self.cuts, self.pending = table, tensor, cuts, pending
        self.spec = trusted_spec(table.mesh, tensor.shape, cuts, pending, tensor.dtype)
        self.axes = _axes(cuts)  # the mesh axes that shard it
        self.resolved: Sharding = table.get(tensor, cuts) if pending else self  # nothing pending
        local = self.spec.local_shape() if self.axes else tensor.shape
        self.bytes: int = dtypes.nbytes(tensor.dtype, prod(local))  # on the fullest device

    @property
    def used_axes(self) -> frozenset[str]:
        return self.axes.union(dict(self.pending)) if self.pending else self.axes

    @property
    def has_strides(self) -> bool:
        return any(map(is_strided, self.cuts))

    def replicated(self) -> Sharding:
        return self._table.whole(self.type)

    def with_cuts(self, cuts: Iterable[Cuts]) -> Sharding:
        """It keeps the pending reductions whose axes the new cuts leave free."""
        new, pending = tuple(cuts), self.pending
        if pending:
            pending = tuple([item for item in pending if item[0] not in _axes(new)])
        return self._table.get(self.type, new, pending)

    def with_pending(self, pending: Pending) -> Sharding:
        return self._table.get(self.type, self.cuts, pending)

    def without(self, axes: Collection[str]) -> Sharding:
        """Not sharded on these mesh axes."""
        if self.axes.isdisjoint(axes):
            return self

        def kept(cuts: Cuts) -> Iterator[str | int]:
            for at, cut in enumerate(cuts):
                if isinstance(cut, int) or cut not in axes:
                    yield cut
                elif is_strided(cuts[at:]):  # its pieces become blocks, so later strides stay put
                    yield self._table.mesh.axes[cut]

        return self.with_cuts([cuts and simplified(kept(cuts)) for cuts in self.cuts])

    def refined(self, other: Sharding) -> Sharding:
        """Cut further wherever the other is and nothing conflicts."""
        if other.axes <= self.axes:
            return self
        if self.type == other.type and not (self.axes or self.pending):
            return other.resolved
        return self.with_cuts(_refined(self.cuts, other.cuts))

    def common(self, other: Sharding) -> Sharding:
        """The finest sharding from which both are only a slice away."""
        return self if other is self else self.with_cuts(_common(self.cuts, other.cuts))

    def fully_sharded(self, axes: Iterable[str]) -> Sharding:
        """With these mesh axes added, each on the tensor axis that takes it best.

        An axis in strides takes none: DTensor could not hold the result, for a checkpoint.
        """
        sharding = self
        for axis in axes:
            count, cuts = self._table.mesh.axes[axis], list(sharding.cuts)
            # Best: it divides evenly, and has no other mesh axis. Of those, the first.
            faults = [
                (length < count, length % count != 0, bool(own), at)
                for at, (length, own) in enumerate(zip(sharding.spec.local_shape(), cuts))
                if not is_strided(own)
            ]
            if faults and axis not in sharding.axes:
                cuts[min(faults)[-1]] += (axis,)
                sharding = sharding.with_cuts(cuts)
        return sharding

    def __repr__(self) -> str:
        return f"<Sharding {self.spec}>"


@_remembered
def _axes(cuts: AllCuts) -> frozenset[str]:
    return frozenset([cut for own in cuts for cut in own if isinstance(cut, str)])


@_remembered
def _refined(cuts: AllCuts, finer: AllCuts) -> AllCuts:
    taken = _axes(cuts)
    return tuple(
        (
            simplified((*own, *takewhile(lambda cut: cut not in taken, more[len(own) :])))
            if more[: len(own)] == own
            else own
        )
        for own, more in zip(cuts, finer)
    )


@_remembered
def _common(first: AllCuts, second: AllCuts) -> AllCuts:
    shared = (takewhile(lambda pair: pair[0] == pair[1], zip(*two)) for two in zip(first, second))
    return tuple(simplified(cut for cut, _ in pairs) for pairs in shared)
