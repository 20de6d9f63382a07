"""A plan as one HTML page, which loads nothing else."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from importlib.resources import files

from shardwise.plan.plan import Plan
from shardwise.plan.report import totals
from shardwise.plan.report.chart import memory_chart
from shardwise.plan.report.folding import Row
from shardwise.plan.report.footprint import Footprint
from shardwise.plan.report.layer_list import LayerList
from shardwise.plan.report.markup import Content, Markup, table, tag
from shardwise.plan.report.peak import held_at_peak, peak_table
from shardwise.plan.report.totals import counted
from shardwise.plan.report.units import link_text, time_text
from shardwise.plan.units import size_text

_COSTLIEST = 10


def html_report(
    plan: Plan,
    *,
    device_memory: int | None = None,
    kv_cache: int | None = None,
    layout: str | None = None,
) -> str:
    """The layers with each tensor's tiles, the costliest collectives, and memory over the step.

    The options are those of `text_report`.
    """
    footprint = Footprint(plan, kv_cache)
    verdict = [] if device_memory is None else footprint.verdict(device_memory)
    lead = [
        tag("p.note", footprint.settings),
        _figures(footprint, device_memory),
        verdict and tag("p.verdict", " ".join(verdict)),
    ]
    where = counted(plan.mesh.size, "device")
    own: dict[str, Content] = {"Memory": _memory(footprint, device_memory)}
    return page(plan, where, layout, lead, own, totals.link_notes(plan))


def page(
    plan: Plan,
    devices: str,
    layout: str | None,
    lead: Content,
    own: Mapping[str, Content],
    warnings: Sequence[str],
    scope: str = "",
    pipeline: str | None = None,
) -> str:
    """`own` has the sections that precede the plan's, and `scope` says what its collectives are.

    `pipeline` is the mesh axis among whose devices the layers are divided.
    """
    messages = [*warnings, *totals.warnings_of(plan)]
    sections = {
        "Ops without a rule": _unruled(plan),
        "Warnings": messages and tag("ul.warnings", (tag("li", text) for text in messages)),
        **own,
        "Collectives": [scope and tag("p.note", scope), _collectives(plan, pipeline)],
        "Layers": _layers(plan, pipeline),
    }
    anchors = {title: title.lower().replace(" ", "-") for title, body in sections.items() if body}
    step = "Training step" if plan.train else "Forward pass"
    under = layout and [", under the layout ", tag("code", layout)]
    header = tag(
        "header",
        tag("h1", plan.graph.name),
        tag("p", f"{step} on ", tag("code", str(plan.mesh)), f", {devices}", under),
        tag("p.note", " \N{MIDDLE DOT} ".join(totals.model_facts(plan.graph, plan.train))),
        (note := totals.routing_note(plan)) and tag("p.note", note),
        lead,
    )
    main = (tag("section", tag("h2", t), sections[t], id=anchor) for t, anchor in anchors.items())
    navigation = tag("nav", (tag("a", title, href=f"#{at}") for title, at in anchors.items()))
    title = f"{plan.graph.name} on {plan.mesh}: shardwise plan"
    return document(title, [header, navigation, tag("main", main)], asset("page.js"))


def document(title: str, content: Content, script: Markup, style: Content = None) -> str:
    """`style` adds to the one that all pages share."""
    # Should a name ever get through unescaped, the browser still runs and fetches nothing.
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", asset("page.css"), style),
    )
    body = tag("body", content, tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def asset(name: str, package: str = "shardwise.plan.report") -> Markup:
    return Markup(files(package).joinpath(name).read_text(encoding="utf-8"))


def figure(label: str, value: str, note: str, is_bad: bool = False) -> Markup:
    return tag("div" + ".bad" * is_bad, tag("dt", label), tag("dd", value), tag("dd.note", note))


def memory_figure(label: str, needed: int, device_memory: int | None) -> Markup:
    if device_memory is None:
        return figure(label, size_text(needed), "on the fullest device")
    is_bad = needed > device_memory
    note = f"{'does not fit' if is_bad else 'fits'} in {size_text(device_memory)}"
    return figure(label, size_text(needed), note, is_bad)


def _figures(footprint: Footprint, device_memory: int | None) -> Markup:
    plan, mixed = footprint.plan, footprint.mixed
    sent = sum(collective.bytes for collective in plan.collectives)
    return tag(
        "dl.figures",
        memory_figure("Peak memory", footprint.peak, device_memory),
        mixed and memory_figure("In mixed precision", mixed.peak, device_memory),
        figure("Parameters", size_text(plan.memory.parameters), "per device"),
        figure("Collectives", f"{len(plan.collectives):,}", f"{size_text(sent)} per device"),
        figure("Time in collectives", time_text(totals.seconds_of(plan)), "with no overlap"),
    )


def _unruled(plan: Plan) -> Content:
    rows = [
        [
            tag("code", op.op),
            tag("span.name", op.module),
            f"{op.calls:,}",
            size_text(op.bytes),
            op.reason,
        ]
        for op in totals.unruled(plan)
    ]
    return rows and [
        tag("p.note", "Every device runs these on whole tensors."),
        table(["op", "module", ">calls", ">bytes held", "why"], rows),
    ]


def _memory(footprint: Footprint, device_memory: int | None) -> Content:
    parts = footprint.parts.items()
    return [
        tag("p.note", f"The peak is {size_text(footprint.peak)}, {footprint.place}."),
        memory_chart(footprint, device_memory) if footprint.plan.steps else None,
        tag("dl.parts", (tag("div", tag("dt", p), tag("dd", size_text(n))) for p, n in parts)),
        peak_table(held_at_peak(footprint)),
    ]


def _collectives(plan: Plan, pipeline: str | None) -> Content:
    if not plan.collectives:
        return tag("p.note", f"The devices{' of a stage' * bool(pipeline)} exchange nothing.")
    axes = table(
        ["mesh axis", ">calls", ">forward", ">backward", ">time", "latency, bandwidth"],
        (
            [
                *(", ".join(axis.mesh_axes), f"{axis.calls:,}"),
                *(size_text(axis.forward), size_text(axis.backward)),
                *(time_text(axis.seconds), link_text(axis.link)),
            ]
            for axis in totals.traffic_of(plan, pipeline)
        ),
    )
    rows = totals.costliest(plan)
    return [
        axes,
        tag("h3", "The costliest"),
        tag("p.note", "Each is added up over the layers that repeat it. Open one for its cause."),
        (_costly(plan, row, rows[0].seconds) for row in rows[:_COSTLIEST]),
    ]


def _costly(plan: Plan, row: Row, longest: float) -> Markup:
    what = f"{row.kind} over {', '.join(row.mesh_axes)}, {row.phase}, {row.payload}"
    share = 100 * row.seconds / longest if longest else 0
    summary = tag(
        "summary",
        tag("span.what", tag("span.name", row.module), tag("span.note", what)),
        tag("span.bar", tag("i.c0", style=f"width:{share:.1f}%")),
        tag(
            "span.cost",
            tag("b", time_text(row.seconds)),
            tag("span.note", f"{size_text(row.bytes)} in {counted(row.calls, 'call')}"),
        ),
    )
    return tag("details.costly", summary, tag("pre", plan.why(row.first)))


def _layers(plan: Plan, pipeline: str | None) -> Content:
    return [
        tag("p.note", "Layers that are alike are shown once. Open a tensor to see its tiles."),
        tag("input", type="search", placeholder="Find a tensor", aria_label="Find a tensor"),
        tag("span.note.found", role="status"),
        LayerList(plan, pipeline).markup(),
    ]
