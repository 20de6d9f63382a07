"""Patterns that stand for given names."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shardwise.plan.layout.patterns import generalized

__all__: list[str] = []

_NUMBER = re.compile(r"(\d+)")
_SPECIAL = re.compile(r"[*{}]")
_MOST_WORDS = 200  # in one pair of braces
_WIDEST = 80  # of a pattern that joins others


class Line(NamedTuple):
    section: str  # as an `Entry` has it
    pattern: str
    sharding: str
    rank: int  # of lines that match the same tensor, that of the lowest rank comes first


MeansAll = Callable[[Line, list[Line]], bool]  # whether one line may stand for those


def literal(name: str) -> str:
    """Patterns have no escapes, but `?` stands for any character."""
    return _SPECIAL.sub("?", name)


def general_patterns(names: Sequence[str]) -> list[str]:
    """For names that differ only in their layers' numbers: the widest first.

    `layers.*.add` also matches `layers.0.attention.add`, and `layers.{?,??}.add` does not.
    """
    pattern = generalized(names[0])
    if len(names) == 1:
        return [pattern]
    columns = zip(pattern.split("."), *[name.split(".") for name in names])
    parts = [_either(sorted({"?" * len(n) for n in own})) if p == "*" else p for p, *own in columns]
    return [pattern, ".".join(parts)]


def enumerated(names: Iterable[str]) -> Iterator[str]:
    """Patterns for just these names. Those that differ in their first number share one."""
    numbers: dict[tuple[str, str], list[str]] = {}
    for name in names:
        before, number, after = [*_NUMBER.split(name, maxsplit=1), "", ""][:3]
        numbers.setdefault((before, after), []).append(number)
    for (before, after), own in numbers.items():
        for start in range(0, len(own), _MOST_WORDS):
            yield before + _either(own[start : start + _MOST_WORDS]) + after


def merged(lines: list[Line], means_all: MeansAll) -> list[Line]:
    """Joins lines that differ in one part of their patterns, from the last part to the first."""
    for at in range(-1, -1 - max([line.pattern.count(".") + 1 for line in lines], default=0), -1):
        groups: dict[object, list[Line]] = {}
        for line in lines:
            parts = line.pattern.split(".")
            key: object = line
            if len(parts) >= -at and _is_word(parts[at]):
                key = line._replace(pattern=""), *parts[:at], "", *parts[at:][1:]
            groups.setdefault(key, []).append(line)
        lines = [line for group in groups.values() for line in _joined(group, at, means_all)]
    return lines


def _is_word(part: str) -> bool:
    """Whether it keeps its meaning between braces."""
    return part == part.strip() and {*"{,*"}.isdisjoint(part)


def _joined(lines: list[Line], at: int, means_all: MeansAll) -> list[Line]:
    if len(lines) == 1:
        return lines
    parts = lines[0].pattern.split(".")
    parts[at] = _either([line.pattern.split(".")[at] for line in lines])
    joined, half = lines[0]._replace(pattern=".".join(parts)), len(lines) // 2
    if len(joined.pattern) <= _WIDEST and means_all(joined, lines):
        return [joined]
    return _joined(lines[:half], at, means_all) + _joined(lines[half:], at, means_all)


def _either(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{{{','.join(words)}}}"
