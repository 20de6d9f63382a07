"""Arithmetic on one device's share of the factors, as data."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

__all__ = ["Expression", "evaluate"]

ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
OPERATORS = {"size": 1, "start": 1} | dict.fromkeys(ARITHMETIC, 2)  # and how many operands


class Expression(NamedTuple):
    """The "size" or the "start" of a device's piece of one factor, or arithmetic on two values."""

    operator: str  # "size", "start", "+", "-", "*", "/", "//" or "%"
    operands: tuple[Any, ...]  # a factor's number, or else two numbers or expressions


def evaluate(value: Any, sizes: Sequence[int], starts: Sequence[int]) -> Any:
    """A value, or a tuple of them, for the device with this piece of each factor."""
    if not isinstance(value, Expression):
        is_tuple = isinstance(value, tuple)
        return tuple([evaluate(item, sizes, starts) for item in value]) if is_tuple else value
    if value.operator in ARITHMETIC:
        return ARITHMETIC[value.operator](*evaluate(value.operands, sizes, starts))
    return (sizes if value.operator == "size" else starts)[value.operands[0]]
