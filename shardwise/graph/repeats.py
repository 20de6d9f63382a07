"""Finds the stretches of a sequence that repeat back to back."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from operator import eq
from typing import NamedTuple

__all__: list[str] = []

_PHRASE_LENGTHS = (1, 6)  # few phrases of the longer kind occur twice in one layer
_PERIODS_TRIED = 4  # for each length of phrase


class Repeat(NamedTuple):
    """Items from `start` to `stop`, each equal to that `period` before it. At least two rounds."""

    start: int
    stop: int
    period: int

    @property
    def saving(self) -> int:
        return ((self.stop - self.start) // self.period - 1) * self.period


def find_repeats(items: Sequence[Hashable], least_saving: int = 1) -> list[Repeat]:
    """Disjoint repeats, in order. The period that saves most has first choice."""
    codes = {item: code for code, item in enumerate(dict.fromkeys(items))}
    text = tuple(map(codes.__getitem__, items))
    found: list[Repeat] = []
    unsearched = [(0, len(text))]
    while unsearched:
        start, stop = unsearched.pop()
        part = text[start:stop]
        options = [list(_with_period(part, period, least_saving)) for period in _periods(part)]
        best = max(options, key=lambda repeats: sum(each.saving for each in repeats), default=[])
        repeats = [Repeat(start + each.start, start + each.stop, each.period) for each in best]
        if repeats:
            starts, stops = [each.start for each in repeats], [each.stop for each in repeats]
            unsearched += zip([start, *stops], [*starts, stop])
            found += repeats
    return sorted(found)


def _periods(text: tuple[int, ...]) -> list[int]:
    """The distances at which phrases recur that cover most of the text."""
    periods: set[int] = set()
    for length in _PHRASE_LENGTHS:
        last: dict[tuple[int, ...], int] = {}
        distances = []
        for at, phrase in enumerate(zip(*[text[skip:] for skip in range(length)])):
            distances.append(at - last.get(phrase, at))
            last[phrase] = at
        counts = Counter(filter(None, distances))
        periods.update(sorted(counts, key=lambda gap: -gap * counts[gap])[:_PERIODS_TRIED])
    return sorted(periods)


def _with_period(text: tuple[int, ...], period: int, least_saving: int) -> Iterator[Repeat]:
    taken = 0
    for match in re.finditer(b"\1+", bytes(map(eq, text, text[period:]))):
        repeat = Repeat(max(match.start(), taken), match.end() + period, period)
        if repeat.saving >= least_saving:
            taken = repeat.stop
            yield repeat
