"""Finds how many axes each run has in one call, and spells the tensors' axes out."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardwise.engine.describe.tensor import Tensor
from shardwise.engine.notation.syntax import BATCH, Axes, Axis, Notation, Pattern, Run
from shardwise.errors import ShardingError

__all__: list[str] = []


class Loop(NamedTuple):
    """One factor of a call."""

    name: str
    item: int | None = None  # of the lists, for a factor that each item has its own of
    position: int = 0  # in its run


Terms = tuple[Loop | int, ...]  # a tensor axis: a product, major first


class Given(NamedTuple):
    """A tensor of a call."""

    pattern: Pattern
    item: int | None
    tensor: Tensor


def stretches(
    axes: Axes, rank: int | None, positions: Mapping[str, int]
) -> Iterator[tuple[Axes, int]]:
    """Parts of a tensor, each with the number of axes that it must have."""
    for index, axis in enumerate(axes):
        if axis.at is None:
            continue
        at = positions[axis.at]
        if rank is not None:
            at += rank if at < 0 else 0
            yield from ((axes[:index], at), (axes[index:], rank - at))
        else:
            yield (axes[:index], at) if at >= 0 else (axes[index:], -at)
    if rank is not None and Run(BATCH) not in axes:
        yield axes, rank


class Ranks:
    def __init__(
        self, notation: Notation, given: Sequence[Given], attributes: Mapping[str, Any], items: int
    ) -> None:
        self._notation, self._attributes = notation, attributes
        self._factors = {factor.name: factor for factor in notation.factors}
        self._counts: dict[Loop, int] = {}
        for pattern, _, tensor in given:
            self._check_alone(self._present(pattern.axes), tensor)
        absent = [t for t in notation.tensors if not any(each.pattern is t for each in given)]
        tensors: list[tuple[Pattern, int | None, Tensor | None]] = [*given]
        tensors += [(t, item, None) for t in absent for item in (None, *range(items))]
        solved = -1
        while solved < len(self._counts):
            solved = len(self._counts)
            for pattern, item, known in tensors:
                self._solve(pattern, item, known)

    def loops(self, name: str, item: int | None) -> list[Loop]:
        """What a factor or a run stands for. A run that no given tensor has is empty."""
        first = self._first(name, item)
        count = self._counts.get(first, 0) if self._factors[name].is_run else 1
        return [first._replace(position=position) for position in range(count)]

    def spelled(self, axes: Axes, item: int | None) -> list[Terms | None]:
        """One entry per axis, and None for `...`."""
        found: list[Terms | None] = []
        for axis in self._present(axes):
            if isinstance(axis, Axis):
                parts = [[t] if isinstance(t, int) else self.loops(t, item) for t in axis.terms]
                found.append(tuple([term for part in parts for term in part]))
            elif axis.name == BATCH:
                found.append(None)
            else:
                found += [(loop,) for loop in self.loops(axis.name, item)]
        return found

    def _first(self, name: str, item: int | None) -> Loop:
        return Loop(name, item if self._factors[name].each else None)

    def _present(self, axes: Axes) -> Axes:
        flags = self._attributes
        return tuple([a for a in axes if isinstance(a, Run) or not a.when or flags[a.when]])

    def _check_alone(self, axes: Axes, tensor: Tensor) -> None:
        least = sum(isinstance(axis, Axis) for axis in axes)
        tensor.expect_rank(least, least if least == len(axes) else None)
        for axis in axes:
            # A run may start at the very end, and is then empty.
            if axis.at and not (isinstance(axis, Run) and self._attributes[axis.at] == tensor.rank):
                tensor.axis(self._attributes[axis.at], axis.at)

    def _solve(self, pattern: Pattern, item: int | None, tensor: Tensor | None) -> None:
        rank = tensor.rank if tensor else None
        for axes, count in stretches(self._present(pattern.axes), rank, self._attributes):
            runs = [self._first(axis.name, item) for axis in axes if isinstance(axis, Run)]
            unknown = [run for run in runs if run not in self._counts]
            left = count - (len(axes) - len(runs)) - sum(self._counts.get(run, 0) for run in runs)
            if left < 0 or (left and not unknown):
                raise self._misfit(pattern, item, tensor)
            if len(unknown) == 1:
                self._counts[unknown[0]] = left

    def _misfit(self, pattern: Pattern, item: int | None, tensor: Tensor | None) -> ShardingError:
        facts = [
            f"{name} is {self._attributes[name]}" for name in self._notation.position_attributes
        ]
        for axis in pattern.axes:
            if isinstance(axis, Run) and (run := self._first(axis.name, item)) in self._counts:
                facts.append(f"{axis.name}* has rank {self._counts[run]}")
        written = " ".join(self.text(axis) for axis in pattern.axes)
        return ShardingError(
            f"{tensor or pattern.name} does not fit `{written}`, where {' and '.join(facts)}"
        )

    def text(self, axis: Axis | Run) -> str:
        runs = [name for name, factor in self._factors.items() if factor.is_run and name != BATCH]
        words = " ".join(f"{term}{'*' * (term in runs)}" for term in axis.terms)
        if isinstance(axis, Axis) and axis.when:
            return f"{words}?{axis.when}"
        is_product = isinstance(axis, Axis) and (" " in words or "*" in words)
        return (f"({words})" if is_product else words) + (f"[{axis.at}]" if axis.at else "")
