"""The ranked table."""

import shlex
from collections.abc import Iterator, Sequence

from shardwise.cost.report.facts import error_text
from shardwise.plan.report.text import Line, joined, table, wrapped
from shardwise.search.outer.result import Candidate, SearchResult
from shardwise.search.report import facts

__all__ = ["text_report"]

_MOST_ROWS = 15


def text_report(
    results: SearchResult | Sequence[SearchResult], *, tokens: float | None = None
) -> str:
    """A table for each search, and one of their best. `tokens` adds the days that so many take."""
    results = facts.as_list(results)
    sections = [section for result in results for section in _search(result, tokens)]
    best = [(facts.devices_text(each), each.best) for each in results if each.best]
    if len(results) > 1 and best:
        sections.append(["The fastest of each", *_table("devices", best, results[0].train, tokens)])
    has_ties = any([len(group) > 1 for result in results for group in result.ties()])
    sections.append(wrapped(f"{facts.TIES} " * has_ties + error_text(results[0].train)))
    return joined(sections)


def commands_text(results: Sequence[SearchResult], command: facts.Command) -> str:
    """It ends with the best."""
    return joined(
        [[f"{what}:", f"  {shell_line(command(each))}"] for what, each in recommended(results)]
    )


def recommended(results: Sequence[SearchResult]) -> list[tuple[str, Candidate]]:
    """Those whose commands are shown, with what each is. The best comes last."""
    for best in facts.fastest_first(results)[:1]:
        simplest = next(own for own in results if own.best is best).ties()[0][0]
        others = [("The simplest of rank 1", simplest)] * (simplest is not best)
        return [*others, ("The fastest", best)]
    closest = [own.closest for own in results if own.closest]
    fitting = [own.smallest_fit for own in results if own.smallest_fit]
    found = [("The closest", min(closest, key=lambda each: each.estimate.reserved_bytes))]
    if smallest := min(fitting, key=lambda each: each.mesh.size, default=None):
        found.append((f"One that fits, on {smallest.mesh.size:,} devices", smallest))
    return found


def shell_line(arguments: Sequence[str]) -> str:
    return shlex.join(["shardwise", *arguments])


def _search(result: SearchResult, tokens: float | None) -> Iterator[list[str]]:
    yield [
        f"{facts.title(result)} on {facts.devices_text(result)}",
        *wrapped(facts.job_text(result)),
    ]
    rows = list(facts.ranked(result))
    shown = [row for at, row in enumerate(rows) if at < _MOST_ROWS or row[1] is result.best]
    if shown:
        more = [f"  and {len(rows) - len(shown)} more"] * (len(shown) < len(rows))
        yield [*_table("rank", shown, result.train, tokens), *more]
    yield wrapped(" ".join(facts.remarks(result)))
    named = ("closest", result.closest), ("fits", result.smallest_fit)
    if others := [(name, each) for name, each in named if each]:
        yield [*_table("", others, result.train, tokens)]


def _table(
    first: str, rows: Sequence[tuple[str, Candidate]], train: bool, tokens: float | None
) -> Iterator[str]:
    columns = facts.columns([each for _, each in rows], train, tokens)
    lines: list[Line] = [[first, *[column.title for column in columns]]]
    lines += [[name, *[column.cell(each) for column in columns]] for name, each in rows]
    return table(lines, "<" + "".join(["<>"[column.is_number] for column in columns]))
