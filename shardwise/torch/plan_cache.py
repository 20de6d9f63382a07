"""The plans that a module has had, by all that each depends on."""

import random
from collections.abc import Hashable, Sequence

from torch import nn

from shardwise.torch.planning import Planned
from shardwise.torch.tracing.state import State
from shardwise.torch.tracing.watch import Reads

__all__: list[str] = []

# A step takes about a kilobyte, and a plan about as much again as a hundred steps.
MOST_STEPS, _STEPS_PER_PLAN = 500_000, 100
_MOST_READS = 4  # ways through a module's code, for one kind of call, that are tried in turn

_Tokens = tuple[object, ...]


class PlanCache:
    def __init__(self) -> None:
        self._reads: dict[Hashable, list[Reads]] = {}
        self._plans: dict[tuple[Hashable, Reads, _Tokens], Planned] = {}
        self._steps = 0
        self._random = random.Random(0)

    def find(self, kind: Hashable, modules: Sequence[nn.Module]) -> tuple[Planned, State] | None:
        for reads in self._reads.get(kind, ()):
            state = reads.state(modules)
            planned = self._plans.get((kind, reads, tuple(state.tokens)))
            if planned and planned.guard.holds(state):
                return planned, state
        return None

    def has_seen(self, kind: Hashable) -> bool:
        return kind in self._reads

    def add(self, kind: Hashable, planned: Planned) -> None:
        reads = planned.guard.reads
        others = [known for known in self._reads.get(kind, ()) if known != reads]
        self._reads[kind] = [reads, *others][:_MOST_READS]
        if planned.guard.drew_random_numbers:
            return
        key = kind, reads, planned.guard.tokens
        self._drop(key)
        # At random: dropping the oldest would miss every time in a cycle that is one too long.
        while self._plans and self._steps + _size(planned) > MOST_STEPS:
            self._drop(self._random.choice(list(self._plans)))
        self._plans[key] = planned
        self._steps += _size(planned)

    def _drop(self, key: tuple[Hashable, Reads, _Tokens]) -> None:
        if key in self._plans:
            self._steps -= _size(self._plans.pop(key))


def _size(planned: Planned) -> int:
    return len(planned.executor.plan.steps) + _STEPS_PER_PLAN
