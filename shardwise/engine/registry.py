"""Ops by name."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import cast

from shardwise.engine.op import Op
from shardwise.errors import ShardingError, did_you_mean

__all__ = ["Registry"]


class Registry:
    def __init__(self, ops: Iterable[Op]) -> None:
        self._ops = {op.name: op for op in ops}
        for op in self:
            if op.forward is not None and op.forward.backward is None:
                op.forward.backward = op

    @staticmethod
    def of(source: "Registry | ModuleType") -> "Registry":
        """Also takes a generated package's module `registry`."""
        found = getattr(source, "OPS", source)
        if isinstance(found, ModuleType | str):
            raise TypeError(
                f"registry is {source!r}, but it must be what `from my_package import registry` "
                "gives for a generated package"
            )
        return cast(Registry, found)

    def get(self, name: str) -> Op:
        """The op of this name, with its schema, rule, reverse and backward op."""
        if name not in self._ops:
            hint = did_you_mean(name, self._ops) or " `shardwise ops` lists them."
            raise ShardingError(f"there is no op named {name!r}.{hint}")
        return self._ops[name]

    def names(self) -> tuple[str, ...]:
        return tuple(self._ops)

    def __contains__(self, name: object) -> bool:
        return name in self._ops

    def __iter__(self) -> Iterator[Op]:
        return iter(self._ops.values())

    def __len__(self) -> int:
        return len(self._ops)
