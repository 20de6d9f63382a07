"""Places in a source file, and the faults found at them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwise.errors import ShardingError

MAX_ERRORS = 1000

_EXCERPT_WIDTH = 120


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    lines: list[str] = field(repr=False)


class Place(NamedTuple):
    source: Source
    line: int  # from 0, like `column`
    column: int

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line + 1}:{self.column + 1}"


class Text(NamedTuple):
    """A YAML scalar, or a part of one, that knows where it was written."""

    value: str
    origin: Place  # of the whole scalar
    scalar: str
    offset: int = 0  # of `value` within `scalar`

    def part(self, start: int, end: int | None = None) -> Text:
        """A slice without the spaces around it."""
        value = self.value[start:end]
        skipped = len(value) - len(value.lstrip())
        return Text(value.strip(), self.origin, self.scalar, self.offset + start + skipped)

    @property
    def place(self) -> Place:
        """Quotes and folded lines shift the text, so follow its characters through the file."""
        source, line, column = found = self.origin
        for character in "".join(self.scalar[: self.offset + 1].split()):
            while (column := source.lines[line].find(character, column)) < 0:
                line, column = line + 1, 0
                if line == len(source.lines):
                    return self.origin  # the character was written as an escape
            found = Place(source, line, column)
            column += 1
        return found


class Fault(Exception):
    """Something wrong in the input. Raised to give up on one value, or just reported."""

    def __init__(self, at: Text | Place, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.place = at.place if isinstance(at, Text) else at
        self.width = len(at.value) if isinstance(at, Text) else 1
        self.message = message
        self.hint = hint.strip()

    def show(self, severity: str) -> str:
        source, line, column = self.place
        start = max(0, column - _EXCERPT_WIDTH * 2 // 3)
        excerpt = "".join(source.lines[line : line + 1])[start : start + _EXCERPT_WIDTH]
        carets = "^" * max(1, min(self.width, len(excerpt) - (column - start)))
        margin = " " * len(str(line + 1))
        lines = [
            f"{self.place}: {severity}: {self.message}",
            f"  {line + 1} | {excerpt}",
            f"  {margin} | {' ' * (column - start)}{carets}",
        ]
        if self.hint:
            lines.append(f"  {margin} = {self.hint}")
        return "\n".join(_printable(text).rstrip() for text in lines)


class GenerationError(ShardingError):
    """Nothing was written. The message holds every error of the run."""


class Report:
    """Collects a run's faults, so that the user sees them all at once."""

    def __init__(self, *, lenient: bool = False, strict: bool = False) -> None:
        self.lenient, self.strict = lenient, strict
        self.errors: list[Fault] = []
        self.warnings: list[Fault] = []
        self._tolerable = 0

    def error(self, fault: Fault) -> None:
        self.errors.append(fault)
        if len(self.errors) == MAX_ERRORS:
            self.raise_errors()

    def tolerate(self, fault: Fault) -> None:
        """A fault that Paddle's own files have: an error, unless the run is lenient."""
        self._tolerable += 1
        (self.warnings.append if self.lenient else self.error)(fault)

    def suspect(self, fault: Fault) -> None:
        """Something that works, but is likely a slip: a warning, unless the run is strict."""
        (self.error if self.strict else self.warnings.append)(fault)

    def shown_warnings(self) -> tuple[str, ...]:
        return _shown(self.warnings, "warning")

    def raise_errors(self) -> None:
        if not self.errors:
            return
        shown = _shown(self.errors, "error")
        total = f"{counted(len(shown), 'error')}; nothing was written."
        if len(self.errors) == MAX_ERRORS:
            total += " There may be more."
        if not self.lenient and self._tolerable == len(self.errors):
            total += " With --lenient, faults of this kind are only warnings."
        raise GenerationError("\n".join([*shown, total]))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def quoted(text: str) -> str:
    """The user's text for a message, cut short if it is long."""
    return repr(text if len(text) <= 60 else f"{text[:57]}...")


def _shown(faults: Iterable[Fault], severity: str) -> tuple[str, ...]:
    ordered = sorted(faults, key=lambda fault: (fault.place.source.name, *fault.place[1:]))
    # An anchored value is read once for each alias, but its faults are shown once.
    return tuple(dict.fromkeys(fault.show(severity) for fault in ordered))


def _printable(text: str) -> str:
    """Keep a file's control characters away from the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)
