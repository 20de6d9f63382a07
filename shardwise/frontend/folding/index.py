"""A layer's index that tells whether its value was used, or only handed on."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

_UNARY = (bool, float, hash, int, repr, str, abs, operator.index, operator.neg)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


class WatchedIndex:
    """Many layers pass their index to code that needs it only if there is a key/value cache.

    It is no subclass of `int`, whose value native code would read unseen.
    """

    __slots__ = ("_on_use", "_value")

    def __init__(self, value: int, on_use: Callable[[], None]) -> None:
        self._value, self._on_use = value, on_use

    def used(self) -> int:
        self._on_use()
        return self._value

    def __add__(self, other: Any) -> Any:
        if type(other) is int:  # an offset into the cache
            return WatchedIndex(self._value + other, self._on_use)
        return self.used() + other

    def __format__(self, spec: str) -> str:
        return format(self.used(), spec)

    def __getattribute__(self, name: str) -> Any:
        """Also `__class__`, which `isinstance` asks for."""
        if name in ("_value", "_on_use", "used"):
            return object.__getattribute__(self, name)
        return getattr(self.used(), name)


def _delegate(name: str, function: Callable[..., Any], is_reflected: bool = False) -> None:
    def method(self: WatchedIndex, *others: Any) -> Any:
        return function(*others, self.used()) if is_reflected else function(self.used(), *others)

    if f"__{name}__" not in vars(WatchedIndex):
        setattr(WatchedIndex, f"__{name}__", method)


for _function in _UNARY:
    _delegate(_function.__name__, _function)
for _name in _COMPARISONS + _ARITHMETIC:
    _delegate(_name, getattr(operator, _name))
for _name in _ARITHMETIC:
    _delegate(f"r{_name}", getattr(operator, _name), is_reflected=True)
