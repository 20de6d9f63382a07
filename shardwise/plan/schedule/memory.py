"""What the fullest device holds during each step.

The inner instances of a long run hold and free the same, so one is counted for all of them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import add, sub
from typing import NamedTuple

from shardwise.graph.blocks import Instance
from shardwise.graph.runs import Run
from shardwise.plan.figures import Memory
from shardwise.plan.schedule.fragment import Fragment, Scheduled, Shared

__all__: list[str] = []

_NEVER_FREED = ("source", "output", "update", "gradient")


class Stretch(NamedTuple):
    """One phase of an instance, which stands for all of `instances`."""

    fragment: Fragment
    instances: range  # in the order in which they run
    start: int  # its first step, among those of all stretches
    tensors: list[int]  # a number for each of the fragment's, which no other tensor has


class Lifetimes:
    """A tensor is held from the step that makes it to the last that reads it or a view of it."""

    def __init__(self, instances: Sequence[Instance], runs: Sequence[Run[Scheduled]]) -> None:
        self.stretches, numbered = stretches_of(instances, runs)
        self._count = count = sum([len(each.fragment.steps) for each in self.stretches])
        self._last_use = last_use = [count] * numbered
        for fragment, _, start, tensors in self.stretches:
            for step, released in enumerate(fragment.last_uses, start):
                for tensor in released:
                    last_use[tensors[tensor]] = step
        for fragment, _, _, tensors in self.stretches:
            for role in _NEVER_FREED:
                for tensor in fragment.results[role].values():
                    last_use[tensors[tensor]] = count

        self._state: Counter[str] = Counter()
        for run in runs:
            for fragment in run.data[:2]:
                for role, size in fragment.state_bytes.items():
                    self._state[role] += size * len(run.instances)
        self._activations, self._everything = self._changes()

    def memory(self, *, with_timeline: bool) -> Memory:
        state = self._state
        buffers, inputs = state["buffer"] + state["constant"], state["input"]
        always = state["parameter"] + buffers + state["optimizer_state"] + inputs
        timeline: list[int] = []
        if with_timeline:
            for levels, offsets in self._levels(*self._everything, always):
                timeline += [level + offset for offset in offsets for level in levels]
            timeline = timeline or [always]
        return Memory(
            state["parameter"],
            buffers,
            state["gradient"],
            state["optimizer_state"],
            self._peak(*self._activations, inputs),
            self._peak(*self._everything, always),
            tuple(timeline),
        )

    def releases(self, stretch: Stretch) -> list[tuple[int, ...]]:
        """For each step, those of the fragment's tensors that no later step reads."""
        last_use, tensors = self._last_use, stretch.tensors
        return [
            tuple([tensor for tensor in released if last_use[tensors[tensor]] == step])
            for step, released in enumerate(stretch.fragment.last_uses, stretch.start)
        ]

    def _changes(self) -> tuple[tuple[list[int], list[int]], tuple[list[int], list[int]]]:
        """The bytes taken before and freed after each step: by activations, and by all tensors."""
        ends = list(self._last_use)
        made: list[tuple[int, int, int]] = []  # each tensor that has memory, its step and its bytes
        viewed: dict[int, int] = {}  # the tensor whose memory each view has
        gradients = []
        for fragment, _, start, tensors in self.stretches:
            allocations, views = fragment.allocations
            made += [(tensors[tensor], start + at, size) for tensor, at, size in allocations]
            for view, source in views:
                view, source = tensors[view], viewed.get(tensors[source], tensors[source])
                viewed[view], ends[source] = source, max(ends[source], ends[view])
            for value, tensor in fragment.results["gradient"].items():
                if fragment.block.values[value].role == "parameter":
                    gradients.append(tensors[tensor])
        finished = {viewed.get(tensor, tensor) for tensor in gradients}
        taken, freed, kept = ([0] * (self._count + 1) for _ in range(3))
        for tensor, at, size in made:
            if tensor in finished:
                kept[at] += size
            else:
                taken[at] += size
                freed[ends[tensor]] += size
        return (taken, freed), (list(map(add, taken, kept)), freed)

    def _peak(self, taken: list[int], freed: list[int], base: int) -> int:
        peaks = [
            max(levels) + max(on[0], on[-1]) for levels, on in self._levels(taken, freed, base)
        ]
        return max(peaks, default=base)

    def _levels(
        self, taken: list[int], freed: list[int], base: int
    ) -> Iterator[tuple[list[int], Sequence[int]]]:
        """For each stretch: the bytes during its steps, and what each of its instances adds."""
        before = list(accumulate(map(sub, taken, freed), initial=0))
        during = list(map(add, before, taken))
        for fragment, instances, start, _ in self.stretches:
            if fragment.steps:
                stop, count = start + len(fragment.steps), len(instances)
                growth = before[stop] - before[start]
                offsets = range(base, base + count * growth, growth) if growth else [base] * count
                yield during[start:stop], offsets
                base = offsets[-1]


def stretches_of(
    instances: Sequence[Instance], runs: Sequence[Run[Scheduled]]
) -> tuple[list[Stretch], int]:
    """In the order in which they run; and how many numbers their tensors have."""
    counted, numbered = [], 0
    for run in runs:
        for positions, ports in _representatives(instances, run):
            count = len(run.data.backward.tensors)
            counted.append((run.data, positions, ports, list(range(numbered, numbered + count))))
            numbered += count
    phases = [(data.forward, at, ports, own) for data, at, ports, own in counted]
    phases += [(data.backward, at[::-1], ports, own) for data, at, ports, own in reversed(counted)]
    stretches, start = [], 0
    shared: Shared = {}
    for fragment, positions, ports, tensors in phases:
        fragment.linked(tensors, ports, shared)
        stretches.append(Stretch(fragment, positions, start, tensors))
        start += len(fragment.steps)
    return stretches, numbered


def _representatives(
    instances: Sequence[Instance], run: Run[Scheduled]
) -> list[tuple[range, Sequence[str]]]:
    """The instances of a run that each one which is counted stands for, and its ports."""
    every = run.instances
    if len(every) <= 3 or run.data.forward.block.hands_on_views:
        return [(range(at, at + 1), instances[at].ports) for at in every]
    first, second, third, last = (instances[at].ports for at in (*every[:3], every[-1]))
    # The last one takes the place of the third, as the second one's neighbour.
    joined = [name if name in second else own for name, own in zip(third, last)]
    return [(every[:1], first), (every[1:-1], second), (every[-1:], joined)]
