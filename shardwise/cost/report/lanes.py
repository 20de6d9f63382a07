"""The page's timeline: a lane for each stream of each stage.

A step has more events than a page has pixels, so each column shows how much of its time is busy.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import get_args

from shardwise.cost.estimate import Estimate, Event, Stream
from shardwise.plan.report.chart import legend
from shardwise.plan.report.markup import Markup, tag
from shardwise.plan.report.units import time_text

_COLUMNS, _HEIGHT = 900, 30
_COLOURS = {"forward": "c0", "backward": "c2", "optimizer": "c1"}
_STREAMS = get_args(Stream)


def lanes(estimate: Estimate) -> Markup:
    by_lane: dict[tuple[int, int], list[Event]] = {}
    for event in estimate.events():
        by_lane.setdefault((event.stage, _STREAMS.index(event.stream)), []).append(event)
    step, cells = estimate.step_seconds, []
    for stage, own in groupby(sorted(by_lane), lambda lane: lane[0]):
        for at, lane in enumerate(own):
            first = ".first" * (at == 0)
            title = f"stage {stage}" * (at == 0 and len(estimate.stages) > 1)
            cells += [tag(f"b{first}", title), tag(f"span{first}", _STREAMS[lane[1]])]
            cells.append(_lane(by_lane[lane], step, first))
    phases = {event.phase for events in by_lane.values() for event in events}
    return tag(
        "div.lanes.readable",
        cells,
        tag("div.ticks", (tag("span", time_text(step * part / 4)) for part in range(5))),
        legend((colour, phase) for phase, colour in _COLOURS.items() if phase in phases),
        tag("div.reading", "Point at a lane to read what runs there."),
    )


def _lane(events: Sequence[Event], step: float, classes: str) -> Markup:
    busy = {phase: [0.0] * _COLUMNS for phase in _COLOURS}
    longest: list[tuple[float, Event | None]] = [(0.0, None)] * _COLUMNS
    for event in events:
        start, stop = event.start / step * _COLUMNS, (event.start + event.seconds) / step * _COLUMNS
        for at in range(int(start), min(int(stop) + 1, _COLUMNS)):
            share = min(stop, at + 1) - max(start, at)
            busy[event.phase][at] += share
            if share > longest[at][0]:
                longest[at] = share, event
    # Each phase is stacked on the earlier ones, and so is drawn behind them.
    areas, below = [], [0.0] * _COLUMNS
    for phase, shares in busy.items():
        below = [low + share for low, share in zip(below, shares)]
        if any(shares):
            heights = [max(round(top * _HEIGHT), 1) * (own > 0) for top, own in zip(below, shares)]
            outline = "".join(f"V{_HEIGHT - h}h{len(list(run))}" for h, run in groupby(heights))
            areas.append(tag(f"path.{_COLOURS[phase]}", d=f"M0 {_HEIGHT}{outline}V{_HEIGHT}z"))
    stage, stream = events[0][:2]
    drawing = tag(
        "svg",
        reversed(areas),
        viewBox=f"0 0 {_COLUMNS} {_HEIGHT}",
        preserveAspectRatio="none",
        role="img",
        aria_label=f"Stage {stage}, {stream}: busy for {sum(below) / _COLUMNS:.0%} of the step",
    )
    readings = json.dumps(list(_readings([event for _, event in longest])), separators=(",", ":"))
    return tag(f"div.plot.{stream}{classes}", drawing, tag("div.cursor"), data_readings=readings)


def _readings(events: Sequence[Event | None]) -> Iterator[str | int]:
    """One that an earlier column has is given as that column's number."""
    columns: dict[str, int] = {}
    for at, event in enumerate(events):
        text = "idle" if event is None else f"{event.name}, {event.phase}"
        if event is not None and event.micro_batch is not None:
            text += f", micro-batch {event.micro_batch}"
        yield text if columns.setdefault(text, at) == at else columns[text]
