"""A plan, or a comparison of plans, as text."""

from collections.abc import Iterator, Sequence
from textwrap import wrap

from shardwise.plan.plan import Plan
from shardwise.plan.report import totals
from shardwise.plan.report.folding import layers_of
from shardwise.plan.report.totals import counted
from shardwise.plan.report.units import link_text, time_text
from shardwise.plan.units import size_text

_WIDTH = 100

Line = str | Sequence[str]  # of a table: a heading across it, or a cell per column


def text_report(plan: Plan, *, device_memory: int | None = None) -> str:
    """Ops without a rule, collectives by layer and by mesh axis, memory and warnings.

    With `device_memory`, in bytes, it also says whether the step fits.
    """
    where = f"on {plan.mesh} ({counted(plan.mesh.size, 'device')})"
    sections = [
        _heading(plan, where),
        _unruled(plan),
        _collectives(plan),
        _traffic(plan),
        _memory(plan, device_memory),
        _warnings(plan, "Warnings"),
    ]
    return _joined(sections)


def comparison(
    plans: Sequence[Plan], *, device_memory: int | None = None, layouts: Sequence[str] | None = None
) -> str:
    """One column for each plan, and then their warnings. The plans are of one model.

    `layouts` names each plan's layout, if they differ.
    """
    if not plans:
        raise TypeError("comparison: plans is empty, but it needs at least one plan")
    traffic = [{t.mesh_axes: t.forward + t.backward for t in totals.traffic_of(p)} for p in plans]
    memory = [totals.memory_parts(plan) for plan in plans]
    lines: list[Line] = [
        ["per device", *(str(plan.mesh) for plan in plans)],
        *([["layout", *layouts]] if layouts else []),
        ["devices", *(f"{plan.mesh.size:,}" for plan in plans)],
        ["collectives", *(f"{len(plan.collectives):,}" for plan in plans)],
    ]
    for axes in dict.fromkeys(axes for sizes in traffic for axes in sizes):
        cells = [size_text(sizes[axes]) if axes in sizes else "-" for sizes in traffic]
        lines.append([f"bytes over {','.join(axes)}", *cells])
    lines.append(["time in collectives", *(time_text(totals.seconds_of(plan)) for plan in plans)])
    for part in dict.fromkeys(part for parts in memory for part in parts):
        lines.append([part, *(size_text(parts.get(part, 0)) for parts in memory)])
    lines.append(["peak memory", *(size_text(plan.memory.peak) for plan in plans)])
    if device_memory is not None:
        fits = ["yes" if plan.memory.peak <= device_memory else "no" for plan in plans]
        lines.append([f"fits in {size_text(device_memory)}", *fits])
    under = [f" under {layout}" for layout in layouts] if layouts else [""] * len(plans)
    compared = f"in {len(plans)} ways" if layouts else f"on {len(plans)} meshes"
    return _joined(
        [
            _heading(plans[0], compared),
            _unruled(plans[0]),
            table(lines, "<" + ">" * len(plans)),
            *(_warnings(p, f"Warnings on {p.mesh}{text}") for p, text in zip(plans, under)),
        ]
    )


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _joined(sections: Sequence[Iterator[str]]) -> str:
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))


def _heading(plan: Plan, where: str) -> Iterator[str]:
    yield f"{plan.graph.name}, {'training step' if plan.train else 'forward pass'} {where}"
    yield "; ".join(totals.model_facts(plan.graph))
    if note := totals.routing_note(plan):
        yield note


def _unruled(plan: Plan) -> Iterator[str]:
    if ops := totals.unruled(plan):
        yield "Ops without a rule: every device runs them on whole tensors"
        lines = [[op.op, op.module, f"{op.calls:,}", size_text(op.bytes), op.reason] for op in ops]
        yield from table([["op", "module", "calls", "bytes held", "why"], *lines], "<<>><")


def _collectives(plan: Plan) -> Iterator[str]:
    if not plan.collectives:
        yield "No collectives"
        return
    lines: list[Line] = [
        ["module", "phase", "collective", "over", "of", "calls", "bytes", "time", "--why"]
    ]
    for layer in layers_of(plan):
        if layer.is_numbered and layer.rows:
            each = f" ({len(layer.paths)} layers), each:" if len(layer.paths) > 1 else ":"
            lines.append(layer.name + each)
        for row in layer.rows:
            module = f"  {row.module or '(the layer)'}" if layer.is_numbered else layer.name
            what = [row.phase, row.kind, ",".join(row.mesh_axes), row.payload]
            cost = [f"{row.calls:,}", size_text(row.bytes), time_text(row.seconds)]
            lines.append([module, *what, *cost, str(row.first)])
    yield "Collectives by layer, per device"
    yield from table(lines, "<<<<<>>>>")


def _traffic(plan: Plan) -> Iterator[str]:
    if not plan.collectives:
        return
    phases = ["forward", "backward"] if plan.train else ["forward"]
    lines: list[Line] = [["axis", "calls", *phases, "time", "latency, bandwidth"]]
    for axis in totals.traffic_of(plan):
        sizes = [size_text(size) for size in (axis.forward, axis.backward)[: len(phases)]]
        name, time = ",".join(axis.mesh_axes), time_text(axis.seconds)
        lines.append([name, f"{axis.calls:,}", *sizes, time, link_text(axis.link)])
    yield "Bytes by mesh axis, per device"
    yield from table(lines, "<>" + ">" * len(phases) + "><")


def _memory(plan: Plan, device_memory: int | None) -> Iterator[str]:
    peak = plan.memory.peak
    lines = [[part, size_text(size), ""] for part, size in totals.memory_parts(plan).items()]
    lines.append(["peak", size_text(peak), totals.peak_place(plan)])
    yield "Memory per device"
    yield from table(lines, "<><")
    if device_memory is not None:
        limit, margin = size_text(device_memory), size_text(abs(device_memory - peak))
        if peak <= device_memory:
            yield f"  It fits in {limit}, with {margin} to spare."
        else:
            yield f"  It does not fit in {limit}: it needs {margin} more."


def _warnings(plan: Plan, title: str) -> Iterator[str]:
    if messages := totals.warnings_of(plan):
        yield title
        for message in messages:
            yield from wrap(
                printable(message),
                _WIDTH,
                initial_indent="  - ",
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )


def table(lines: Sequence[Line], alignments: str) -> Iterator[str]:
    rows = [line for line in lines if not isinstance(line, str)]
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*rows)]
    for line in lines:
        if not isinstance(line, str):
            cells = zip(map(printable, line), alignments, widths)
            line = "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells)
        yield f"  {line}".rstrip()
