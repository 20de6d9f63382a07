"""The ways to cut a tensor that a resharding may pass through."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations
from math import perm, prod

from shardwise.cuts import Cuts, block_count, is_strided, largest_length, mesh_axes, simplified

__all__: list[str] = []

Placement = tuple[Cuts, ...]  # one entry per tensor axis
Group = tuple[str, ...]  # mesh axes, in mesh order

# Every detour is tried while the moving mesh axes have at most this many arrangements on the
# tensor's axes: three mesh axes on six, or four on three. The search is quadratic in it.
_MAX_ARRANGEMENTS = 360


def groups_of(axes: Sequence[str]) -> list[Group]:
    return [group for count in range(len(axes)) for group in combinations(axes, count + 1)]


def only_trades(before: Placement, after: Placement) -> bool:
    """Whether no tensor axis both loses and gains cuts, so that a device keeps a fair share."""
    return all(old[: len(new)] == new[: len(old)] for old, new in zip(before, after))


class Placements:
    """The placements between two ends, linked by what a group of devices holds between them.

    A gather leads to the `coarser` placement, a scatter to a `finer` one, and an all-to-all to
    one that is finer than the same coarser one.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        mesh_sizes: Mapping[str, int],
        ends: tuple[Placement, Placement],
        moving: Group,
    ) -> None:
        self._shape, self._mesh_sizes, self._moving = shape, mesh_sizes, moving
        self._ends = list(zip(*ends))
        self.elements: dict[Placement, int] = {}  # in the largest shard
        self.coarser: dict[Placement, list[tuple[Group, Placement]]] = defaultdict(list)
        self.finer: dict[Placement, dict[Group, list[Placement]]] = defaultdict(dict)

        options = self._options()
        pooled = [
            {cuts: {g: self._pooled(axis, cuts, g) for g in groups_of(moving)} for cuts in known}
            for axis, known in enumerate(options)
        ]
        for placement, used in _combined(options):
            self.elements[placement] = prod(
                [largest_length(size, cuts, mesh_sizes) for size, cuts in zip(shape, placement)]
            )
            for group in groups_of([axis for axis in moving if axis in used]):
                coarse = tuple([table[cuts][group] for table, cuts in zip(pooled, placement)])
                self.coarser[placement].append((group, coarse))
                self.finer[coarse].setdefault(group, []).append(placement)

    def _options(self) -> list[list[Cuts]]:
        """For each tensor axis: the cuts of either end, less some mesh axes, or plus some."""
        hosts, count = self._hosts(), len(self._moving)
        tries_all = perm(count + len(hosts) - 1, count) <= _MAX_ARRANGEMENTS
        options = [self._stems(axis) for axis in range(len(self._shape))]
        for axis in hosts:
            options[axis] += (
                self._detours(options[axis]) if tries_all else self._likely_detours(axis)
            )
        return [list(dict.fromkeys(known)) for known in options]

    def _hosts(self) -> list[int]:
        """The tensor axes on which a mesh axis may wait during a detour."""
        devices = prod(self._mesh_sizes[axis] for axis in self._moving)
        changing = [axis for axis, (old, new) in enumerate(self._ends) if old != new]
        for axis, ends in enumerate(self._ends):
            # One that divides evenly is as good as all the others that no mesh axis leaves.
            if ends == ((), ()) and self._shape[axis] % devices == 0:
                return sorted({axis, *changing})
        return list(range(len(self._shape)))

    def _stems(self, axis: int) -> list[Cuts]:
        """What gathers leave of either end. They may leave strides only if an end has some."""
        size, ends = self._shape[axis], self._ends[axis]
        stems = [
            self._pooled(axis, cuts, group)
            for cuts in ends
            for group in [(), *groups_of([name for name in self._moving if name in cuts])]
        ]
        if any(map(is_strided, ends)):
            return [stem for stem in stems if size % block_count(stem, self._mesh_sizes) == 0]
        return [stem for stem in stems if not is_strided(stem)]

    def _detours(self, stems: list[Cuts]) -> list[Cuts]:
        return [
            stem + order
            for stem in stems
            for group in groups_of([name for name in self._moving if name not in stem])
            for order in permutations(group)
        ]

    def _likely_detours(self, axis: int) -> list[Cuts]:
        """Enough to scatter over the axes that the source lacks, exchange, and gather the rest."""
        detours = []
        for end in zip(*self._ends):
            unused = [name for name in self._moving if not any(name in cuts for cuts in end)]
            detours += [(*end[axis], name) for name in unused]
            detours.append(end[axis] + tuple(unused))
        return detours

    def _pooled(self, axis: int, cuts: Cuts, group: Group) -> Cuts:
        """What the devices of a group hold between them: its mesh axes become block counts."""
        if not any(name in cuts for name in group):
            return cuts
        sizes = self._mesh_sizes
        pooled = [sizes[cut] if isinstance(cut, str) and cut in group else cut for cut in cuts]
        while pooled and isinstance(pooled[-1], int):
            pooled.pop()
        is_even = self._shape[axis] % block_count(tuple(pooled), sizes) == 0
        return simplified(pooled) if is_even else tuple(pooled)  # unequal blocks don't merge


def _combined(options: list[list[Cuts]]) -> Iterator[tuple[Placement, frozenset[str]]]:
    """Every choice of cuts per tensor axis that uses no mesh axis twice, and the axes it uses."""
    if not options:
        yield (), frozenset()
        return
    last = [(cuts, mesh_axes(cuts)) for cuts in options[-1]]
    for head, used in _combined(options[:-1]):
        for cuts, names in last:
            if used.isdisjoint(names):
                yield (*head, cuts), used.union(names)
