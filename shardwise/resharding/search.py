"""Finds the cheapest steps, by A* over layouts."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from heapq import heappop, heappush
from itertools import count, takewhile
from math import prod

from shardwise import dtypes
from shardwise.cuts import simplified
from shardwise.errors import ShardingError
from shardwise.resharding.cost import Link, links_in_mesh_order, slowest
from shardwise.resharding.direct import State, direct_step
from shardwise.resharding.placements import Group, Placement, Placements, groups_of
from shardwise.resharding.steps import Resharding, StepKind, make_step, volume
from shardwise.spec import Pending, TensorSpec, commute, pending_of, trusted_spec

__all__ = ["reshard"]

_Move = tuple[StepKind, Group, State]
_Cost = tuple[int, int, int]  # ticks; then, to break ties, steps and the mesh axes they span

_TICKS_PER_SECOND = 10**18  # whole ticks, so that equal times tie exactly


def reshard(
    source: TensorSpec,
    target: TensorSpec,
    links: Mapping[str, Link] | None = None,
    *,
    every_axis: bool = False,
) -> Resharding:
    """The quickest sequence of collectives and local steps from one layout to another.

    `links` gives the latency and bandwidth of any mesh axis; the others get `Link()`.
    A mesh axis that both layouts use alike takes no part, unless `every_axis` lets the search
    borrow it, as in slicing over an idle axis to shrink an all-reduce over a slow one.
    """
    for name, spec in ("source", source), ("target", target):
        if not isinstance(spec, TensorSpec):
            raise TypeError(f"reshard: {name} is {spec!r}, but it must be a TensorSpec")
    in_order = None if links is None else links_in_mesh_order(source.mesh, links)
    return _remembered(source, target, in_order, every_axis)


@lru_cache(maxsize=1 << 12)
def _remembered(
    source: TensorSpec, target: TensorSpec, in_order: tuple[Link, ...] | None, every_axis: bool
) -> Resharding:
    _check_same_tensor(source, target)
    mesh = source.mesh
    links = dict(zip(mesh.names, in_order)) if in_order else None
    start, goal = _state(source), _state(target)
    if start == goal:
        return Resharding(source, target, ())
    moving = tuple(
        axis
        for axis, size in mesh.axes.items()
        if size > 1 and (every_axis or not _is_settled(axis, start, goal))
    )
    if kind := direct_step(source, start, goal, moving):
        return Resharding(source, target, (make_step(kind, moving, source, target, links),))
    moves = _Search(source, start, goal, moving, links or dict.fromkeys(moving, Link())).cheapest()
    reached = moves[-1][2] if moves else start
    if added := tuple(axis for axis, kind in goal[1] if (axis, kind) not in reached[1]):
        moves.append((StepKind.MAKE_PARTIAL, added, goal))
    between = [trusted_spec(mesh, source.shape, *state, source.dtype) for *_, state in moves[:-1]]
    specs = [source, *between, target]
    steps = [
        make_step(kind, group, before, after, links)
        for (kind, group, _), before, after in zip(moves, specs, specs[1:])
    ]
    return Resharding(source, target, tuple(steps))


def _check_same_tensor(source: TensorSpec, target: TensorSpec) -> None:
    if source.mesh != target.mesh:
        raise ShardingError(
            f"reshard: source is on the mesh {source.mesh} and target on {target.mesh}, "
            "but they must be on the same one"
        )
    if (source.shape, source.dtype) != (target.shape, target.dtype):
        raise ShardingError(
            f"reshard: source is {source} and target is {target}, "
            "but they must have the same shape and dtype"
        )
    if source != target and (source.shape is None or -1 in source.shape):
        raise ShardingError(f"reshard: {source} has unknown sizes; give them, to price the steps")


def _state(spec: TensorSpec) -> State:
    """A layout without its mesh axes of size 1, which change nothing."""
    single = [axis for axis, size in spec.mesh.axes.items() if size == 1]
    if not single:
        return spec.cuts, pending_of(spec)
    placement = tuple(simplified(cut for cut in cuts if cut not in single) for cuts in spec.cuts)
    return placement, tuple(item for item in spec.partial.items() if item[0] not in single)


def _is_settled(axis: str, start: State, goal: State) -> bool:
    """Whether a mesh axis is where it should be, and in the way of no other."""
    for old, new in zip(start[0], goal[0]):
        if axis in old or axis in new:
            shared = takewhile(lambda pair: pair[0] == pair[1], zip(old, new))
            return (axis, axis) in shared
    old_kinds, new_kinds = dict(start[1]), dict(goal[1])
    kind = old_kinds.get(axis)
    if kind is not new_kinds.get(axis):
        return False
    return kind is None or all(commute(kind, other) for other in old_kinds.values())


def _can_reduce(group: Group, pending: Pending) -> bool:
    """Whether one operator finishes these axes, without overtaking one that must come first."""
    kinds = dict(pending)
    kind = kinds.get(group[0])
    if kind is None or any(kinds.get(axis) is not kind for axis in group):
        return False
    earlier = takewhile(lambda item: item[0] != group[-1], pending)
    return all(commute(kind, other) for _, other in earlier)


class _Search:
    def __init__(
        self, spec: TensorSpec, start: State, goal: State, moving: Group, links: dict[str, Link]
    ) -> None:
        sizes, bits = spec.mesh.axes, dtypes.bits(spec.dtype) or 8
        self._start, self._goal, self._may_stay = start, goal[0], frozenset(goal[1])
        self._placements = Placements(spec.shape, sizes, (start[0], goal[0]), moving)
        self._devices = {group: prod(sizes[a] for a in group) for group in groups_of(moving)}
        self._ticks: dict[Group, tuple[int, int]] = {}  # per collective, and per element sent
        for group in self._devices:
            latency, bandwidth = slowest(links[axis] for axis in group)
            per_element = round(_TICKS_PER_SECOND / bandwidth) * bits // 8
            self._ticks[group] = round(latency * _TICKS_PER_SECOND), per_element
        self._best_latency = min(latency for latency, _ in self._ticks.values())
        self._best_rate = min(rate for _, rate in self._ticks.values())
        self._a_slice_away = {goal[0], *(coarse for _, coarse in self._placements.coarser[goal[0]])}

    def cheapest(self) -> list[_Move]:
        """The moves to the goal's placement, with no reduction pending that the goal lacks."""
        best: dict[State, _Cost] = {self._start: (0, 0, 0)}
        came_by: dict[State, tuple[StepKind, Group, State]] = {}
        order = count(1)
        frontier = [((0, 0, 0), 0, self._start)]
        done: set[State] = set()
        while True:
            state = heappop(frontier)[2]
            if state[0] == self._goal and self._may_stay.issuperset(state[1]):
                break
            if state in done:
                continue
            done.add(state)
            ticks, steps, spanned = best[state]
            for kind, group, after in self._moves(state):
                if after in done:
                    continue
                total = ticks + self._price(kind, group, state[0], after[0])
                cost = total, steps + 1, spanned + len(group)
                if after not in best or cost < best[after]:
                    best[after], came_by[after] = cost, (kind, group, state)
                    estimate = total + self._least_left(after), cost[1], cost[2]
                    heappush(frontier, (estimate, next(order), after))
        moves: list[_Move] = []
        while state != self._start:
            kind, group, before = came_by[state]
            moves.insert(0, (kind, group, state))
            state = before
        return moves

    def _moves(self, state: State) -> Iterator[_Move]:
        placement, pending = state
        finer = self._placements.finer
        for group in self._devices:
            if _can_reduce(group, pending):
                left = tuple([item for item in pending if item[0] not in group])
                yield StepKind.ALL_REDUCE, group, (placement, left)
                for fine in finer[placement].get(group, ()):
                    yield StepKind.REDUCE_SCATTER, group, (fine, left)
            elif not any(axis in group for axis, _ in pending):
                for fine in finer[placement].get(group, ()):
                    yield StepKind.SLICE, group, (fine, pending)
        for group, coarse in self._placements.coarser[placement]:
            if coarse in self._placements.elements:
                yield StepKind.ALL_GATHER, group, (coarse, pending)
            for fine in finer[coarse][group]:
                yield StepKind.ALL_TO_ALL, group, (fine, pending)

    def _price(self, kind: StepKind, group: Group, before: Placement, after: Placement) -> int:
        if kind is StepKind.SLICE:
            return 0
        elements, (latency, rate) = self._placements.elements, self._ticks[group]
        held = elements[before], elements[after]
        return latency + rate * volume(kind, self._devices[group], *held, before, after)[1]

    def _least_left(self, state: State) -> int:
        """A bound from below on the rest: one collective, and the growth of the largest shard."""
        if state[0] in self._a_slice_away and self._may_stay.issuperset(state[1]):
            return 0
        elements = self._placements.elements
        growth = max(0, elements[self._goal] - elements[state[0]])
        return self._best_latency + self._best_rate * growth
