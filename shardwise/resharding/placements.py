"""The ways to cut a tensor that a resharding may pass through."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, permutations
from math import prod

from shardwise.cuts import Cuts, block_count, is_strided, largest_length, mesh_axes, simplified

__all__: list[str] = []

Placement = tuple[Cuts, ...]  # one entry per tensor axis
Group = tuple[str, ...]  # mesh axes, in mesh order

# With more moving mesh axes than this, there are too many detours to try.
_MAX_AXES_FOR_DETOURS = 4


def groups_of(axes: Sequence[str]) -> list[Group]:
    return [group for count in range(len(axes)) for group in combinations(axes, count + 1)]


def only_trades(before: Placement, after: Placement) -> bool:
    """Whether no tensor axis both loses and gains cuts, so that a device keeps a fair share."""
    return all(old[: len(new)] == new[: len(old)] for old, new in zip(before, after))


class Placements:
    """The placements between two, and which of them are a gather apart."""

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

        hosts = self._hosts()
        options = [self._options(axis, axis in hosts) for axis in range(len(shape))]
        gathered = [
            {cuts: {g: self._gathered(axis, cuts, g) for g in groups_of(moving)} for cuts in known}
            for axis, known in enumerate(options)
        ]
        for placement, used in _combined(options):
            self.elements[placement] = prod(
                [largest_length(size, cuts, mesh_sizes) for size, cuts in zip(shape, placement)]
            )
            for group in groups_of([axis for axis in moving if axis in used]):
                parts = [table[cuts][group] for table, cuts in zip(gathered, placement)]
                coarse = tuple([cuts for cuts in parts if cuts is not None])
                if len(coarse) == len(shape):
                    self.coarser[placement].append((group, coarse))
                    self.finer[coarse].setdefault(group, []).append(placement)

    def _hosts(self) -> set[int]:
        """The tensor axes on which a mesh axis may wait during a detour."""
        if len(self._moving) > _MAX_AXES_FOR_DETOURS:
            return set()
        devices = prod(self._mesh_sizes[axis] for axis in self._moving)
        changing = {axis for axis, (old, new) in enumerate(self._ends) if old != new}
        for axis, (cuts, _) in enumerate(self._ends):
            # One that divides evenly is as good as all the others that don't change.
            if axis not in changing and not cuts and self._shape[axis] % devices == 0:
                return changing | {axis}
        return set(range(len(self._shape)))

    def _options(self, axis: int, is_host: bool) -> list[Cuts]:
        """The cuts of either end, less any moving mesh axes, and then plus any."""
        stems = [
            stem
            for cuts in self._ends[axis]
            for group in [(), *groups_of([name for name in self._moving if name in cuts])]
            if (stem := self._gathered(axis, cuts, group)) is not None
        ]
        options = dict.fromkeys(stems)
        for stem in list(options) if is_host else ():
            free = [name for name in self._moving if name not in stem]
            for group in groups_of(free):
                options.update(dict.fromkeys(stem + order for order in permutations(group)))
        return list(options)

    def _gathered(self, axis: int, cuts: Cuts, group: Group) -> Cuts | None:
        """The cuts after a gather over `group`, or None if no spec of ours describes the result.

        Gathering a mesh axis that others follow leaves strides: these are kept to tensor axes
        that have strides at either end.
        """
        if not any(name in cuts for name in group):
            return cuts
        sizes = self._mesh_sizes
        left = simplified([sizes[c] if isinstance(c, str) and c in group else c for c in cuts])
        if is_strided(left) and (
            self._shape[axis] % block_count(left, sizes)
            or not any(map(is_strided, self._ends[axis]))
        ):
            return None
        return left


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
