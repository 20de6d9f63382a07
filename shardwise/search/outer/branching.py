"""Branch and bound on one number of devices.

Branches wait in a heap, by a lower bound on their step time. From the top down they are: a division
of the layers' work among tp, cp and ep; a family, which adds a layout, dp and pp; and a micro-batch
with a recomputation. Under the last, ZeRO stages and virtual stages are estimated.
"""

import time
from bisect import insort
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from heapq import heappop, heappush
from itertools import count
from math import inf, prod

from shardwise.cost import Estimate, Job
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.plan import Layout
from shardwise.search.inner.search import find_layout
from shardwise.search.outer.floors import Floors, Pass, least_memory, state_of, without_bubble
from shardwise.search.outer.layouts import FOUND, Source
from shardwise.search.outer.result import TIE, Candidate
from shardwise.search.outer.space import Division, Family, Space, Zero, extends

__all__: list[str] = []

_LISTED, _SLOWEST_LISTED = 10, 2.0  # beyond the ties: so many, up to so many times the best step
_REORDERED = 8  # families whose axes are tried in every order, with every shard group
_IMPROVED, _WORTH_IMPROVING = 2, 1.2  # divisions for the inner search, and their step over the best
_SHORTENED = 3  # of the best divisions, which are tried with shorter parts of the sequence
_UNSHARDED = 0.25  # a layout that leaves this share of the weights whole does not know the model
_SURELY_OVER = 1.1  # the leanest settings are within this factor of the least memory
_HOPELESS = 3.0  # where nothing is likely to fit, a division may multiply the work by this
_FEW_ESTIMATES = 32  # are made whatever the time limit, unless one fits


class Branching:
    def __init__(
        self,
        space: Space,
        floors: Floors,
        devices: int,
        memory: int,
        deadline: float,
        report: Callable[[float], None],
    ) -> None:
        self._space, self._floors, self._devices = space, floors, devices
        self._memory, self._deadline, self._report = memory, deadline, report
        self._heap: list[tuple[float, int, Callable[[float], None]]] = []
        self._numbers = count()
        self._divisions = dict.fromkeys(space.divisions(devices), 0.0)  # with their floors
        self._best: dict[Family, Estimate] = {}
        self._times: list[float] = []  # of those, in order
        self._estimates: dict[tuple[Layout, Mesh, Job], Estimate | None] = {}
        self._states: dict[tuple[Family, Zero], list[int]] = {}
        # Without a pipeline, no micro-batch is faster than a larger one that memory leaves free.
        self._roomy: dict[Family, int] = {}
        self._outrun: set[tuple[Division, int]] = set()  # with pp: too slow for a layout to mend
        self._texts: set[tuple[Division, str]] = set()
        self._closest: tuple[Family, Estimate] | None = None
        self._least = inf  # the floor of the cheapest family
        self._wants_any, self._inner_gap = False, 0.0
        self.tried: list[Candidate] = []
        self.is_complete = True
        self.error: ShardingError | None = None  # the first refusal
        self._deferred = [own for own in self._divisions if space.is_short(own, devices)]
        self._open([own for own in self._divisions if own not in self._deferred])

    def search(self) -> None:
        self._drain()
        self._shorten_sequences()
        self._improve_layouts()
        self._reorder()

    def any_fit(self) -> Candidate | None:
        self._wants_any = True
        self._drain()
        if not self._times:
            self._shorten_sequences()
        return next(iter(self.candidates), None)

    @property
    def candidates(self) -> list[Candidate]:
        """Those of the families that the bounds did not cut short."""
        most = self._threshold()
        return [_candidate(*own) for own in self._ranked() if own[1].step_seconds <= most]

    @property
    def fitting(self) -> list[Candidate]:
        """All that were estimated and fit, fastest first."""
        found = [each for each in self.tried if self._fits(each.estimate)]
        return sorted(found, key=lambda each: _rank(each.estimate))

    @property
    def closest(self) -> Candidate | None:
        return self._closest and _candidate(*self._closest)

    @property
    def gap(self) -> float:
        if self.is_complete or not self._times:
            return 0.0
        waiting = max(self._heap[0][0], self._least) if self._heap else inf
        return max(1 - waiting / self._times[0], self._inner_gap, 0.0)

    def _push(self, floor: float, branch: Callable[[float], None]) -> None:
        heappush(self._heap, (floor, next(self._numbers), branch))

    def _open(self, divisions: list[Division]) -> None:
        for division in divisions:
            self._push(self._divisions[division], partial(self._divide, division))

    def _shorten_sequences(self) -> None:
        """More of cp, for as long as it brings a division among the best, or closer to fitting."""
        while not self._is_late():
            ranked = self._ranked() or list(filter(None, [self._closest]))
            leaders = list(dict.fromkeys([family.division for family, _ in ranked]))[:_SHORTENED]
            following = [d for d in self._deferred if any([extends(d, own) for own in leaders])]
            if not (following := following if ranked else self._deferred):
                return
            self._deferred = [own for own in self._deferred if own not in following]
            self._open(following)
            self._drain()

    def _drain(self) -> None:
        while self._heap and self._heap[0][0] <= (most := self._threshold()):
            if self._is_late() or (self._wants_any and self._times):
                return
            floor, _, branch = heappop(self._heap)
            try:
                branch(floor)
            except ShardingError as error:  # this mesh or size does not suit the layout
                self.error = self.error or error
            if self._least < floor < most < inf:
                self._report(0.8 * (floor - self._least) / (most - self._least))

    def _is_late(self) -> bool:
        has_answer = self._times or self._wants_any or len(self._estimates) >= _FEW_ESTIMATES
        if has_answer and time.monotonic() >= self._deadline:
            self.is_complete = False
        return not self.is_complete

    def _threshold(self, family: Family | None = None) -> float:
        """The step time above which a candidate would not be listed."""
        if not self._times:
            whole = self._space.whole
            is_hopeless = whole.parameters + whole.optimizer > self._memory * self._devices
            is_limited = self._closest and (is_hopeless or self._wants_any)
            return self._least * _HOPELESS if is_limited else inf
        best, last = self._times[0], self._times[_LISTED - 1 : _LISTED]
        most = max(best * (1 + TIE), min([*last, best * _SLOWEST_LISTED]))
        return min(most, self._best[family].step_seconds) if family in self._best else most

    def _divide(self, division: Division, floor: float) -> None:
        """Dividing a layer's work further never makes its sum smaller."""
        sizes = dict(division)
        inherited = max(
            known
            for other, known in self._divisions.items()
            if all([sizes.get(axis, 1) % size == 0 for axis, size in other])
        )
        if inherited > floor:
            self._divisions[division] = inherited
            return self._push(inherited, partial(self._divide, division))
        found = [self._add(source, division) for source in self._space.sources(division)]
        searched = prod([size for axis, size in division if axis not in ("ep", "cp")])
        most = self._space.weights * (_UNSHARDED + (1 - _UNSHARDED) / searched)
        if self._space.pins.layouts or not any([own[1].weights <= most for own in found if own]):
            for layout in self._space.partials(division):
                found.append(self._add_first_found(layout, division))
        self._divisions[division] = min([own[0] for own in found if own], default=floor)

    def _add(self, source: Source, division: Division) -> tuple[float, Pass] | None:
        """Queues a layout's families, and gives their floor."""
        space = self._space
        if not (families := list(space.families(source, division, self._devices))):
            return None
        try:
            seconds, own = self._floors.cheapest(families[0])
        except ShardingError as error:
            self.error = self.error or error
            return None
        floor = seconds / self._devices
        for family in families:
            if (division, family.pp) not in self._outrun:
                self._push(floor, partial(self._size, family))
        self._least = min(self._least, floor)
        return floor, own

    def _size(self, family: Family, floor: float) -> None:
        for size in self._space.micro_batches(family):
            self._queue(family, size, 0)

    def _queue(self, family: Family, size: int, level: int) -> None:
        floor = self._floors.step(family, size, self._space.recomputations()[level])
        self._push(floor, partial(self._settle, family, size, level))

    def _add_first_found(self, layout: Layout, division: Division) -> tuple[float, Pass] | None:
        """For a model that no layout knows. Lean settings keep memory from forcing a slow one."""
        space = self._space
        for family in space.families(Source(layout, FOUND), division, self._devices):
            size = space.micro_batches(family)[0]
            job = self._job(size, space.recomputations()[-1], space.zeros(family)[-1])
            return self._add_found(layout, division, space.mesh(family), job)
        return None

    def _add_found(
        self, layout: Layout, division: Division, mesh: Mesh, job: Job
    ) -> tuple[float, Pass] | None:
        space, left = self._space, max(self._deadline - time.monotonic(), 1e-3)
        found = find_layout(
            space.estimator,
            space.cluster,
            mesh,
            layout,
            job,
            space.trainer,
            memory=self._memory,
            time_limit=None if left == inf else left,
        )
        self._inner_gap = max(self._inner_gap, found.gap)
        if (division, found.text) in self._texts:
            return None
        self._texts.add((division, found.text))
        return self._add(Source(found.layout, FOUND, found.text), division)

    def _settle(self, family: Family, size: int, level: int, floor: float) -> None:
        """One micro-batch and recomputation. The next recomputation matters only for memory."""
        if floor > self._threshold(family) or size < self._roomy.get(family, 0):
            return
        space, levels = self._space, self._space.recomputations()
        zeros, smallest = space.zeros(family), space.micro_batches(family)[0]
        leanest = zeros and self._try(family, self._job(smallest, levels[-1], zeros[-1]))
        if not leanest or leanest.reserved_bytes > self._memory * _SURELY_OVER:
            return
        if not self._may_fit(family, size, zeros[-1], leanest):
            return
        small = self._try(family, self._job(smallest, levels[level], zeros[-1]))
        has_room = False
        if small and self._may_fit(family, size, zeros[-1], small):
            possible = [zero for zero in zeros if self._may_fit(family, size, zero, small)]
            has_room = self._share(family, size, levels[level], possible) and possible == zeros
        if has_room and family.pp == 1 and level == 0:
            self._roomy[family] = size
        if not has_room and level + 1 < len(levels):
            self._queue(family, size, level + 1)

    def _share(self, family: Family, size: int, level: str, zeros: list[Zero]) -> bool:
        """Estimates ZeRO stages, then virtual stages with the fastest. True if all of them fit."""
        fitting = []
        for zero in reversed(zeros):
            estimate = self._try(family, self._job(size, level, zero))
            if estimate and self._fits(estimate):
                fitting.append(estimate)
            elif estimate and not zero[1] and estimate.reserved_bytes > self._memory * _SURELY_OVER:
                break  # the lower stages hold more
        fitting.sort(key=_rank)
        has_room, last = len(fitting) == len(zeros), inf
        busy = min(map(without_bubble, fitting), default=inf)
        for chunks in reversed(self._space.virtual_stages(family, size)[1:]):
            if max(busy, self._floors.step(family, size, level, chunks)) > self._threshold(family):
                break
            for plain in fitting:
                estimate = self._try(family, replace(plain.job, virtual_stages=chunks))
                if estimate is None or self._fits(estimate):
                    break
                has_room = False
            else:
                continue
            if estimate and self._space.layers % family.pp == 0:
                # Fewer chunks send less and wait more, so past the best they only get slower.
                if has_room and estimate.step_seconds > last:
                    break
                last = estimate.step_seconds
        return has_room

    def _improve_layouts(self) -> None:
        ranked = self._ranked() or list(filter(None, [self._closest]))
        chosen: dict[Division, Estimate] = {}
        listed = {(f.division, f.pp) for f, e in ranked if e.step_seconds <= self._threshold()}
        self._outrun = {(family.division, family.pp) for family, _ in ranked} - listed
        for family, estimate in ranked:
            is_near = estimate.step_seconds <= ranked[0][1].step_seconds * _WORTH_IMPROVING
            if is_near and family.division not in chosen and self._space.partials(family.division):
                chosen[family.division] = estimate
                self._outrun.discard((family.division, family.pp))
        for at, (division, estimate) in enumerate(list(chosen.items())[:_IMPROVED]):
            for layout in self._space.partials(division):
                if self._is_late():
                    return
                self._report(0.8 + 0.15 * at / _IMPROVED)
                job = replace(estimate.job, seq=self._space.job.seq)
                self._push(0.0, partial(self._improve, layout, division, estimate.mesh, job))
                self._drain()

    def _improve(self, layout: Layout, division: Division, mesh: Mesh, job: Job, _: float) -> None:
        self._add_found(layout, division, mesh, job)

    def _reorder(self) -> None:
        self._report(0.95)
        for family, estimate in self._ranked()[:_REORDERED]:
            for mesh in self._space.orders(estimate.mesh):
                if self._is_late():
                    return
                for zero in self._space.zeros(family, with_every_group=True):
                    self._try(
                        family, replace(estimate.job, zero=zero[0], shard_group=zero[1]), mesh
                    )

    def _ranked(self) -> list[tuple[Family, Estimate]]:
        return sorted(
            self._best.items(), key=lambda own: (own[1].step_seconds, _candidate(*own).complexity)
        )

    def _job(self, micro_batch: int, recompute: str, zero: Zero) -> Job:
        return replace(
            self._space.job,
            micro_batch=micro_batch,
            recompute=recompute,
            zero=zero[0],
            shard_group=zero[1],
            virtual_stages=self._space.pins.virtual_stages or 1,
        )

    def _fits(self, estimate: Estimate) -> bool:
        return estimate.reserved_bytes <= self._memory

    def _may_fit(self, family: Family, size: int, zero: Zero, small: Estimate) -> bool:
        state = self._states.get((family, zero)) or state_of(small)
        return least_memory(state, small, size, self._space.count(family, size)) <= self._memory

    def _try(self, family: Family, job: Job, mesh: Mesh | None = None) -> Estimate | None:
        """Estimates a candidate, and keeps it if it is its family's best or the closest."""
        space, layout = self._space, family.source.layout
        # What an estimate has filled in stays as the user gave it.
        job = replace(job, seq=space.job.seq, precision=space.job.precision)
        if (key := (layout, mesh or space.mesh(family), job)) in self._estimates:
            return self._estimates[key]
        self._estimates[key] = None
        try:
            found = space.estimator.estimate(space.cluster, key[1], layout, job, space.trainer)
        except ShardingError as error:
            self.error = self.error or error
            return None
        self._estimates[key] = found
        self.tried.append(_candidate(family, found))
        self._states.setdefault((family, (job.zero or 0, job.shard_group)), state_of(found))
        if self._closest is None or found.reserved_bytes < self._closest[1].reserved_bytes:
            self._closest = family, found
        known = self._best.get(family)
        if self._fits(found) and (known is None or _rank(found) < _rank(known)):
            if known:
                self._times.remove(known.step_seconds)
            self._best[family] = found
            insort(self._times, found.step_seconds)
        return found


def _rank(estimate: Estimate) -> tuple[float, int]:
    return estimate.step_seconds, estimate.job.zero or 0


def _candidate(family: Family, estimate: Estimate) -> Candidate:
    return Candidate(estimate, *family.source)
