"""A bounded cache."""

from typing import TypeVar

__all__: list[str] = []

Value = TypeVar("Value")


class Memo(dict[object, Value]):
    """A dict that starts afresh when it is full, so that a hit costs no bookkeeping.

    Each operation on it is atomic, so threads can at worst compute an answer twice.
    """

    __slots__ = ("_limit",)

    def __init__(self, limit: int = 1 << 14) -> None:
        self._limit = limit

    def keep(self, key: object, value: Value) -> Value:
        if len(self) >= self._limit:
            self.clear()
        self[key] = value
        return value
