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
OPERATORS = {"size": 1, "start": 1, "starts": 1} | dict.fromkeys(
    ARITHMETIC, 2
)  # and how many operands


class Expression(NamedTuple):
    """The "size", "start" or "starts" of a device's share of one factor, or arithmetic."""

    operator: str  # "size", "start", "starts", "+", "-", "*", "/", "//" or "%"
    operands: tuple[Any, ...]  # a factor's number, or else two numbers or expressions


def evaluate(value: Any, sizes: Sequence[int], starts: Sequence[int | tuple[int, ...]]) -> Any:
    """A value, or a tuple of them, for the device with this share of each factor.

    A factor that is sharded in strides has a tuple of starts.
    """
    if not isinstance(value, Expression):
        is_tuple = isinstance(value, tuple)
        return tuple([evaluate(item, sizes, starts) for item in value]) if is_tuple else value
    if value.operator in ARITHMETIC:
        return ARITHMETIC[value.operator](*evaluate(value.operands, sizes, starts))
    if value.operator == "size":
        return sizes[value.operands[0]]
    given = starts[value.operands[0]]
    each = given if isinstance(given, tuple) else (given,)
    return each if value.operator == "starts" else each[0]
