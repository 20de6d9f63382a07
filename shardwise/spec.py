"""A tensor's shape, dtype and place on a mesh."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from operator import index
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, final

from shardwise import dtypes
from shardwise.cuts import (
    Cuts,
    block_count,
    largest_length,
    leaves_empty_shard,
    mesh_axes,
    pieces,
    simplified,
)
from shardwise.errors import ShardingError, did_you_mean
from shardwise.memo import Memo

if TYPE_CHECKING:
    from shardwise.mesh import Device, Mesh

__all__ = ["PartialKind", "TensorSpec"]


class PartialKind(StrEnum):
    """How the values on the devices of one mesh axis combine into the true one."""

    SUM = "sum"
    AVG = "avg"
    MAX = "max"
    MIN = "min"
    PROD = "prod"
    ANY = "any"
    ALL = "all"


LINEAR_KINDS = frozenset({PartialKind.SUM, PartialKind.AVG})


def commute(first: PartialKind, second: PartialKind) -> bool:
    """Whether two pending reductions give one result in either order."""
    return first is second or (first in LINEAR_KINDS and second in LINEAR_KINDS)


Pending = tuple[tuple[str, PartialKind], ...]  # in mesh order
DimsLike = Sequence[str | Sequence[str | int] | None]
PartialLike = str | Iterable[str] | Mapping[str, str]


class Distribution:
    """All of a spec but its sizes.

    They are shared, so that caches can key on identity. Sharing is only an economy: two equal
    ones may be different objects, and `value` is what decides equality.
    """

    __slots__ = ("cuts", "dtype", "mesh", "pending", "value")
    mesh: Mesh
    cuts: tuple[Cuts, ...]
    pending: Pending
    dtype: str
    value: tuple[str, tuple[Cuts, ...], Pending, str]  # the same, with the mesh's key


_layouts: Memo[Distribution] = Memo()
_keys: Memo[tuple[tuple[int, ...], Distribution]] = Memo()
_known_layout = _layouts.get
_new = object.__new__


def trusted_spec(
    mesh: Mesh, shape: tuple[int, ...], cuts: tuple[Cuts, ...], pending: Pending, dtype: str
) -> TensorSpec:
    """Build a spec from parts that are already checked and in canonical form."""
    value = (mesh._key, cuts, pending, dtype)
    layout = _known_layout(value)
    if layout is None:
        layout = Distribution()
        layout.mesh, layout.cuts, layout.pending = mesh, cuts, pending
        layout.dtype, layout.value = dtype, value
        _layouts.keep(value, layout)
    spec = _new(TensorSpec)
    spec._key = (shape, layout)
    return spec


def pending_of(spec: TensorSpec) -> Pending:
    """`spec.partial` as `trusted_spec` takes it."""
    return spec._key[1].pending


def has_empty_shard(spec: TensorSpec) -> bool:
    """Whether some device holds no element."""
    sizes = spec.mesh._sizes
    return any(leaves_empty_shard(n, cuts, sizes) for n, cuts in zip(spec.shape, spec.cuts))


@final
class TensorSpec:
    """An immutable description of a distributed tensor. `Mesh.tensor` is the usual way to one."""

    __slots__ = ("_key",)
    _key: tuple[tuple[int, ...], Distribution]

    def __new__(
        cls,
        mesh: Mesh,
        shape: Sequence[int] | None,
        dims: DimsLike | None = None,
        *,
        partial: PartialLike = (),
        dtype: str = "float32",
    ) -> TensorSpec:
        sizes: Any = None if shape is None else _checked_shape(shape)
        cuts = _checked_cuts(mesh, sizes or (), dims)
        pending = _checked_pending(mesh, partial)
        _check_axes_used_once(cuts, pending)
        spec = trusted_spec(mesh, sizes, cuts, pending, dtypes.canonical(dtype))
        # Equal specs share one key, which a cache then compares by identity.
        spec._key = _keys.get(spec._key) or _keys.keep(spec._key, spec._key)
        return spec

    @property
    def mesh(self) -> Mesh:
        return self._key[1].mesh

    @property
    def shape(self) -> tuple[int, ...] | Any:
        """Global sizes, -1 where unknown. None only if even the rank is unknown.

        That happens to outputs of the replicated default alone, so the type does not make
        every caller check for it.
        """
        return self._key[0]

    @property
    def ndim(self) -> int:
        return len(self._key[1].cuts)

    @property
    def dtype(self) -> str:
        return self._key[1].dtype

    @property
    def dims(self) -> tuple[tuple[str, ...], ...]:
        """The mesh axes on each tensor axis, major first."""
        return tuple([mesh_axes(cuts) for cuts in self._key[1].cuts])

    @property
    def cuts(self) -> tuple[Cuts, ...]:
        """`dims`, with the block counts of any axis that is sharded in strides."""
        return self._key[1].cuts

    @property
    def partial(self) -> Mapping[str, PartialKind]:
        """The pending reduction on each mesh axis that has one. They apply in mesh order."""
        return MappingProxyType(dict(self._key[1].pending))

    @property
    def dims_mapping(self) -> tuple[int, ...]:
        """Paddle's form: the index of the mesh axis on each tensor axis, or -1."""
        if any(len(cuts) > 1 for cuts in self.cuts):
            raise ShardingError(
                f"{self} cuts an axis more than once, which dims_mapping cannot express; use dims"
            )
        return tuple([self.mesh.names.index(axes[0]) if axes else -1 for axes in self.dims])

    @property
    def is_replicated(self) -> bool:
        """Whether every device holds the whole, final value."""
        layout = self._key[1]
        return not layout.pending and not any(layout.cuts)

    def replicated(self) -> TensorSpec:
        """The same tensor, whole on every device."""
        return trusted_spec(self.mesh, self.shape, ((),) * self.ndim, (), self.dtype)

    def replace(
        self,
        *,
        shape: Sequence[int] | None = None,
        dims: DimsLike | None = None,
        partial: PartialLike | None = None,
        dtype: str | None = None,
    ) -> TensorSpec:
        """A copy with the given parts changed."""
        return TensorSpec(
            self.mesh,
            self.shape if shape is None else shape,
            self.cuts if dims is None else dims,
            partial=self.partial if partial is None else partial,
            dtype=self.dtype if dtype is None else dtype,
        )

    def local_ranges(self, device: Device) -> tuple[tuple[range, ...], ...]:
        """For each axis, the global indices that a device holds: one range, unless strided."""
        if self.shape is None or -1 in self.shape:
            raise ShardingError(f"{self} has unknown sizes, so its shards are unknown too")
        sizes, at = self.mesh.axes, self.mesh.coordinates(device)
        return tuple([pieces(size, cuts, sizes, at) for size, cuts in zip(self.shape, self.cuts)])

    def local_shape(self, device: Device = 0) -> tuple[int, ...]:
        """The shape of a device's shard. The first device's is the largest."""
        if device == 0 and self.shape is not None:
            sizes = self.mesh._sizes
            return tuple([largest_length(n, cuts, sizes) for n, cuts in zip(self.shape, self.cuts)])
        return tuple([sum(map(len, held)) for held in self.local_ranges(device)])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorSpec):
            return NotImplemented
        mine, theirs = self._key, other._key
        return mine[0] == theirs[0] and mine[1].value == theirs[1].value

    def __hash__(self) -> int:
        return hash((self._key[0], self._key[1].value))

    def __reduce__(self) -> tuple[Any, ...]:
        shape, layout = self._key
        return trusted_spec, (layout.mesh, shape, layout.cuts, layout.pending, layout.dtype)

    def __str__(self) -> str:
        shape, layout = self._key
        axes = "*" if shape is None else ", ".join(map(_axis_text, shape, layout.cuts))
        pending = ", ".join(f"{axis}:{kind}" for axis, kind in layout.pending)
        return f"{dtypes.short_name(layout.dtype)}[{axes}]" + (f"{{{pending}}}" if pending else "")

    def __repr__(self) -> str:
        return f"<TensorSpec {self} on {self.mesh}>"


def _axis_text(size: int, cuts: Cuts) -> str:
    text = "?" if size == -1 else str(size)
    if len(cuts) > 1:
        return f"{text}@({','.join(map(str, cuts))})"
    return f"{text}@{cuts[0]}" if cuts else text


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    try:
        if isinstance(shape, str | bytes) or bool in map(type, shape):
            raise TypeError
        sizes = tuple(map(index, shape))
    except TypeError:
        raise TypeError(f"shape is {shape!r}, but it must be a sequence of integers") from None
    if sizes and min(sizes) < -1:
        raise ShardingError(
            f"shape is {list(sizes)}, but a size must be 0 or more, or -1 (unknown)"
        )
    return sizes


def _checked_cuts(mesh: Mesh, shape: tuple[int, ...], dims: DimsLike | None) -> tuple[Cuts, ...]:
    if dims is None:
        return ((),) * len(shape)
    if isinstance(dims, str) or not isinstance(dims, Sequence):
        raise TypeError(
            f"dims is {dims!r}, but it must have one entry per axis, as in ('dp', None)"
        )
    if len(dims) != len(shape):
        raise ShardingError(
            f"dims {tuple(dims)!r} has {len(dims)} entries, but shape {list(shape)} has "
            f"{len(shape)} axes; write None for an axis that is not sharded"
        )
    return tuple([_checked_axis(mesh, size, entry) for size, entry in zip(shape, dims)])


def _checked_axis(mesh: Mesh, size: int, entry: str | Sequence[str | int] | None) -> Cuts:
    if entry is None:
        return ()
    given = (entry,) if isinstance(entry, str) else entry
    if not isinstance(given, tuple | list):
        raise TypeError(
            f"dims has the entry {entry!r}, but each must be None, a mesh axis's name "
            f"({', '.join(mesh.names)}) or a tuple of names"
        )
    for position, cut in enumerate(given):
        if type(cut) is not int or cut < 1 or position == len(given) - 1:
            mesh.axis_size(cut)  # refuses all but a name
    cuts = simplified(given)
    blocks = block_count(cuts, mesh._sizes)
    if blocks > 1 and (size < 0 or size % blocks):
        raise ShardingError(
            f"{_axis_text(size, cuts)} is sharded in strides, so its size must be known "
            f"and a multiple of {blocks}"
        )
    return cuts


def _checked_pending(mesh: Mesh, partial: PartialLike) -> Pending:
    if isinstance(partial, str):
        partial = (partial,)
    if not isinstance(partial, Iterable):
        raise TypeError(f"partial is {partial!r}, but it must be like ['tp'] or {{'tp': 'max'}}")
    pairs = partial.items() if isinstance(partial, Mapping) else [(a, "sum") for a in partial]
    kinds: dict[str, PartialKind] = {}
    for axis, kind in pairs:
        mesh.axis_size(axis)
        try:
            kinds[axis] = PartialKind(kind)
        except ValueError:
            raise ShardingError(
                f"the partial kind of {axis} is {kind!r}, but it must be one of "
                f"{', '.join(PartialKind)}.{did_you_mean(kind, map(str, PartialKind))}"
            ) from None
    return tuple([(axis, kinds[axis]) for axis in mesh.names if axis in kinds])


def _check_axes_used_once(cuts: tuple[Cuts, ...], pending: Pending) -> None:
    sharding = [cut for axis_cuts in cuts for cut in axis_cuts if isinstance(cut, str)]
    for axis in sharding:
        if sharding.count(axis) > 1:
            raise ShardingError(f"mesh axis {axis!r} shards the tensor twice; it may do so once")
    for axis, _ in pending:
        if axis in sharding:
            raise ShardingError(f"mesh axis {axis!r} is both sharded and partial; it may be one")
