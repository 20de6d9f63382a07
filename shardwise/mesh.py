"""A grid of devices with named axes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from math import prod
from operator import index
from types import MappingProxyType
from typing import Any

from shardwise.errors import ShardingError, did_you_mean
from shardwise.spec import DimsLike, PartialLike, TensorSpec

__all__ = ["Mesh"]

Device = int | Mapping[str, int]  # a position in row-major order, or a coordinate per axis


class Mesh:
    """`Mesh(dp=2, tp=4)`, or `Mesh({"dp": 2, "tp": 4}, device_ids)`. Immutable.

    Nothing is stored per device unless ids are given.
    """

    __slots__ = ("_ids", "_key", "_sizes")

    def __init__(
        self,
        axes: Mapping[str, int] | None = None,
        device_ids: Sequence[int] | None = None,
        /,
        **sizes: int,
    ) -> None:
        if not isinstance(axes, Mapping | None) or (axes and sizes):
            raise TypeError("write a mesh as Mesh(dp=2, tp=4) or Mesh({'dp': 2, 'tp': 4})")
        self._sizes = {name: _checked_size(name, size) for name, size in (axes or sizes).items()}
        if not self._sizes:
            raise ShardingError("a mesh needs at least one axis, as in Mesh(dp=2)")
        self._ids = None if device_ids is None else _checked_ids(device_ids, self.size)
        # A string, because it remembers its hash.
        self._key = str(self)

    @classmethod
    def from_string(cls, text: str) -> Mesh:
        """Read a mesh written as `dp=2,tp=4` or `dp=2 tp=4`."""
        sizes: dict[str, int] = {}
        items = re.findall(r"[^,;\s]+", "=".join(part.strip() for part in text.split("=")))
        for item in items or [""]:
            name, _, size = item.partition("=")
            if not re.fullmatch(r"\d+(_\d+)*", size) or len(size) > 30:
                from shardwise.number_text import number_hint  # its patterns would slow start-up

                hint = number_hint(text) or "write it like dp=2,tp=4"
                raise ShardingError(f"cannot read the mesh {text!r}: {hint}")
            if name in sizes:
                raise ShardingError(f"the mesh {text!r} names {name!r} twice; rename one")
            sizes[name] = int(size)
        return cls(sizes)

    @property
    def axes(self) -> Mapping[str, int]:
        """Each axis's size, by name, major first."""
        return MappingProxyType(self._sizes)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._sizes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._sizes.values())

    @property
    def size(self) -> int:
        """The number of devices."""
        return prod(self._sizes.values())

    @property
    def device_ids(self) -> Sequence[int]:
        """The id of the device at each position, in row-major order."""
        return range(self.size) if self._ids is None else self._ids

    def axis_size(self, name: str) -> int:
        if not isinstance(name, str) or name not in self._sizes:
            raise ShardingError(
                f"{name!r} is not an axis of the mesh {self}.{did_you_mean(name, self._sizes)}"
            )
        return self._sizes[name]

    def coordinates(self, device: Device) -> dict[str, int]:
        """A device's index along each axis, from its row-major position or a mapping."""
        if isinstance(device, Mapping):
            if device.keys() == self._sizes.keys() and all(
                0 <= device[name] < size for name, size in self._sizes.items()
            ):
                return dict(device)
        elif 0 <= device < self.size:
            at = dict.fromkeys(self._sizes, 0)
            for name in reversed(self._sizes):
                device, at[name] = divmod(device, self._sizes[name])
            return at
        raise ShardingError(
            f"{device!r} is not a device of the mesh {self}: give a position from 0 to "
            f"{self.size - 1}, or an index for every axis"
        )

    def tensor(
        self,
        shape: Sequence[int] | None,
        dims: DimsLike | None = None,
        *,
        partial: PartialLike = (),
        dtype: str = "float32",
    ) -> TensorSpec:
        """A tensor on this mesh.

        `dims` has an entry per tensor axis: None, a mesh axis, or a tuple of them, major first.
        `partial` lists the mesh axes that hold a pending sum, or maps them to another kind.
        """
        return TensorSpec(self, shape, dims, partial=partial, dtype=dtype)

    def parse(self, text: str) -> TensorSpec:
        """Read a spec as `str` writes it, such as `bf16[8@dp, 512]{tp:sum}`."""
        from shardwise.spec_text import parse_spec

        shape, dims, partial, dtype = parse_spec(text)
        try:
            return TensorSpec(self, shape, dims, partial=partial, dtype=dtype)
        except ShardingError as error:
            raise ShardingError(f"in {text!r}: {error}") from None

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Mesh) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, (self._sizes, self._ids)

    def __str__(self) -> str:
        text = ",".join(f"{name}={size}" for name, size in self._sizes.items())
        return text if self._ids is None else f"{text} on devices {list(self._ids)}"

    def __repr__(self) -> str:
        if self._ids is None:
            return f"Mesh({str(self).replace(',', ', ')})"
        return f"Mesh({self._sizes}, {list(self._ids)})"


def _checked_size(name: str, size: int) -> int:
    if not isinstance(name, str) or not name.isidentifier():
        raise ShardingError(f"a mesh axis is named {name!r}, but it needs a name such as 'dp'")
    if isinstance(size, bool) or not hasattr(size, "__index__"):
        raise TypeError(f"mesh axis {name} has size {size!r}, but it must be an integer")
    if size < 1:
        raise ShardingError(f"mesh axis {name} has size {size}, but it must be at least 1")
    return index(size)


def _checked_ids(device_ids: Sequence[int], count: int) -> tuple[int, ...] | None:
    ids = tuple(map(index, device_ids))
    if len(ids) != count or len(set(ids)) != count:
        raise ShardingError(f"the mesh needs {count} different device ids, but got {list(ids)}")
    return None if ids == tuple(range(count)) else ids
