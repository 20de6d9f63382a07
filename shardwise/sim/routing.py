"""Performs a variant's dispatch and combine on a simulated mesh."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.engine import Routing
from shardwise.resharding.shards import group_of
from shardwise.sim.arrays import Array
from shardwise.sim.compare import Mismatch
from shardwise.spec import TensorSpec

__all__: list[str] = []


class Router:
    """A request is the kind, the rows, and then any arrays that go with them at no cost."""

    def __init__(self, routing: Routing) -> None:
        self._destinations, mesh = routing.destinations, routing.destinations.mesh
        self._groups = [group_of(mesh, routing.mesh_axes, device) for device in range(mesh.size)]
        self._taken: list[dict[int, Array]] = []  # by receiver and sender: a mask of the rows

    def perform(self, kind: str, spec: TensorSpec, requests: Sequence[Any]) -> list[Any]:
        for device, request in enumerate(requests):
            if request[0] != kind:
                raise Mismatch(f"the rule lists a {kind}, but device {device} makes a {request[0]}")
        given = [request[1:] for request in requests]
        replies = self._dispatch(given) if kind == "dispatch" else self._combine(given)
        for device, (rows, *_) in enumerate(given if kind == "dispatch" else replies):
            if rows.shape != spec.local_shape(device):
                raise Mismatch(
                    f"the rule lists a {kind} of {list(spec.local_shape(device))}, "
                    f"but device {device} makes one of {list(rows.shape)}"
                )
        return replies

    def _dispatch(self, given: Sequence[Sequence[Array]]) -> list[Any]:
        """The last array has each row's destination. It arrives counted from the device's first."""
        self._taken, replies = [], []
        for device, group in enumerate(self._groups):
            held = self._destinations.local_ranges(device)[0][0]
            taken = {peer: np.isin(given[peer][-1], held) for peer in group}
            pieces = [[array[mask] for array in given[peer]] for peer, mask in taken.items()]
            *arrays, destinations = map(np.concatenate, zip(*pieces))
            replies.append((*arrays, destinations - held.start))
            self._taken.append(taken)
        return replies

    def _combine(self, given: Sequence[Sequence[Array]]) -> list[Any]:
        """A row that no device took comes back as zeros."""
        if not self._taken:
            raise Mismatch("the variant makes a combine before any dispatch")
        replies = [
            [np.zeros(taken[device].shape + array.shape[1:], array.dtype) for array in arrays]
            for device, (taken, arrays) in enumerate(zip(self._taken, given))
        ]
        for taken, arrays in zip(self._taken, given):
            ends = np.cumsum([mask.sum() for mask in taken.values()])
            for at, array in enumerate(arrays):
                for (peer, mask), piece in zip(taken.items(), np.split(array, ends[:-1])):
                    replies[peer][at][mask] = piece
        return replies
