"""Ops by name."""

from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, cast

from shardwise.engine.bind.autograd import autograd_schema
from shardwise.engine.op import Op
from shardwise.errors import ShardingError, did_you_mean

__all__ = ["Registry"]


class Registry:
    """An op with a `torch_op` and a rule gets a backward op by autograd, as `op.autograd`.

    That is listed with the others if the YAML declares none. It can always be had by its name.
    """

    _unlisted: Mapping[str, Op] = {}

    def __init__(self, ops: Iterable[Op]) -> None:
        self._ops = {op.name: op for op in ops}
        for op in self:
            if op.forward is not None and op.forward.backward is None:
                op.forward.backward = op
            if op.forward is not None and op.schema.by_autograd:
                op.forward.autograd = op
        for op in [op for op in self if op.schema.torch_op and op.has_reverse]:
            op.autograd = derived = op.autograd or self._by_autograd(op)
            op.backward = op.backward or derived
            if derived is not None and derived is op.backward:
                self._ops[derived.name] = derived
            elif derived is not None:
                self._unlisted = {**self._unlisted, derived.name: derived}

    def _by_autograd(self, op: Op) -> Op | None:
        name = f"{op.name}_{'autograd' if op.backward else 'grad'}"
        while name in self:
            name += "_"
        assert op.kernel is not None
        schema = None if op.schema.forward_only else autograd_schema(name, op.schema, op.kernel)
        return schema and Op(schema, op.rule, op.kernel, op)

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
        if name not in self:
            hint = did_you_mean(name, self._ops) or " `shardwise ops` lists them."
            raise ShardingError(f"there is no op named {name!r}.{hint}")
        return self._ops.get(name) or self._unlisted[name]

    def names(self) -> tuple[str, ...]:
        return tuple(self._ops)

    def __contains__(self, name: object) -> bool:
        return name in self._ops or name in self._unlisted

    def __iter__(self) -> Iterator[Op]:
        return iter(self._ops.values())

    def __len__(self) -> int:
        return len(self._ops)

    def __reduce__(self) -> tuple[Any, ...]:
        return Registry, (list(self),)  # which links the ops again
