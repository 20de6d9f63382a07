"""Measures the all-to-alls of experts. The data decides each rank's bytes, but not their sum."""

from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import torch.distributed as dist

from shardwise import dtypes
from shardwise.engine import Routing
from shardwise.plan import Collective, Compute, Plan
from shardwise.spec import TensorSpec

__all__: list[str] = []


class Trip(NamedTuple):
    """A dispatch or a combine, in bytes that a rank receives."""

    position: int  # among the plan's collectives
    expected: int  # of the mean
    mean: int
    most: int


def trips_of(plan: Plan, received: Sequence[int]) -> list[Trip]:
    """Every rank calls it, with what each collective brought it."""
    expected = {}
    for number, group in groupby(enumerate(plan.collectives), lambda pair: pair[1].step):
        step = plan.steps[number]
        if isinstance(step, Compute) and step.result and (routing := step.result.routing):
            trips = [(at, each) for at, each in group if _carries_rows(each)]
            for (at, collective), (_, rows) in zip(trips, routing.all_to_alls):
                expected[at] = _mean_bytes(collective, routing, rows)
    if not expected:
        return []
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, list(received))
    return [
        Trip(at, expected[at], sum(sizes) // len(sizes), max(sizes))
        for at, sizes in enumerate(zip(*ranks))
        if at in expected
    ]


def _carries_rows(collective: Collective) -> bool:
    return collective.kind == "all_to_all" and collective.payload != "routing"


def _mean_bytes(collective: Collective, routing: Routing, rows: TensorSpec) -> int:
    """The plan gives the fullest device's, which are the mean only if the shards are equal."""
    devices, experts = range(rows.mesh.size), routing.destinations
    shapes = [(rows.local_shape(device), experts.local_shape(device)) for device in devices]
    if len(set(shapes)) == 1:
        return collective.bytes
    # Along the experts' other mesh axes, every rank has the same rows, and one of them sends each.
    copies = prod(rows.mesh.axes[a] for a in experts.dims[0] if a not in routing.mesh_axes)
    total = sum(prod(shape) for shape, _ in shapes) * dtypes.itemsize(rows.dtype)
    return total // (copies * len(devices))
