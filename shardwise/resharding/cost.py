"""The time that a collective takes: one latency, then its traffic at the link's bandwidth."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

from shardwise.errors import ShardingError
from shardwise.mesh import Mesh

__all__ = ["Link"]


class Link(NamedTuple):
    """The network along one mesh axis."""

    latency: float = 10e-6  # seconds per collective
    bandwidth: float = 100e9  # bytes per second that each device can send


def links_in_mesh_order(mesh: Mesh, links: Mapping[str, Link] | None) -> tuple[Link, ...]:
    if links is None:
        return (_DEFAULT,) * len(mesh.names)
    if not isinstance(links, Mapping):
        raise TypeError(f"links is {links!r}, but it must be like {{'dp': Link(bandwidth=25e9)}}")
    for axis, link in links.items():
        mesh.axis_size(axis)
        if not isinstance(link, Link) or not all(isinstance(part, int | float) for part in link):
            raise TypeError(f"the link of {axis} is {link!r}, but it must be a Link of two numbers")
        if not (0 <= link.latency < inf and link.bandwidth > 0):
            raise ShardingError(
                f"the link of {axis} is {link}, but its latency must be finite and 0 or more, "
                "and its bandwidth more than 0"
            )
    return tuple([links.get(axis, _DEFAULT) for axis in mesh.names])


def slowest(links: Iterable[Link]) -> Link:
    """What a collective over several mesh axes gets: the worst of each figure."""
    latencies, bandwidths = zip(*links)
    return Link(max(latencies), min(bandwidths))


_DEFAULT = Link()
