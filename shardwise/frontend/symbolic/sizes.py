"""Sizes as expressions of the batch and the sequence length, and where they hold. Plain data."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

BATCH, SEQ = "batch", "seq"
NO_SIZE = 0  # stands for a size that is left out, where that is not the same as giving one

Sizes = Mapping[str, int]

FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "//": operator.floordiv,
    "/": operator.truediv,
    "%": operator.mod,
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "max": max,
    "min": min,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "not": operator.not_,
    "and": lambda *conditions: all(conditions),
    "or": lambda *conditions: any(conditions),
}


class Expression(NamedTuple):
    """One of `FUNCTIONS`, of numbers and expressions; or with no operands, a size's name."""

    function: str
    operands: tuple[Expression | int, ...] = ()

    def at(self, sizes: Sizes) -> Any:
        if not self.operands:
            return sizes[self.function]
        values = [x.at(sizes) if isinstance(x, Expression) else x for x in self.operands]
        return FUNCTIONS[self.function](*values)


class Domain(NamedTuple):
    """The sizes at which a model takes the branches that it took when it was traced."""

    guards: tuple[Expression, ...]
    defaults: Sizes

    def resolve(self, given: Mapping[str, int | None]) -> Sizes | None:
        """The sizes, with defaults for those that are None. None if a guard fails."""
        sizes = {name: given[name] or default for name, default in self.defaults.items()}
        try:
            return sizes if all(guard.at(sizes) for guard in self.guards) else None
        except ZeroDivisionError:
            return None


def fixed(sizes: Sizes) -> tuple[Expression, ...]:
    """The guards that hold at these sizes alone."""
    return tuple([Expression("==", (Expression(name), size)) for name, size in sizes.items()])
