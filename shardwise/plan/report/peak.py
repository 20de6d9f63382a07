"""The largest tensors that a device holds at its peak, by group."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from shardwise.graph.training import OPTIMIZER_STATES
from shardwise.plan.kv_cache import cache_bytes
from shardwise.plan.report.folding import joined_names, layer_of, starred
from shardwise.plan.report.footprint import KV_CACHE, OPTIMIZER_STEP, Footprint
from shardwise.plan.report.markup import Content, table, tag
from shardwise.plan.report.text import Line, joined
from shardwise.plan.report.text import table as text_table
from shardwise.plan.units import size_text

_SHOWN = 6  # rows of a group at most, if they hold a hundredth of it
_GROUPS = {"parameter": "parameters", "gradient": "gradients", "buffer": "buffers"}
_GROUPS |= {"constant": "buffers", "input": "activations", "activation": "activations"}

Held = tuple[str, str, int, int]  # a group, a tensor's name, its bytes, and its copies


class Row(NamedTuple):
    name: str
    copies: int  # 0 for a remainder
    bytes: int  # of them all


class Group(NamedTuple):
    name: str
    bytes: int
    rows: list[Row]


def peak_report(footprint: Footprint) -> str:
    title = f"The peak is {size_text(footprint.peak)}, {footprint.place}."
    return joined([peak_text(title, held_at_peak(footprint))])


def held_at_peak(footprint: Footprint) -> list[Group]:
    plan, memory = footprint.plan, footprint.plan.memory
    is_updating, at = footprint.place == OPTIMIZER_STEP, memory.timeline.index(memory.peak)
    held: list[Held] = []
    for name, role, size, first, last in footprint.allocations:
        if _GROUPS[role] != "activations" if is_updating else first <= at <= last:
            held.append((_GROUPS[role], name, size, 1))
        if role == "parameter" and name in plan.gradients:
            held.append(("optimizer", name, size * OPTIMIZER_STATES[plan.optimizer], 1))
            if is_updating and footprint.temporaries:
                held.append(("temporaries", name, size, 1))
    if footprint.tokens:
        held += [(KV_CACHE, *each, 1) for each in cache_bytes(plan, footprint.tokens).items()]
    return groups_of(held, {})


def groups_of(held: Iterable[Held], totals: Mapping[str, int]) -> list[Group]:
    """Largest first. `totals` has the size of each group that holds more than its tensors."""
    alike: dict[str, dict[tuple[str, int], list[tuple[str, int]]]] = {name: {} for name in totals}
    for group, name, size, copies in held:
        key = starred(layer_of(name)), size
        alike.setdefault(group, {}).setdefault(key, []).append((name, copies))
    groups = []
    for group, own in alike.items():
        rows = [_row(tensors, size) for (_, size), tensors in own.items()]
        rows.sort(key=lambda row: -row.bytes)
        total = totals.get(group, sum(row.bytes for row in rows))
        rows[1:] = [row for row in rows[1:_SHOWN] if row.bytes >= total / 100]
        rest = total - sum(row.bytes for row in rows)
        others = [Row("the rest", 0, rest)] * (bool(rows) and rest > total / 1000)
        groups += [Group(group, total, rows + others)] * bool(total)
    return sorted(groups, key=lambda group: -group.bytes)


def _row(tensors: list[tuple[str, int]], size: int) -> Row:
    copies = sum(copies for _, copies in tensors)
    names = [starred(name) if copies > 1 else name for name, _ in tensors]
    return Row(joined_names(names) or "(top level)", copies, copies * size)


def peak_text(title: str, groups: list[Group]) -> Iterator[str]:
    lines: list[Line] = [["bytes", "tensors", "each", ""]]
    for group in groups:
        lines.append([size_text(group.bytes), "", "", group.name])
        lines += [[*_cells(row), f"  {row.name}"] for row in group.rows]
    yield title
    yield from text_table(lines, ">>><")


def peak_table(groups: list[Group]) -> Content:
    rows: list[list[Content]] = []
    for group in groups:
        rows.append([tag("b", group.name), tag("b", size_text(group.bytes)), "", ""])
        rows += [[tag("span.name", row.name), *_cells(row)] for row in group.rows]
    summary = tag("summary", "The largest tensors at the peak")
    return tag("details.held", summary, table(["", ">bytes", ">tensors", ">each"], rows))


def _cells(row: Row) -> list[str]:
    if not row.copies:
        return [size_text(row.bytes), "", ""]
    return [size_text(row.bytes), f"{row.copies:,}", size_text(row.bytes / row.copies)]
