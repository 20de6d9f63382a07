"""Which entries of a layout reach what in each block. This is the same on every mesh."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from shardwise.graph.blocks import Block, Instance
from shardwise.graph.nodes import Value
from shardwise.graph.runs import Run
from shardwise.graph.training import TrainingGraph
from shardwise.memo import Memo
from shardwise.plan.layout.entries import Entry
from shardwise.plan.layout.selection import Selector, Target

__all__: list[str] = []


class BlockCoverage(NamedTuple):
    block: Block
    # Each has a group, a kind, a value, and a label or the position of a forward node.
    targets: tuple[tuple[int, str, int, Any], ...]


class Coverage(NamedTuple):
    """Targets of one kind, shape and dtype that the same entries match are a group."""

    targets: list[dict[Target, int]]  # for each entry, with their groups
    groups: list[dict[int, Value]]  # for each entry, with the first value that it matches in each
    runs: list[Run[BlockCoverage]]


class Coverages:
    """Matches names once for each list of patterns. Nothing after that grows with the layers."""

    def __init__(self, training: TrainingGraph) -> None:
        self.selector, self._training = Selector(training.graph), training
        self._known: Memo[Coverage] = Memo(256)

    def of(self, entries: Sequence[Entry]) -> Coverage:
        key = tuple([(entry.section, entry.pattern) for entry in entries])
        return self._known.get(key) or self._known.keep(key, self._coverage(entries))

    def _coverage(self, entries: Sequence[Entry]) -> Coverage:
        values = self._training.graph.values
        matched = []
        matched_by: dict[Target, tuple[int, ...]] = {}
        for position, entry in enumerate(entries):
            with entry.blamed():
                matched.append(list(dict.fromkeys(self.selector.targets(entry))))
            for target in matched[-1]:
                matched_by[target] = (*matched_by.get(target, ()), position)
        numbers: dict[object, int] = {}
        group_of: dict[Target, int] = {}
        by_value: dict[str, list[tuple[Target, int]]] = {}
        for target, positions in matched_by.items():
            value = values[target.value]
            key = positions, target.kind, value.shape, value.dtype
            group = group_of[target] = numbers.setdefault(key, len(numbers))
            by_value.setdefault(target.value, []).append((target, group))
        groups: list[dict[int, Value]] = [{} for _ in entries]
        for own, targets in zip(groups, matched):
            for target in targets:
                own.setdefault(group_of[target], values[target.value])
        grouped = [{target: group_of[target] for target in targets} for targets in matched]
        return Coverage(grouped, groups, list(self._runs(by_value)))

    def _runs(self, by_value: dict[str, list[tuple[Target, int]]]) -> Iterator[Run[BlockCoverage]]:
        for positions, chain, block in self._training.runs:
            owned = {*block.sources, *(value for node in block.forward for value in node.outputs)}
            instances = self._training.instances[positions.start : positions.stop]
            start = positions.start
            for targets, alike in groupby(_targets(block, owned, i, by_value) for i in instances):
                stop = start + len(list(alike))
                yield Run(range(start, stop), chain, BlockCoverage(block, targets))
                start = stop


def _targets(
    block: Block, owned: set[int], instance: Instance, by_value: dict[str, list[tuple[Target, int]]]
) -> tuple[tuple[int, str, int, Any], ...]:
    found: list[tuple[int, str, int, Any]] = []
    positions: dict[str, int] | None = None
    for value in [at for at, name in enumerate(instance.names) if name in by_value]:
        for (kind, _, where), group in by_value[instance.names[value]]:
            if kind == "entering":
                if positions is None:
                    nodes = enumerate(block.forward)
                    positions = {instance.nodes[node.origin].name: at for at, node in nodes}
                if where in positions:
                    found.append((group, kind, value, positions[where]))
            elif bool(block.results) if kind == "output" else value in owned:
                found.append((group, kind, value, where))
    return tuple(found)
