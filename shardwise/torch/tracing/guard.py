"""Tells whether a trace still holds, and finds the Python objects that it used."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from shardwise.errors import ShardingError
from shardwise.torch.tracing.capture import Capture
from shardwise.torch.tracing.state import CONTAINERS, State

__all__: list[str] = []


class Guard:
    def __init__(self, traced: Capture, modules: Sequence[nn.Module]) -> None:
        """The modules must be as they were before the trace."""
        recorder, self.reads = traced.recorder, traced.watch.reads
        state = self.reads.state(modules)
        _check_undone(traced.watch.state, state, traced.imported.graph.name)
        self.tokens = tuple(state.tokens)
        self.drew_random_numbers = traced.watch.drew_random_numbers
        # What refers to objects of this module must not serve a copy of it.
        self.is_portable = not (recorder.python_calls or traced.effects)
        self._captured = {name: _place(x, state) for name, x in recorder.captured.items()}
        self._values = [(_place(x, state), x.detach().clone()) for x in recorder.values_read]
        # Python calls are given the very containers that they were traced with.
        self._containers = [
            (at, value)
            for at, value in enumerate(state.objects if recorder.python_calls else ())
            if isinstance(value, CONTAINERS)
        ]
        self.names = {
            name: state.names[place] if isinstance(place, int) else "a tensor of its own"
            for name, place in self._captured.items()
        }
        if traced.effects:
            traced.effects.locate(state, traced.labels)

    def holds(self, state: State) -> bool:
        """For a state with this guard's tokens."""
        return all(state.objects[at] is value for at, value in self._containers) and all(
            torch.equal(_find(place, state), value) for place, value in self._values
        )

    def captured(self, state: State) -> dict[str, Tensor]:
        """The tensors that the module reads from Python, by their names in the graph."""
        return {name: _find(place, state) for name, place in self._captured.items()}


def _place(tensor: Tensor, state: State) -> int | Tensor:
    return state.positions.get(id(tensor), tensor)


def _find(place: int | Tensor, state: State) -> Any:
    return state.objects[place] if isinstance(place, int) else place


def _check_undone(before: State, after: State, name: str) -> None:
    for key, (token, label) in before.opaque.items():
        if after.opaque.get(key, (token, label))[0] != token:
            raise ShardingError(
                f"{name} changes {label} as it runs, in a way that cannot be repeated for each "
                "call; keep that state in a buffer, or in numbers, lists and dicts"
            )
