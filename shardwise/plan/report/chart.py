"""The chart of memory over the step."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from shardwise.plan.allocations import held_bytes
from shardwise.plan.report.footprint import KV_CACHE, Footprint
from shardwise.plan.report.markup import Markup, tag
from shardwise.plan.units import size_text

_MOST_COLUMNS = 600
_HEIGHT = 1000  # of the drawing, which the page stretches


class _Column(NamedTuple):
    held: int
    gradients: int
    phase: str
    where: str


def memory_chart(footprint: Footprint, device_memory: int | None) -> Markup:
    plan, memory, columns = footprint.plan, footprint.plan.memory, _columns(footprint)
    count, top = len(columns), max(footprint.peak, device_memory or 0, 1)

    def y(size: int) -> int:
        return round(_HEIGHT * (1 - size / top))

    def area(kind: str, sizes: Iterable[int]) -> Markup:
        outline = "".join(f"V{y(size)}h1" for size in sizes)
        return tag(f"path.{kind}", d=f"M0 {_HEIGHT}{outline}V{_HEIGHT}z")

    def level(kind: str, size: int) -> Markup:
        return tag(f"rect.{kind}", x=0, y=y(size), width=count, height=_HEIGHT - y(size))

    def line(kind: str, x1: int, y1: int, x2: int, y2: int) -> Markup:
        return tag(f"line.{kind}", x1=x1, y1=y1, x2=x2, y2=y2)

    weights = memory.parameters + memory.buffers
    state = weights + memory.optimizer + footprint.cache
    turns = [at for at in range(1, count) if columns[at].phase != columns[at - 1].phase]
    drawing = tag(
        "svg",
        area("c0", (column.held for column in columns)),
        area("c3", (state + column.gradients for column in columns)) if plan.train else None,
        level("c1", state),
        level("c2", weights),
        (line("rule", 0, at, count, at) for at in (0, _HEIGHT // 2)),
        (line("divide", at, 0, at, _HEIGHT) for at in turns),
        line("limit", 0, y(device_memory), count, y(device_memory)) if device_memory else None,
        viewBox=f"0 0 {count} {_HEIGHT}",
        preserveAspectRatio="none",
        role="img",
        aria_label=f"Memory over the step, with a peak of {size_text(footprint.peak)}",
    )
    readings = [f"{size_text(each.held)}, {each.phase}, {each.where}" for each in columns]
    keys = [
        ("c2", "parameters and buffers"),
        ("c1", "optimizer state" if memory.optimizer else KV_CACHE * bool(footprint.cache)),
        ("c3", "gradients" if plan.train else ""),
        ("c0", "activations and temporaries"),
        ("limit", f"the device's {size_text(device_memory)}" if device_memory else ""),
    ]
    phases = Counter(column.phase for column in columns).items()
    return tag(
        "div.chart.readable",
        tag("div.scale", (tag("span", size_text(size)) for size in (top, top / 2, 0))),
        tag("div.plot", drawing, tag("div.cursor"), data_readings=json.dumps(readings)),
        tag("div.phases", (tag("span", name, style=f"flex:{n}") for name, n in phases)),
        legend(keys),
        tag("div.reading", "Point at the chart to read a step."),
    )


def legend(keys: Iterable[tuple[str, str]]) -> Markup:
    """Each colour's class and its meaning. One with no meaning is left out."""
    return tag("div.legend", (tag("span", tag(f"i.{kind}"), text) for kind, text in keys if text))


def _columns(footprint: Footprint) -> list[_Column]:
    steps, memory = footprint.plan.steps, footprint.plan.memory
    finished = [each for each in footprint.allocations if each.role == "gradient"]
    gradients, count = held_bytes(finished, len(steps)), min(len(steps), _MOST_COLUMNS)
    columns = []
    for column in range(count):
        # Each column shows the fullest of its steps, so that the peak is never lost.
        own = range(column * len(steps) // count, (column + 1) * len(steps) // count)
        at = max(own, key=memory.timeline.__getitem__)
        held, where = memory.timeline[at] + footprint.cache, steps[at].module or "the top level"
        columns.append(_Column(held, gradients[at], steps[at].phase, where))
    if footprint.plan.train:
        update = _Column(footprint.updating, memory.gradients, "update", footprint.plan.optimizer)
        columns += [update] * -(-count // 12)
    return columns
