"""The chart of memory over the step."""

import json

from shardwise.plan.plan import Plan
from shardwise.plan.report.markup import Markup, tag
from shardwise.plan.units import size_text

_MOST_COLUMNS = 600
_HEIGHT = 1000  # of the drawing, which the page stretches


def memory_chart(plan: Plan, device_memory: int | None) -> Markup:
    memory, steps = plan.memory, plan.steps
    timeline = memory.timeline
    count = min(len(steps), _MOST_COLUMNS)
    # Each column shows the fullest of its steps, so that the peak is never lost.
    columns = [
        max(
            range(at * len(steps) // count, (at + 1) * len(steps) // count),
            key=timeline.__getitem__,
        )
        for at in range(count)
    ]
    top = max(memory.peak, device_memory or 0, 1)

    def y(size: int) -> int:
        return round(_HEIGHT * (1 - size / top))

    def level(kind: str, size: int) -> Markup:
        return tag(f"rect.{kind}", x=0, y=y(size), width=count, height=_HEIGHT - y(size))

    def line(kind: str, x1: int, y1: int, x2: int, y2: int) -> Markup:
        return tag(f"line.{kind}", x1=x1, y1=y1, x2=x2, y2=y2)

    outline = "".join(f"V{y(timeline[step])}h1" for step in columns)
    weights = memory.parameters + memory.buffers
    forward = sum(steps[step].phase == "forward" for step in columns)
    drawing = tag(
        "svg",
        tag("path.c0", d=f"M0 {_HEIGHT}{outline}V{_HEIGHT}z"),
        level("c1", weights + memory.optimizer),
        level("c2", weights),
        (line("rule", 0, at, count, at) for at in (0, _HEIGHT // 2)),
        line("divide", forward, 0, forward, _HEIGHT) if forward < count else None,
        line("limit", 0, y(device_memory), count, y(device_memory)) if device_memory else None,
        viewBox=f"0 0 {count} {_HEIGHT}",
        preserveAspectRatio="none",
        role="img",
        aria_label=f"Memory over the step, with a peak of {size_text(memory.peak)}",
    )
    readings = [
        f"{size_text(timeline[at])}, {steps[at].phase}, {steps[at].module or 'the top level'}"
        for at in columns
    ]
    legend = [
        ("c2", "parameters and buffers"),
        ("c1", "optimizer state" if memory.optimizer else ""),
        ("c0", "activations and gradients" if plan.train else "activations"),
        ("limit", f"the device's {size_text(device_memory)}" if device_memory else ""),
    ]
    phases = (("forward", forward), ("backward", count - forward))
    return tag(
        "div.chart",
        tag("div.scale", (tag("span", size_text(size)) for size in (top, top / 2, 0))),
        tag("div.plot", drawing, tag("div.cursor"), data_readings=json.dumps(readings)),
        tag("div.phases", (tag("span", name, style=f"flex:{n}") for name, n in phases if n)),
        tag("div.legend", (tag("span", tag(f"i.{kind}"), text) for kind, text in legend if text)),
        tag("div.reading", "Point at the chart to read a step."),
    )
