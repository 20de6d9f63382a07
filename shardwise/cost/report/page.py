"""An estimate as one HTML page, which loads nothing else."""

from collections.abc import Iterable
from itertools import groupby

from shardwise.cost.estimate import Estimate
from shardwise.cost.report import facts
from shardwise.cost.report.lanes import lanes
from shardwise.plan import Plan
from shardwise.plan.report.chart import legend
from shardwise.plan.report.markup import Content, Markup, table, tag
from shardwise.plan.report.page import figure, memory_figure, page
from shardwise.plan.report.peak import peak_table
from shardwise.plan.report.units import time_text
from shardwise.plan.units import size_text, three_digits

_TIME_COLOURS = "c4", "c7", "whole"
_MEMORY_COLOURS = "c2", "c1", "c6", "c3", "c0", "c5", "whole"


def html_report(estimate: Estimate, plan: Plan, *, layout: str | None = None) -> str:
    """The figures, a timeline, each stage's memory, and the layers of `Estimator.plan`."""
    (unit, rate), device = facts.rate_of(estimate), estimate.cluster.device
    each = f"{three_digits(rate / estimate.mesh.size)} a device"
    lead = [
        tag("p.note", facts.batch_text(estimate)),
        tag("p.note", facts.settings_text(estimate, plan.train)),
        tag(
            "dl.figures",
            figure("Step time", time_text(estimate.step_seconds), "estimated"),
            figure(f"{unit.title()} a second", three_digits(rate), each),
            figure("MFU", f"{estimate.mfu:.1%}", f"of {three_digits(device.bf16 / 1e12)} TFLOP/s"),
            memory_figure("Memory reserved", estimate.reserved_bytes, device.memory),
        ),
        tag("p.verdict", f"{facts.verdict(estimate, plan.train)} {facts.error_text(plan.train)}"),
    ]
    memory = [memory_by_stage(estimate), peak_table(facts.held_at_peak(estimate))]
    own = {"Time": _time(estimate), "Memory": memory}
    devices = facts.devices_text(estimate)
    scope = "Those of one micro-batch through all the layers, before --zero and --recompute."
    scope = f"{scope} {facts.accumulation_text(estimate, plan.train)}".strip()
    warnings, pipeline = facts.warnings_of(estimate), facts.pipeline_axis(estimate)
    return page(plan, devices, layout, lead, own, warnings, scope, pipeline)


def _time(estimate: Estimate) -> Content:
    note = (
        "A column's height is the share of its time in which the stream is busy. Activations are "
        "exchanged inside layers, weights and their gradients among replicas."
    )
    cause = facts.too_long(estimate)
    return [
        time_split(estimate),
        tag("h3", "Timeline"),
        (
            tag("p.note", f"There is none: {cause}.")
            if cause
            else [tag("p.note", note), lanes(estimate)]
        ),
    ]


def time_split(estimate: Estimate) -> Content:
    parts, step = facts.time_parts(estimate), estimate.step_seconds
    keys = [f"{part}: {time_text(own)}, {own / step:.1%}" for part, own in parts.items()]
    return [
        tag("p.note", "As the busiest stage spends it.") if len(estimate.stages) > 1 else None,
        tag("div.stack.split", _bars(_TIME_COLOURS, parts.values(), step)),
        legend(zip(_TIME_COLOURS, keys)),
    ]


def memory_by_stage(estimate: Estimate) -> Content:
    limit = estimate.cluster.device.memory
    top = max(limit, estimate.reserved_bytes)
    parts = [facts.memory_parts(stage.memory) for stage in estimate.stages]
    used = [part for part in parts[0] if any([own[part] for own in parts])]
    bars: list[Content] = []
    rows = []
    for (layers, sizes), run in groupby(
        range(len(parts)), lambda at: (estimate.stages[at].layers, parts[at])
    ):
        first, *others = run
        name = f"{first}-{others[-1]}" if others else str(first)
        mark = tag("span.limit", style=f"left:{100 * limit / top:.2f}%")
        reserved = size_text(sum(sizes.values()))
        bars += [tag("b", f"stage {name}" * (len(parts) > 1)), tag("span.number", reserved)]
        bars.append(tag("div.stack", _bars(_MEMORY_COLOURS, sizes.values(), top), mark))
        rows.append([name, str(layers), *[size_text(sizes[part]) for part in used], reserved])
    keys = [(colour, part * (part in used)) for colour, part in zip(_MEMORY_COLOURS, parts[0])]
    return [
        tag("p.note", facts.peak_sentence(estimate)),
        tag("div.lanes", bars, legend([*keys, ("limit", f"the device's {size_text(limit)}")])),
        table(["stage", *[f">{name}" for name in ("layers", *used, "reserved")]], rows),
    ]


def _bars(colours: Iterable[str], sizes: Iterable[float], whole: float) -> list[Markup]:
    return [
        tag(f"i.{colour}", style=f"width:{100 * size / whole:.2f}%")
        for colour, size in zip(colours, sizes)
        if size
    ]
