"""The way from a call to its answer: remembered, by a shortcut, or solved.

Calls that differ only in their sizes form a family. When a family has been solved several times,
its call is compiled into a shortcut.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from shardwise import spec
from shardwise.engine.bind import keys
from shardwise.engine.bind.declaration import Declaration, instances
from shardwise.engine.dispatch.answer import answer
from shardwise.engine.dispatch.call import checked_call
from shardwise.engine.dispatch.entry import (
    Miss,
    answers,
    entry_maker,
    miss_maker,
    misses,
    shortcuts,
)
from shardwise.engine.dispatch.result import Result
from shardwise.engine.solve.policy import Policy
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh

__all__ = ["clear_caches"]

# What an entry takes after the op's arguments.
NOTHING, MESH, OUTPUTS = "nothing", "mesh", "outputs"

_MISSES_PER_COMPILE = 100
_SHORTCUTS_PER_FAMILY = 16


def clear_caches() -> None:
    """Forget every remembered answer and bound rule. It frees memory, and changes no answer."""
    for memo in answers, misses, shortcuts, instances, spec._layouts, spec._keys:
        memo.clear()


def uncached(
    op: Declaration,
    args: Sequence[object],
    outputs: Sequence[object] | None,
    mesh: Mesh | None,
    policy: Policy,
) -> Result[Any, Any]:
    try:
        return answer(checked_call(op, args, outputs, mesh, policy))
    except ShardingError as error:
        raise ShardingError(f"{op.name}: {error}") from None


class Route:
    """One op, policy and way to call it."""

    def __init__(self, op: Declaration, policy: Policy, extra: str) -> None:
        self._op, self._policy, self._extra = op, policy, extra
        self._count = len(op.schema.args)
        self._types = keys.types_of(op.schema.args)
        if extra is OUTPUTS:
            self._types += tuple(f"{output.type}?" for output in op.schema.outputs)
        elif extra is MESH:
            self._types += ("Mesh",)
        # A user's kernel might look at a size in ways that a trace would not notice.
        self._is_traceable = bool(op.kernel and op.kernel.module.startswith("shardwise.rules."))
        self._miss_count = 0
        self.on_miss: Miss = self._early_miss if op.kernel and extra is not OUTPUTS else self.miss
        self.entry = entry_maker(self._types)(self)

    def _early_miss(self, key: object, *values: Any) -> Result[Any, Any] | None:
        """A plan asks most ops only a few times, which would not repay compiling their `miss`."""
        self._miss_count += 1
        if self._miss_count < _MISSES_PER_COMPILE:
            return self.miss(key, *values)
        op = self._op
        make = miss_maker(self._types, op._signature.types, len(op.schema.outputs))
        names = *op._tensor_names, *op._output_names
        self.on_miss = make(self, op, op._run_rule, self._policy, op._direction, *names)
        return self.on_miss(key, *values)

    def uncached(self, values: Sequence[Any]) -> Result[Any, Any]:
        return uncached(self._op, *self._split(values), self._policy)

    def miss(self, _key: object, *values: Any) -> Result[Any, Any] | None:
        """The answer to a new call; None if the call is one that must not be remembered."""
        if not keys.is_plain(values):
            return None
        op, (args, outputs, mesh) = self._op, self._split(values)
        try:
            call, instance = checked_call(op, args, outputs, mesh, self._policy), None
            if op.kernel:
                shapes = op._instance_key(op, *args)
                instance = instances.get(shapes) or instances.keep(shapes, op._run_rule(call.args))
            return answer(call, instance)
        except ShardingError as error:
            raise ShardingError(f"{op.name}: {error}") from None

    def _split(self, values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any] | None, Any]:
        if self._extra is NOTHING:
            return values, None, None
        args, rest = values[: self._count], values[self._count :]
        return (args, None, rest[0]) if self._extra is MESH else (args, rest, None)

    def add_shortcut(self, family: object, values: Sequence[Any], result: Result[Any, Any]) -> None:
        from shardwise.engine.dispatch.shortcut import compile_shortcut

        known = shortcuts.get(family, ())
        if self._is_traceable and len(known) < _SHORTCUTS_PER_FAMILY:
            varies = [kind == "IntArray" for kind in self._types]
            with suppress(TypeError):  # the rule does more with a size than a trace can follow
                shortcuts.keep(family, (*known, compile_shortcut(result._call, values, varies)))
