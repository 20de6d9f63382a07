"""The syntax tree of factor notation, matched to an op's signature. It knows no shapes.

Every part is an immutable tuple of plain values, and refers to factors, tensors and attributes by
name. `docs/notation.md` says what each part means.
"""

from collections.abc import Iterable
from typing import NamedTuple

from shardwise.engine.bind.binding import BindingError

__all__ = ["BATCH", "Axis", "Input", "NamedFactor", "Notation", "NotationError", "Output", "Run"]

BATCH = "..."  # the one run that is broadcast among the inputs

Span = tuple[int, int]


class NotationError(BindingError):
    """`span` is the part of the notation that is at fault."""

    def __init__(self, message: str, span: Span) -> None:
        super().__init__(message)
        self.span = span


class Axis(NamedTuple):
    """One axis of a tensor: `n`, `3`, `(h d)`, `(rows*)`, `n[axis]` or `1?keepdim`."""

    terms: tuple[str | int, ...]  # a product, major first: of factors, runs and fixed sizes
    at: str | None = None  # the integer attribute that gives its position
    when: str | None = None  # the boolean attribute without which it is left out


class Run(NamedTuple):
    """Any number of axes, with a factor each: `...`, `rows*` or `rest*[axis]`."""

    name: str
    at: str | None = None  # the integer attribute that gives the position of its first axis

    @property
    def terms(self) -> tuple[str]:
        return (self.name,)


Axes = tuple[Axis | Run, ...]


class NamedFactor(NamedTuple):
    name: str
    span: Span  # where it is first written
    kind: str = "free"  # or "whole", or a reduction
    is_run: bool = False
    each: bool = False  # each item of a list has its own; a single tensor holds them end to end
    short: bool = False  # it counts blocks, as in `(n 128)`, and the last one may be short
    sized_by: str | None = None  # an integer attribute, or the `length` of a list


class Input(NamedTuple):
    name: str
    axes: Axes
    # Of a list: the integer attribute or the list that it is as long as, which may be itself.
    length: str | None = None
    optional: bool = False


class Output(NamedTuple):
    name: str
    axes: Axes
    length: str | None = None  # as an input's
    dtype: str | None = None
    # Inputs whose dtypes promote to this one's, or one attribute. With neither: the first input's.
    dtype_from: tuple[str, ...] = ()
    independent_of: tuple[str, ...] = ()  # factors


Pattern = Input | Output


class Notation(NamedTuple):
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    factors: tuple[NamedFactor, ...]  # as first written
    linear: tuple[tuple[str, ...], ...] = ()  # groups of inputs: alternatives, best first
    plus: str | None = None  # an input that is added to the first output, after any reduction
    prefers_rank: bool = False  # the group with the input of highest rank is tried first
    size_attributes: tuple[str, ...] = ()  # those that a factor's size or a list's length is

    @property
    def tensors(self) -> tuple[Pattern, ...]:
        return (*self.inputs, *self.outputs)

    @property
    def position_attributes(self) -> tuple[str, ...]:
        return _distinct(axis.at for tensor in self.tensors for axis in tensor.axes)

    @property
    def flag_attributes(self) -> tuple[str, ...]:
        axes = [axis for tensor in self.tensors for axis in tensor.axes]
        return _distinct(axis.when for axis in axes if isinstance(axis, Axis))

    def factor(self, name: str) -> NamedFactor:
        return next(factor for factor in self.factors if factor.name == name)

    def is_blocked(self, axis: Axis | Run) -> bool:
        """Whether the axis is made of blocks, the last of which may be short."""
        major = axis.terms[0]
        return len(axis.terms) > 1 and isinstance(major, str) and self.factor(major).short


def names_in(axes: Iterable[Axis | Run]) -> set[str]:
    """The factors and runs of these axes."""
    return {term for axis in axes for term in axis.terms if isinstance(term, str)}


def _distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name))
