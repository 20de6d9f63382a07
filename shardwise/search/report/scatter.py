"""The chart of step time against memory."""

from collections.abc import Sequence
from itertools import count
from math import ceil, floor, log10
from typing import NamedTuple

from shardwise.cost import Estimate
from shardwise.cost.report.facts import settings_text
from shardwise.plan.report.chart import legend
from shardwise.plan.report.markup import Markup, tag
from shardwise.plan.report.units import time_text
from shardwise.plan.units import size_text
from shardwise.search.outer.result import Candidate, SearchResult

__all__: list[str] = []

_MOST_TICKS = 6
_BEYOND = 1.25  # the other estimates are drawn up to this factor past the listed ones
_COLOURS = {"compute": "c2", "recomputation": "c0", "communication": "c7", "bubble": "c4"}


class Point(NamedTuple):
    anchor: str  # of its breakdown
    rank: str
    candidate: Candidate


def scatter(result: SearchResult, points: Sequence[Point]) -> Markup:
    listed = [point.candidate.estimate for point in points]
    slowest = max([each.step_seconds for each in listed]) * _BEYOND
    largest = max([result.memory, *[each.reserved_bytes for each in listed]]) * _BEYOND
    others = [
        each
        for each in result.tried
        if each.estimate.step_seconds <= slowest and each.estimate.reserved_bytes <= largest
    ]
    drawn = [*listed, *[each.estimate for each in others]]
    unit = 1024 ** ((int(largest).bit_length() - 1) // 10)
    sizes = [result.memory, *[each.reserved_bytes for each in drawn]]
    across = [tick * unit for tick in _ticks([size / unit for size in sizes])]
    up = _ticks([each.step_seconds for each in drawn])

    def place(estimate: Estimate) -> str:
        left, bottom = _share(estimate.reserved_bytes, across), _share(estimate.step_seconds, up)
        return f"left:{left:.2%};bottom:{bottom:.2%}"

    def words(each: Candidate) -> str:
        estimate = each.estimate
        return (
            f"{time_text(estimate.step_seconds)}, {size_text(estimate.reserved_bytes)}: "
            f"{each.mesh}, {each.layout_name}, micro-batch {each.job.micro_batch}. "
            + settings_text(estimate, result.train)
        )

    marks = [
        [tag("span.rule", style=f"bottom:{_share(tick, up):.2%}") for tick in up],
        tag("span.over", style=f"left:{_share(result.memory, across):.2%}"),
        [tag("i.dot", style=place(each.estimate), data_reading=words(each)) for each in others],
        [
            tag(
                f"a.dot.{_COLOURS[each.bound_by]}" + ".best" * (each is result.best),
                href=f"#{anchor}",
                style=place(each.estimate),
                data_reading=f"{rank}. {words(each)}",
                aria_label=f"{rank}. {words(each)}",
            )
            for anchor, rank, each in reversed(points)  # the best on top
        ],
    ]
    bounds = {point.candidate.bound_by for point in points}
    keys = [(colour, f"bound by {name}" * (name in bounds)) for name, colour in _COLOURS.items()]
    keys += [("whole", "also estimated"), ("limit", f"the cap of {size_text(result.memory)}")]
    return tag(
        "div.chart.scatter",
        tag("div.scale", [tag("span", time_text(tick)) for tick in reversed(up)]),
        tag("div.plot", marks),
        tag("div.ticks", [tag("span", size_text(tick)) for tick in across]),
        legend(keys),
        tag("div.reading", "Step time against reserved memory. Select a point for its breakdown."),
    )


def _ticks(values: Sequence[float]) -> list[float]:
    """Round numbers, evenly spaced, from below the least value to above the largest."""
    low, high = min(values) * 0.98, max(values) * 1.02 or 1.0
    powers = count(floor(log10((high - low) / _MOST_TICKS)))
    steps = (digit * 10.0**power for power in powers for digit in (1, 2, 5))
    step = next(s for s in steps if ceil(high / s) - floor(low / s) <= _MOST_TICKS)
    return [at * step for at in range(floor(low / step), ceil(high / step) + 1)]


def _share(value: float, ticks: Sequence[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])
