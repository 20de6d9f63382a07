"""A plan, or a comparison of plans, as text."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from textwrap import wrap

from shardwise.plan.plan import Plan
from shardwise.plan.report import totals
from shardwise.plan.report.folding import layers_of
from shardwise.plan.report.footprint import Footprint
from shardwise.plan.report.totals import counted
from shardwise.plan.report.units import link_text, time_text
from shardwise.plan.units import size_text

_WIDTH = 100

Line = str | Sequence[str]  # of a table: a heading across it, or a cell per column


def text_report(
    plan: Plan,
    *,
    device_memory: int | None = None,
    kv_cache: int | None = None,
    layout: str | None = None,
) -> str:
    """Ops without a rule, collectives by layer and by mesh axis, memory and warnings.

    With `device_memory`, in bytes, it also says whether the step fits. `kv_cache` is the tokens of
    each example whose keys and values a forward pass keeps, and `layout` the layout's name.
    """
    footprint = Footprint(plan, kv_cache)
    where = f"on {plan.mesh} ({counted(plan.mesh.size, 'device')}){under(layout)}"
    sections = [
        heading(plan, where, footprint.settings),
        unruled(plan),
        collectives(plan),
        traffic(plan),
        _memory(footprint, device_memory),
        listed("Warnings", [*totals.link_notes(plan), *totals.warnings_of(plan)]),
    ]
    return joined(sections)


def comparison(
    plans: Sequence[Plan],
    *,
    device_memory: int | None = None,
    layouts: Sequence[str] | None = None,
    kv_cache: int | None = None,
) -> str:
    """One column for each plan, and then their warnings. The plans are of one model.

    `layouts` names each plan's layout, if they differ.
    """
    if not plans:
        raise TypeError("comparison: plans is empty, but it needs at least one plan")
    sent = [{t.mesh_axes: t.forward + t.backward for t in totals.traffic_of(p)} for p in plans]
    footprints = [Footprint(plan, kv_cache) for plan in plans]
    memory = [footprint.parts for footprint in footprints]
    lines: list[Line] = [
        ["per device", *(str(plan.mesh) for plan in plans)],
        *([["layout", *layouts]] if layouts else []),
        ["devices", *(f"{plan.mesh.size:,}" for plan in plans)],
        ["collectives", *(f"{len(plan.collectives):,}" for plan in plans)],
    ]
    for axes in dict.fromkeys(axes for sizes in sent for axes in sizes):
        cells = [size_text(sizes[axes]) if axes in sizes else "-" for sizes in sent]
        lines.append([f"bytes over {','.join(axes)}", *cells])
    lines.append(["time in collectives", *(time_text(totals.seconds_of(plan)) for plan in plans)])
    for part in dict.fromkeys(part for parts in memory for part in parts):
        lines.append([part, *(size_text(parts.get(part, 0)) for parts in memory)])
    peaks = {"": [footprint.peak for footprint in footprints]}
    if device_memory is not None and all(mixed := [each.mixed for each in footprints]):
        peaks[", in mixed precision"] = [each.peak for each in mixed if each]
    for how, sizes in peaks.items():
        lines.append([f"peak memory{how}", *map(size_text, sizes)])
        if device_memory is not None:
            fits = ["yes" if size <= device_memory else "no" for size in sizes]
            lines.append([f"fits in {size_text(device_memory)}{how}", *fits])
    compared = f"in {len(plans)} ways" if layouts else f"on {len(plans)} meshes"
    return joined(
        [
            heading(plans[0], compared, footprints[0].settings),
            unruled(plans[0]),
            table(lines, "<" + ">" * len(plans)),
            *(
                listed(
                    f"Warnings on {plan.mesh}{under(name)}",
                    [*totals.link_notes(plan), *totals.warnings_of(plan)],
                )
                for plan, name in zip_longest(plans, layouts or ())
            ),
        ]
    )


def under(layout: str | None) -> str:
    return f" under {layout}" if layout else ""


def printable(text: str) -> str:
    """The text with control characters spelled out, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def joined(sections: Sequence[Iterable[str]]) -> str:
    return "\n\n".join(filter(None, ("\n".join(map(printable, lines)) for lines in sections)))


def heading(plan: Plan, where: str, *settings: str) -> Iterator[str]:
    yield f"{plan.graph.name}, {'training step' if plan.train else 'forward pass'} {where}"
    yield "; ".join(totals.model_facts(plan.graph, plan.train))
    yield from settings
    if note := totals.routing_note(plan):
        yield note


def unruled(plan: Plan) -> Iterator[str]:
    if ops := totals.unruled(plan):
        yield "Ops without a rule: every device runs them on whole tensors"
        lines = [[op.op, op.module, f"{op.calls:,}", size_text(op.bytes), op.reason] for op in ops]
        yield from table([["op", "module", "calls", "bytes held", "why"], *lines], "<<>><")


def collectives(plan: Plan, scope: str = "") -> Iterator[str]:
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
    yield f"Collectives by layer, per device{scope}"
    yield from table(lines, "<<<<<>>>>")


def traffic(plan: Plan, scope: str = "", pipeline: str | None = None) -> Iterator[str]:
    if not plan.collectives:
        return
    phases = ["forward", "backward"] if plan.train else ["forward"]
    lines: list[Line] = [["axis", "calls", *phases, "time", "latency, bandwidth"]]
    for axis in totals.traffic_of(plan, pipeline):
        sizes = [size_text(size) for size in (axis.forward, axis.backward)[: len(phases)]]
        name, time = ",".join(axis.mesh_axes), time_text(axis.seconds)
        lines.append([name, f"{axis.calls:,}", *sizes, time, link_text(axis.link)])
    yield f"Bytes by mesh axis, per device{scope}"
    yield from table(lines, "<>" + ">" * len(phases) + "><")


def _memory(footprint: Footprint, device_memory: int | None) -> Iterator[str]:
    lines = [[part, size_text(size), ""] for part, size in footprint.parts.items()]
    lines.append(["peak", size_text(footprint.peak), footprint.place])
    yield "Memory per device"
    yield from table(lines, "<><")
    for sentence in () if device_memory is None else footprint.verdict(device_memory):
        yield from wrapped(sentence, "  ", "  ")


def listed(title: str, messages: Sequence[str]) -> Iterator[str]:
    if messages:
        yield title
        for message in messages:
            yield from wrapped(message, "  - ", "    ")


def wrapped(text: str, first: str = "", later: str = "") -> list[str]:
    return wrap(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=later,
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
