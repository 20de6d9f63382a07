"""The way from a call to its answer: remembered, by a shortcut, or worked out.

Calls that differ only in their sizes form a family. When a family has been worked out several
times, its call is compiled into a shortcut.
"""

from __future__ import annotations

import marshal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from shardwise import spec
from shardwise.engine.debug_log import GLOBALS, logged
from shardwise.engine.policy import Policy
from shardwise.engine.result import Result
from shardwise.memo import Memo

if TYPE_CHECKING:
    from shardwise.engine.op import Op
    from shardwise.engine.shortcut import Shortcut

__all__ = ["clear_caches"]

Entry = Callable[..., Result[Any, Any]]

# Compiling costs about as much as working out this many calls.
_MISSES_PER_SHORTCUT = 12
_SHORTCUTS_PER_FAMILY = 16

_answers: Memo[Result[Any, Any]] = Memo(1 << 13)
_misses: Memo[int] = Memo(1 << 13)
_shortcuts: Memo[tuple[Shortcut, ...]] = Memo(1 << 10)


def clear_caches() -> None:
    """Forget every remembered answer. It frees memory, and changes no answer."""
    for memo in _answers, _misses, _shortcuts, spec._layouts, spec._keys:
        memo.clear()


class Route:
    """One op, direction and policy. `entry` takes the arguments, then any wanted outputs."""

    def __init__(self, op: Op, policy: Policy, is_reverse: bool) -> None:
        self._op, self._policy, self._is_reverse = op, policy, is_reverse
        self._kinds = tuple(a.type + "?" * a.optional for a in op.schema.args)
        if is_reverse:
            self._kinds += tuple(f"{output.type}?" for output in op.schema.outputs)
        # A user's kernel might look at a size in ways that a trace would not notice.
        self._is_traceable = bool(op.kernel and op.kernel.module.startswith("shardwise.rules."))
        self.entry: Entry = _entry_maker(self._kinds)(self)

    def work_out(self, values: Sequence[Any]) -> Result[Any, Any]:
        if self._is_reverse:
            count = len(self._op.schema.args)
            return self._op._work_out(values[:count], values[count:], None, self._policy)
        return self._op._work_out(values, None, None, self._policy)

    def miss(self, key: object, family: object, values: Sequence[Any]) -> Result[Any, Any]:
        result = self.work_out(values)
        if _is_plain(values):
            _answers.keep(key, result)
            misses = _misses.keep(family, _misses.get(family, 0) + 1)
            if misses % _MISSES_PER_SHORTCUT == 0 and self._is_traceable:
                self._add_shortcut(family, values, result)
        return result

    def _add_shortcut(
        self, family: object, values: Sequence[Any], result: Result[Any, Any]
    ) -> None:
        from shardwise.engine.shortcut import compile_shortcut

        known = _shortcuts.get(family, ())
        if len(known) < _SHORTCUTS_PER_FAMILY:
            varies = [kind == "IntArray" for kind in self._kinds]
            with suppress(TypeError):  # the rule does more with a size than a trace can follow
                _shortcuts.keep(family, (*known, compile_shortcut(result._call, values, varies)))


_PLAIN = frozenset({spec.TensorSpec, type(None), bool, int, float, complex, str})


def _is_plain(values: Sequence[Any]) -> bool:
    """Whether the keys tell these values from all others. They cannot for NumPy's numbers, say."""
    for value in values:
        kind = type(value)
        if kind not in _PLAIN and not ((kind is list or kind is tuple) and _is_plain(value)):
            return False
    return True


def _of_class(name: str) -> tuple[str, str]:
    """1, 1.0 and True are equal. A value of another class is never stored, so it gets no hit."""
    part = f"{{0}} if type({{0}}) is {name} else ..."
    return part, part


# What stands for an argument in the key of an answer, and in that of a family. Other kinds of
# argument are marshalled, which tells types apart, and copies lists so that a later change to one
# cannot reach the key.
_KEY_PARTS = {
    "Tensor": ("{0}._key", "{0}._key[1]"),
    "Tensor?": ("{0} and {0}._key", "{0} and {0}._key[1]"),
    **dict.fromkeys(
        ("Tensor[]", "Tensor[]?"),
        (
            "{0}.__class__, tuple(map(key_of, {0})) if {0} else None",
            "{0}.__class__, tuple([t._key[1] for t in {0}]) if {0} else None",
        ),
    ),
    **dict.fromkeys(("int", "int64_t"), _of_class("int")),
    "bool": _of_class("bool"),
    "str": _of_class("str"),
}

GLOBALS.update(
    remembered=_answers.get,
    keep=_answers.keep,
    shortcuts_of=_shortcuts.get,
    key_of=attrgetter("_key"),
    dumps=marshal.dumps,
    logged=logged,
)
_ENTRY = """
def make(route):
    def entry({values}):
        try:
            key = (route, {key})
            result = remembered(key)
            if result is None:
                family = (route, {family})
                shortcuts = shortcuts_of(family, ())
        except Exception:  # an argument that has no key: checking it says what is wrong, if any is
            result = key = None
        if result is None:
            if key is None:
                return logged(route.work_out(({values})))
            for shortcut in shortcuts:
                result = shortcut({values})
                if result is not None:
                    keep(key, result)
                    break
            else:
                result = route.miss(key, family, ({values}))
        return result if is_logging(PROBE) is False else logged(result)
    return entry
"""


@cache
def _entry_maker(kinds: tuple[str, ...]) -> Callable[[Route], Entry]:
    """Writes out the keys for one list of argument kinds: a loop would cost more than a hit."""
    named = [(f"a{position}", kind) for position, kind in enumerate(kinds)]

    def key(column: int, left_out: str = "") -> str:
        parts = [
            _KEY_PARTS[kind][column].format(name) for name, kind in named if kind in _KEY_PARTS
        ]
        rest = [name for name, kind in named if kind not in _KEY_PARTS and kind != left_out]
        # Format 2 has no back references, so equal values give equal bytes.
        return ", ".join([*parts, f"dumps(({', '.join(rest)}), 2)"] if rest else parts)

    values = "".join(f"{name}, " for name, _ in named)
    defined: dict[str, Any] = {}
    exec(_ENTRY.format(values=values, key=key(0), family=key(1, "IntArray")), GLOBALS, defined)
    return defined["make"]  # type: ignore[no-any-return]
