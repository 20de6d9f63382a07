"""Runs of equal instances, and the sweep that every pass over them is written with.

A pass visits one block at a time. It sees the others only through the states of the block's
ports, so its answer is a function of the block and those states, and need not be worked out twice.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from shardwise.graph.blocks import Block, Instance

__all__: list[str] = []

Data = TypeVar("Data", bound=Hashable)
Found = TypeVar("Found", bound=Hashable)
States = tuple[Any, ...]  # one for each port; None where no block has given one


class Run(NamedTuple, Generic[Data]):
    """Consecutive instances for which a pass has the same `data`.

    Those of one `chain` have one block and are wired alike: each port is either the same value in
    all of them, or is shared with one neighbour and with no other instance.
    """

    instances: range
    chain: int
    data: Data


def runs_of(instances: Sequence[Instance], blocks: Sequence[Block]) -> list[Run[Block]]:
    last = {name: at for at, instance in enumerate(instances) for name in instance.ports}
    first = {name: at for at, each in reversed(list(enumerate(instances))) for name in each.ports}

    def wiring(at: int) -> tuple[int | None, ...] | None:
        """Where the instance before has each port of this one; None if they cannot be a chain."""
        before, ports = instances[at - 1].ports, instances[at].ports
        if blocks[at - 1] is not blocks[at] or any(last[n] >= at for n in {*before} - {*ports}):
            return None
        for old, name in zip(before, ports):
            is_handed_on = (first[name], last[name]) == (at - 1, at)
            if not (name == old or is_handed_on or first[name] == at):
                return None
        positions = {name: position for position, name in enumerate(before)}
        return tuple(map(positions.get, ports))

    runs, previous = [Run(range(1), 0, blocks[0])], None
    for at in range(1, len(instances)):
        wired = wiring(at)
        if wired is not None and previous in (None, wired):
            runs[-1] = runs[-1]._replace(instances=range(runs[-1].chain, at + 1))
            previous = wired
        else:
            runs.append(Run(range(at, at + 1), at, blocks[at]))
            previous = None
    return runs


def paired(
    first: Sequence[Run[Data]], second: Sequence[Run[Found]]
) -> list[Run[tuple[Data, Found]]]:
    """What two passes have for each instance."""
    runs, at = [], 0
    for positions, chain, data in first:
        start = positions.start
        while start < positions.stop:
            other = second[at]
            stop = min(positions.stop, other.instances.stop)
            runs.append(Run(range(start, stop), chain, (data, other.data)))
            start, at = stop, at + (stop == other.instances.stop)
    return runs


def sweep(
    instances: Sequence[Instance],
    runs: Sequence[Run[Data]],
    visit: Callable[[Data, States], tuple[Found, States]],
    *,
    reverse: bool = False,
    defaults: Callable[[Data], States] | None = None,
) -> list[Run[Found]]:
    """What `visit` finds for each instance. It gets the ports' states, and gives their new ones.

    `defaults` has the states of ports that no block has given one. Once two neighbours in a chain
    are given the same states, so is the rest of their run, which is then skipped.
    """
    states: dict[str, Any] = {}
    visited: dict[tuple[Data, States], tuple[Found, States]] = {}
    found: list[Run[Found]] = []
    for positions, chain, data in reversed(runs) if reverse else runs:
        remaining, previous = positions[::-1] if reverse else positions, None
        initial = defaults(data) if defaults else [None] * len(instances[positions[0]].ports)
        while remaining:
            given = tuple(map(states.get, instances[remaining[0]].ports, initial))
            answer = visited.get((data, given))
            if answer is None:
                answer = visited[data, given] = visit(data, given)
            count = len(remaining) if given == previous else 1
            done, remaining, previous = remaining[:count], remaining[count:], given
            states.update(zip(instances[done[-1]].ports, answer[1]))
            start, stop = (done[-1], done[0] + 1) if reverse else (done[0], done[-1] + 1)
            if found and found[-1].chain == chain and found[-1].data == answer[0]:
                joined = found.pop().instances
                start, stop = min(start, joined.start), max(stop, joined.stop)
            found.append(Run(range(start, stop), chain, answer[0]))
    return found[::-1] if reverse else found
