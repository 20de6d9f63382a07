"""Searches as one HTML page, which loads nothing else."""

from collections.abc import Sequence

from shardwise.cost.report import facts as estimates
from shardwise.cost.report.page import memory_by_stage, time_split
from shardwise.plan.report.markup import Content, Markup, table, tag
from shardwise.plan.report.page import asset, document, figure, memory_figure
from shardwise.plan.report.units import time_text
from shardwise.plan.units import three_digits
from shardwise.search.outer.result import Candidate, SearchResult
from shardwise.search.report import facts
from shardwise.search.report.scatter import Point, scatter
from shardwise.search.report.text import shell_line

__all__ = ["html_report"]

_PACKAGE = "shardwise.search.report"


def html_report(
    results: SearchResult | Sequence[SearchResult],
    *,
    tokens: float | None = None,
    command: facts.Command | None = None,
) -> str:
    """Step time against memory, and each candidate's breakdown with what `command` gives for it."""
    results = facts.as_list(results)
    first, best = results[0], [(facts.devices_text(own), own.best) for own in results if own.best]
    content: list[Content] = [
        tag("h1", first.model),
        tag("p", f"Ways to run a {'training step' if first.train else 'forward pass'}"),
        [_figures(each, tokens) for each in facts.fastest_first(results)[:1]],
        tag("p.verdict", estimates.error_text(first.train)),
    ]
    if len(results) > 1 and best:
        columns = facts.columns([each for _, each in best], first.train, tokens)
        titles = ["devices", *[">" * column.is_number + column.title for column in columns]]
        rows = [[name, *[column.cell(each) for column in columns]] for name, each in best]
        content.append(tag("section", tag("h2", "The fastest of each"), table(titles, rows)))
    content += [_search(at, result, tokens, command) for at, result in enumerate(results)]
    script, style = asset("page.js", _PACKAGE), asset("page.css", _PACKAGE)
    return document(f"{first.model}: shardwise search", tag("main", content), script, style)


def _figures(best: Candidate, tokens: float | None) -> Markup:
    estimate, (unit, rate) = best.estimate, estimates.rate_of(best.estimate)
    found = [
        figure("Fastest step", time_text(estimate.step_seconds), f"on {best.mesh}"),
        figure(f"{unit.title()} a second", three_digits(rate), estimates.devices_text(estimate)),
        figure("MFU", f"{estimate.mfu:.1%}", f"bound by {best.bound_by}"),
        memory_figure("Memory reserved", estimate.reserved_bytes, estimate.cluster.device.memory),
    ]
    if tokens:
        hours = f"{three_digits(facts.device_hours(best, tokens))} GPU-hours"
        found.append(figure("Days", three_digits(facts.days(best, tokens)), hours))
    return tag("dl.figures", found)


def _search(
    at: int, result: SearchResult, tokens: float | None, command: facts.Command | None
) -> Markup:
    named = ("closest", result.closest), ("fits", result.smallest_fit)
    rows = [*facts.ranked(result), *[(name, each) for name, each in named if each]]
    points = [Point(f"candidate-{at}-{n}", name, each) for n, (name, each) in enumerate(rows)]
    columns = facts.columns([each for _, each in rows], result.train, tokens)
    cells = [".number" * column.is_number for column in columns]
    head = tag(
        "tr", tag("th", "rank"), [tag(f"th{c}", own.title) for c, own in zip(cells, columns)]
    )
    bodies = [
        tag(
            "tbody.candidate",
            tag(
                "tr",
                tag("td", tag("button", name, type="button", aria_expanded="false")),
                [tag(f"td{c}", column.cell(each)) for c, column in zip(cells, columns)],
            ),
            tag(
                "tr.breakdown", tag("td", _breakdown(each, result, command), colspan=len(cells) + 1)
            ),
            id=anchor,
        )
        for anchor, name, each in points
    ]
    remarks = " ".join(facts.remarks(result))
    return tag(
        "section",
        tag("h2", f"On {facts.devices_text(result)}"),
        tag("p.note", facts.job_text(result)),
        remarks and tag("ul.warnings", tag("li", remarks)),
        scatter(result, points),
        tag("div.scrolls", tag("table.ranked", tag("thead", head), bodies)),
        tag("p.note", facts.TIES) if result.best else None,
    )


def _breakdown(each: Candidate, result: SearchResult, command: facts.Command | None) -> Markup:
    estimate = each.estimate
    warnings = [tag("li", text) for text in estimates.warnings_of(estimate)]
    return tag(
        "div",
        tag("p.note", estimates.batch_text(estimate)),
        tag("p.note", estimates.settings_text(estimate, result.train)),
        tag("pre.command", shell_line(command(each))) if command else None,
        warnings and tag("ul.warnings", warnings),
        tag("h3", "Time"),
        time_split(estimate),
        tag("h3", "Memory"),
        memory_by_stage(estimate),
        each.layout_text and [tag("h3", "Layout"), tag("pre", each.layout_text)],
    )
