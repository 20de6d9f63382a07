"""Sorts a plan into layers, and folds those that repeat."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from shardwise.plan.figures import Collective
from shardwise.plan.plan import Plan

_MOST_NAMES = 4


class Row(NamedTuple):
    """Collectives of one layer that are alike."""

    module: str  # within the layer, with * for further layer numbers
    phase: str
    kind: str
    mesh_axes: tuple[str, ...]
    payload: str
    calls: int
    bytes: int  # of all the calls
    seconds: float
    first: int  # an index into `Plan.collectives`


class Layer(NamedTuple):
    """One layer, or several that are alike. The rows are those of the first."""

    paths: tuple[str, ...]
    rows: tuple[Row, ...]

    @property
    def is_numbered(self) -> bool:
        return _number(self.paths[0]) is not None

    @property
    def name(self) -> str:
        """Such as `layers.0-30`, or `layers.{0,2-4}`."""
        if len(self.paths) == 1:
            return self.paths[0] or "(top level)"
        numbers = sorted(_number(path) or 0 for path in self.paths)
        runs = [
            [number for _, number in run]
            for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])
        ]
        text = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        stem = self.paths[0].rstrip("0123456789")
        return stem + (text if len(runs) == 1 else f"{{{text}}}")


def _is_number(part: str) -> bool:
    return part.isascii() and part.isdecimal() and len(part) < 19


def _number(path: str) -> int | None:
    last = path.rpartition(".")[2]
    return int(last) if _is_number(last) else None


def layer_of(module: str) -> str:
    """A module's path up to its first number, or else all of it."""
    parts = module.split(".")
    end = next((at for at, part in enumerate(parts) if _is_number(part)), len(parts))
    return ".".join(parts[: end + 1])


def starred(path: str) -> str:
    return ".".join("*" if _is_number(part) else part for part in path.split("."))


def layers_of(plan: Plan, contents: Callable[[str], Hashable] = lambda path: None) -> list[Layer]:
    """Every layer, in the order of first use. Layers fold if their rows and `contents` agree."""
    modules = [step.module for step in plan.steps]
    modules += [value.module for value in plan.graph.values.values()]
    numbers: dict[str, list[int]] = {layer_of(module): [] for module in dict.fromkeys(modules)}
    for number, collective in enumerate(plan.collectives):
        numbers[layer_of(collective.module)].append(number)
    alike: dict[Hashable, list[tuple[str, tuple[Row, ...]]]] = {}
    for path, own in numbers.items():
        rows = _rows(plan.collectives, own, path)
        shown = frozenset(row._replace(first=0, seconds=0) for row in rows)
        family = path if _number(path) is None else (path.rpartition(".")[0],)
        alike.setdefault((family, shown, contents(path)), []).append((path, rows))
    return [Layer(tuple(path for path, _ in group), group[0][1]) for group in alike.values()]


def _rows(collectives: Sequence[Collective], numbers: Sequence[int], layer: str) -> tuple[Row, ...]:
    def key(number: int) -> Hashable:
        each = collectives[number]
        # A layer's parameters are all sent alike, so they share a row.
        place = None if each.payload.startswith("parameter") else starred(each.module)
        return each.phase, each.kind, each.mesh_axes, each.payload, place

    return tuple(
        row_of(collectives, group, _place({collectives[n].module for n in group}, layer))
        for group in grouped(numbers, key)
    )


def _place(modules: set[str], layer: str) -> str:
    inside = {module.removeprefix(layer).removeprefix(".") for module in modules}
    patterns = inside if len(inside) == 1 else set(map(starred, inside))
    return patterns.pop() if len(patterns) == 1 else "(several)"


def grouped(numbers: Iterable[int], key: Callable[[int], Hashable]) -> list[list[int]]:
    groups: dict[Hashable, list[int]] = {}
    for number in numbers:
        groups.setdefault(key(number), []).append(number)
    return list(groups.values())


def merged(rows: Sequence[Row]) -> list[Row]:
    """Rows that differ only in their module, within one layer, are added up as `attn.{q,k,v}`."""

    def key(at: int) -> Hashable:
        return rows[at]._replace(module=rows[at].module.rpartition("*")[0], seconds=0, first=0)

    found = []
    for group in grouped(range(len(rows)), key):
        own = [rows[at] for at in group]
        found.append(
            own[0]._replace(
                module=joined_names([row.module for row in own]),
                calls=sum(row.calls for row in own),
                bytes=sum(row.bytes for row in own),
                seconds=sum(row.seconds for row in own),
            )
        )
    return found


def joined_names(names: Iterable[str]) -> str:
    """With the parts that they share written once: `mlp.{up,down}.weight`."""
    paths = [name.split(".") for name in dict.fromkeys(names)]
    if len(paths) == 1:
        return ".".join(paths[0])
    room = min(map(len, paths)) - 1
    start = next((at for at in range(room) if len({p[at] for p in paths}) > 1), room)
    room -= start
    end = next((at for at in range(room) if len({p[-1 - at] for p in paths}) > 1), room)
    own = [".".join(path[start : len(path) - end]) or "(itself)" for path in paths]
    listed = ",".join(own if len(own) <= _MOST_NAMES else [*own[: _MOST_NAMES - 1], "..."])
    return ".".join([*paths[0][:start], f"{{{listed}}}", *paths[0][len(paths[0]) - end :]])


def row_of(collectives: Sequence[Collective], numbers: Sequence[int], module: str) -> Row:
    first = collectives[numbers[0]]
    return Row(
        module,
        first.phase,
        first.kind,
        first.mesh_axes,
        first.payload.replace("_", " "),
        len(numbers),
        sum(collectives[number].bytes for number in numbers),
        sum(collectives[number].seconds for number in numbers),
        numbers[0],
    )
