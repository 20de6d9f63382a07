"""Integers that record what is done with them, as straight-line Python."""

from collections.abc import Callable
from operator import add, eq, floordiv, ge, gt, le, lt, mod, mul, ne, sub
from typing import Any

__all__: list[str] = []


class Trace:
    """Assignments, and guards that return None where other inputs would have gone another way."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._known: dict[str, str] = {}

    def name(self, expression: str) -> str:
        """A variable that holds the expression."""
        if expression not in self._known:
            self._known[expression] = f"v{len(self._known)}"
            self.lines.append(f"{self._known[expression]} = {expression}")
        return self._known[expression]

    def alias(self, expression: str, name: str) -> None:
        self._known[expression] = name

    def shortest(self, expression: str) -> str:
        """The variable that already holds the expression, or else the expression."""
        return self._known.get(expression, expression)

    def size(self, value: int, name: str) -> "Size":
        """An input. One guard on an ordinary size saves the many that ask if it is -1, 0 or 1."""
        if value > 1:
            self.guard(f"{name} > 1")
        return Size(value, name, self, is_ordinary=value > 1)

    def guard(self, condition: str, holds: bool = True) -> None:
        line = f"if not ({condition}): return None" if holds else f"if {condition}: return None"
        if line not in self._known:
            self._known[line] = line
            self.lines.append(line)


def _arithmetic(symbol: str, apply: Callable[[int, int], int], reflected: bool = False) -> Any:
    def method(self: "Size", other: object) -> object:
        if not isinstance(other, Size | int):
            return NotImplemented
        left, right = (other, self) if reflected else (self, other)
        if symbol == "*" and not isinstance(other, Size) and other == 1:
            return self
        name = self.trace.name(f"{source(left)} {symbol} {source(right)}")
        is_ordinary = symbol in "*+" and self.is_ordinary and getattr(other, "is_ordinary", False)
        return Size(apply(_value(left), _value(right)), name, self.trace, is_ordinary)

    return method


def _comparison(symbol: str, apply: Callable[[int, int], bool]) -> Any:
    def method(self: "Size", other: Any) -> object:
        if not isinstance(other, Size | int):
            return apply(int(self), other)
        holds = apply(self.value, _value(other))
        is_settled = self.is_ordinary and not isinstance(other, Size) and other <= 1
        if not is_settled and other is not self:
            self.trace.guard(f"{self.name} {symbol} {source(other)}", holds)
        return holds

    return method


class Size:
    """Not an int, so that nothing can read its value unnoticed.

    Whatever needs a real int gets one, at the price of a guard on the exact value.
    """

    __slots__ = ("is_ordinary", "name", "trace", "value")

    def __init__(self, value: int, name: str, trace: Trace, is_ordinary: bool = False) -> None:
        self.value = value
        self.name = name
        self.trace = trace
        self.is_ordinary = is_ordinary  # known to be 2 or more

    __add__, __radd__ = _arithmetic("+", add), _arithmetic("+", add, True)
    __sub__, __rsub__ = _arithmetic("-", sub), _arithmetic("-", sub, True)
    __mul__, __rmul__ = _arithmetic("*", mul), _arithmetic("*", mul, True)
    __mod__, __rmod__ = _arithmetic("%", mod), _arithmetic("%", mod, True)
    __floordiv__, __rfloordiv__ = _arithmetic("//", floordiv), _arithmetic("//", floordiv, True)
    __eq__, __ne__ = _comparison("==", eq), _comparison("!=", ne)
    __lt__, __le__ = _comparison("<", lt), _comparison("<=", le)
    __gt__, __ge__ = _comparison(">", gt), _comparison(">=", ge)

    def __neg__(self) -> "Size":
        return Size(-self.value, self.trace.name(f"-{self.name}"), self.trace)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        self.trace.guard(f"{self.name} == {self.value}")
        return self.value

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))


def source(number: Size | int) -> str:
    return number.name if isinstance(number, Size) else f"({int(number)})"


def _value(number: Size | int) -> int:
    return number.value if isinstance(number, Size) else number
