"""Reads factor notation, such as `... m k, k n -> ... m n; sum k; linear x; linear y`."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from shardwise import dtypes
from shardwise.engine.bind.binding import BindingError
from shardwise.errors import ShardingError, did_you_mean
from shardwise.spec import PartialKind

__all__: list[str] = []

BATCH = "..."  # any number of axes, broadcast among the inputs that have them

Axis = tuple[str, ...]  # its factors, major first: names, sizes in digits, or BATCH alone
Axes = tuple[Axis, ...]

_TOKEN = re.compile(r"\.\.\.|->|\w+|\S")
_SIZE = re.compile(r"[0-9]{1,18}")
_FACTOR_CLAUSES = ("whole", *map(str, PartialKind))
_CLAUSES = (*_FACTOR_CLAUSES, "linear", "plus", "dtype")


class NotationError(BindingError):
    """`span` is the part of the notation that is at fault."""

    def __init__(self, message: str, span: tuple[int, int]) -> None:
        super().__init__(message)
        self.span = span


class Notation(NamedTuple):
    inputs: dict[str, Axes]  # by the tensor's name
    outputs: dict[str, Axes]
    kinds: dict[str, str]  # "whole" or a reduction, for each factor that is not free
    linear: list[list[str]]  # groups of inputs
    plus: str | None  # an input that is added to the first output, after any reduction
    dtypes: dict[str, str]  # of the outputs that differ from the first input
    spans: dict[str, tuple[int, int]]  # where each factor is first written


def parse_notation(text: str, inputs: Sequence[str], outputs: Sequence[str]) -> Notation:
    """`inputs` and `outputs` name the op's tensors, in order."""
    return _Reader(text).notation(inputs, outputs)


class _Reader:
    def __init__(self, text: str) -> None:
        tokens = [(match[0], match.span()) for match in _TOKEN.finditer(text)]
        self._unread = [("", (max(len(text) - 1, 0), len(text))), *reversed(tokens)]
        self._spans: dict[str, tuple[int, int]] = {}

    def notation(self, inputs: Sequence[str], outputs: Sequence[str]) -> Notation:
        left = self._side(inputs, "inputs")
        self._expect("->", "a factor, ',' or '->'")
        notation = Notation(left, self._side(outputs, "outputs"), {}, [], None, {}, self._spans)
        while self._accept(";") and self._peek():
            notation = self._clause(notation)
        self._expect("", "a factor, ',' or ';'")
        return notation

    def _side(self, names: Sequence[str], side: str) -> dict[str, Axes]:
        start = self._unread[-1][1][0]
        tensors = [self._tensor()]
        while self._accept(","):
            tensors.append(self._tensor())
        if len(tensors) != len(names):
            raise NotationError(
                f"the op's {side} are ({', '.join(names)}), but the notation has {len(tensors)}. "
                "Write the axes of each, with commas between tensors.",
                (start, self._unread[-1][1][0]),
            )
        return dict(zip(names, tensors))

    def _tensor(self) -> Axes:
        axes: list[Axis] = []
        seen: set[str] = set()
        while not axes or self._peek() not in (",", "->", ";", ""):
            if not self._accept("("):
                axes.append((self._factor(seen, allows_batch=True),))
            elif not axes and self._accept(")"):
                return ()
            else:
                factors = [self._factor(seen)]
                while not self._accept(")"):
                    factors.append(self._factor(seen))
                axes.append(tuple(factors))
        return tuple(axes)

    def _factor(self, seen: set[str], *, allows_batch: bool = False) -> str:
        word, span = self._unread[-1]
        if not _SIZE.fullmatch(word):
            if not (word.isidentifier() or (allows_batch and word == BATCH)):
                raise self._error("a factor, such as n", "A scalar is written ().")
            if word in seen:
                raise NotationError(f"{word} stands twice in one tensor. Rename one.", span)
            seen.add(word)
            self._spans.setdefault(word, span)
        return self._unread.pop()[0]

    def _clause(self, notation: Notation) -> Notation:
        keyword = self._one_of(_CLAUSES, "a clause")
        if keyword == "plus":
            allowed = () if notation.plus else notation.inputs
            return notation._replace(plus=self._one_of(allowed, "the only input that is added"))
        if keyword == "dtype":
            output = self._one_of(notation.outputs, "an output")
            notation.dtypes[output] = self._dtype()
        elif keyword == "linear":
            notation.linear.append(self._several(notation.inputs, "an input"))
        else:
            open_factors = [factor for factor in self._spans if factor not in notation.kinds]
            factors = self._several(open_factors, "a factor that has no kind yet")
            notation.kinds.update(dict.fromkeys(factors, keyword))
        return notation

    def _dtype(self) -> str:
        word, span = self._unread[-1]
        try:
            dtype = dtypes.canonical(word)
        except ShardingError as error:
            raise NotationError(str(error), span) from None
        self._unread.pop()
        return dtype

    def _several(self, known: Collection[str], what: str) -> list[str]:
        words = [self._one_of(known, what)]
        while self._peek() not in (";", ""):
            self._accept(",")
            words.append(self._one_of(known, what))
        return words

    def _one_of(self, known: Collection[str], what: str) -> str:
        if self._peek() not in known:
            choices = f"Write one of: {', '.join(known)}." if known else ""
            raise self._error(what, did_you_mean(self._peek(), known).strip() or choices)
        return self._unread.pop()[0]

    def _peek(self) -> str:
        return self._unread[-1][0]

    def _accept(self, token: str) -> bool:
        found = self._peek() == token
        if found:
            self._unread.pop()
        return found

    def _expect(self, token: str, what: str) -> None:
        if not self._accept(token):
            raise self._error(what, "Notation looks like: m k, k n -> m n; sum k")

    def _error(self, expected: str, hint: str) -> NotationError:
        word, span = self._unread[-1]
        found = repr(word) if word else "the end"
        return NotationError(f"expected {expected}, found {found}. {hint}".strip(), span)
