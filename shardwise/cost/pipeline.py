"""The one-forward-one-backward schedule, plain or interleaved (Narayanan et al., 2021)."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

__all__: list[str] = []


class Slot(NamedTuple):
    """One chunk's forward or backward phase, for one micro-batch."""

    stage: int
    chunk: int  # among those of all stages, in the model's order
    micro_batch: int
    is_backward: bool


class Schedule(NamedTuple):
    slots: tuple[Slot, ...]  # each after the one that it waits for
    waits_for: tuple[int, ...]  # a position in `slots`, or -1
    # For each stage and each of its chunks, when that starts its backward phase: the counts of
    # micro-batches that the stage's chunks may hold, and whether the stage has gradients by then.
    held: tuple[frozenset[tuple[int, tuple[int, ...], bool]], ...]


@lru_cache(maxsize=1 << 10)
def schedule_of(stages: int, virtual_stages: int, micro_batches: int, train: bool) -> Schedule:
    orders = [_order(s, stages, virtual_stages, micro_batches, train) for s in range(stages)]
    last, slots, waits_for = stages * virtual_stages - 1, list[Slot](), []
    positions: dict[tuple[int, int, bool] | None, int] = {None: -1}
    done = [0] * stages
    while len(slots) < sum(map(len, orders)):
        before = len(slots)
        for stage, order in enumerate(orders):
            for at in range(done[stage], len(order)):
                _, chunk, micro_batch, is_backward = slot = order[at]
                other = chunk + (1 if is_backward else -1)
                key = (other, micro_batch, is_backward) if 0 <= other <= last else None
                if key not in positions:
                    break
                waits_for.append(positions[key])
                positions[slot[1:]] = len(slots)
                slots.append(slot)
                done[stage] += 1
        assert len(slots) > before, "the stages wait for each other"
    held = tuple([_held(order, stages, virtual_stages) for order in orders])
    return Schedule(tuple(slots), tuple(waits_for), held)


def shortened(stages: int, micro_batches: int) -> int:
    """Enough micro-batches to reach the steady state. They differ from all by whole rounds."""
    return min(micro_batches, 2 * stages + micro_batches % stages)


def ends_of(
    schedule: Schedule, seconds: Sequence[tuple[float, float]], delay: float, stages: int
) -> tuple[list[float], list[float]]:
    """When each slot ends, and each stage. `seconds` has each chunk's two phases."""
    ends, free = [0.0] * len(schedule.slots) + [-delay], [0.0] * stages
    for at, ((stage, chunk, _, phase), other) in enumerate(zip(*schedule[:2])):
        start, arrival = free[stage], ends[other] + delay
        ends[at] = free[stage] = (arrival if arrival > start else start) + seconds[chunk][phase]
    return ends, free


def _order(
    stage: int, stages: int, virtual_stages: int, micro_batches: int, train: bool
) -> list[Slot]:
    """Micro-batches go through each chunk in groups of `stages`; the first takes the remainder."""
    first = min(micro_batches, stages + micro_batches % stages)
    groups = [range(first), *[range(at, at + stages) for at in range(first, micro_batches, stages)]]
    chunks = range(stage, stages * virtual_stages, stages)
    forward, backward = (
        [Slot(stage, chunk, at, phase) for group in groups for chunk in own for at in group]
        for phase, own in ((False, chunks), (True, chunks[::-1]))
    )
    if not train:
        return forward
    ahead = stages - stage - 1
    if virtual_stages > 1:
        ahead = 2 * ahead + (virtual_stages - 1) * first
    steady = [slot for pair in zip(forward[ahead:], backward) for slot in pair]
    return forward[:ahead] + steady + backward[len(steady) // 2 :]


def _held(
    order: list[Slot], stages: int, virtual_stages: int
) -> frozenset[tuple[int, tuple[int, ...], bool]]:
    counts, found, has_gradients = [0] * virtual_stages, set(), False
    for slot in order:
        own = slot.chunk // stages
        counts[own] += not slot.is_backward
        if slot.is_backward:
            found.add((own, tuple(counts), has_gradients))
            counts[own], has_gradients = counts[own] - 1, True
    # Only the fullest moments of each chunk can be the peak.
    most = {(own, late): 0 for own, _, late in found}
    for own, each, late in found:
        most[own, late] = max(most[own, late], sum(each))
    return frozenset([each for each in found if sum(each[1]) == most[each[0], each[2]]])
