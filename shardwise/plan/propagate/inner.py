"""The collectives inside an op's local call."""

from collections.abc import Iterator, Mapping
from math import ceil, inf, prod
from numbers import Real
from typing import Any

from shardwise import dtypes
from shardwise.engine import Op, Result, Routing
from shardwise.errors import ShardingError
from shardwise.resharding import Link, Step, StepKind, make_step
from shardwise.resharding.cost import slowest
from shardwise.spec import TensorSpec

__all__: list[str] = []

ACTIVATION, ROUTING = "activation", "routing"


def inner_collectives(
    op: Op,
    result: Result[Any, Any],
    links: Mapping[str, Link] | None = None,
    imbalance: float = 1.0,
) -> Iterator[tuple[Step, str]]:
    """In order, each with its payload."""
    for kind, mesh_axes, after in result.exchanges:
        if axes := _with_peers(mesh_axes, after):
            before = after.replace(partial={**after.partial, **dict.fromkeys(axes, kind)})
            yield make_step("all_reduce", axes, before, after, links), ACTIVATION
    routing = result.routing
    if routing and (axes := _with_peers(routing.mesh_axes, routing.destinations)):
        if op.forward is None:  # a backward op reuses the counts
            yield _all_to_all(axes, routing.destinations, _peers(routing), links), ROUTING
        for _, rows in routing.all_to_alls:
            yield _all_to_all(axes, rows, load_of(routing, imbalance), links), ACTIVATION


def load_of(routing: Routing | None, imbalance: float) -> float:
    """The rows that the busiest device works on, as a multiple of those that it has at home.

    Every destination is taken to be picked equally often, but that device's `imbalance` times so.
    """
    if routing is None:
        return 1.0
    held, every = routing.destinations.local_shape()[0], routing.destinations.shape[0]
    return _peers(routing) * min(held * imbalance, every) / max(every, 1)


def checked_imbalance(imbalance: object) -> float:
    if isinstance(imbalance, bool) or not (
        isinstance(imbalance, Real) and 1 <= float(imbalance) < inf
    ):
        raise ShardingError(
            f"imbalance is {imbalance!r:.40}, but it must be a number from 1 up, such as 1.5: the "
            "busiest device's tokens over the mean"
        )
    return float(imbalance)


def _peers(routing: Routing) -> int:
    return prod([routing.destinations.mesh.axes[axis] for axis in routing.mesh_axes])


def _with_peers(mesh_axes: tuple[str, ...], spec: TensorSpec) -> tuple[str, ...]:
    return tuple([axis for axis in mesh_axes if spec.mesh.axes[axis] > 1])


def _all_to_all(
    axes: tuple[str, ...], spec: TensorSpec, multiple: float, links: Mapping[str, Link] | None
) -> Step:
    """Of a multiple of a shard, of which each peer has an equal part."""
    size = ceil(prod(spec.local_shape()) * multiple) * dtypes.itemsize(spec.dtype)
    traffic = size - size // prod([spec.mesh.axes[axis] for axis in axes])
    link = slowest((links or {}).get(axis, Link()) for axis in axes)
    time = link.latency + traffic / link.bandwidth
    return Step(StepKind.ALL_TO_ALL, axes, spec, spec, size, traffic, time)
