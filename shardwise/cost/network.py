"""The time of a collective, from the links that its devices really cross."""

from functools import lru_cache
from itertools import product
from math import prod, sqrt
from typing import NamedTuple

from shardwise.cost.devices import Cluster
from shardwise.cost.profile.tasks import Exchange
from shardwise.cost.trainers import Trainer
from shardwise.mesh import Mesh
from shardwise.resharding import Link

__all__: list[str] = []

# A collective that sends this much reaches half of its link's rate; fitted to NCCL's measured
# all-reduces on 8 A100, H200 and B200 (stas00/ml-engineering, network/README.md).
_HALF_RATE_BYTES = 8e6


class Group(NamedTuple):
    """Devices that take part in a collective."""

    axes: tuple[str, ...]
    size: int
    nodes: int

    @property
    def per_node(self) -> float:
        return self.size / self.nodes


class Network:
    def __init__(self, cluster: Cluster, mesh: Mesh) -> None:
        self._cluster, self._axes = cluster, tuple(mesh.axes.items())

    def group(self, axes: tuple[str, ...], inner: int | None = None) -> Group:
        """The devices that differ only on these axes, or the nearest `inner` of them."""
        return _group(self._axes, axes, self._cluster.node_size, slice(inner).indices(1 << 62))

    def across(self, axes: tuple[str, ...], inner: int) -> Group:
        """One device from each of the groups of `inner`."""
        return _group(self._axes, axes, self._cluster.node_size, (0, 1 << 62, inner))

    def seconds(self, kind: str, group: Group, size: float) -> float:
        """`size` is the bytes of the collective's larger buffer."""
        if group.size == 1:
            return 0.0
        sent = size * (group.size - 1) / group.size * (2 if kind == "all_reduce" else 1)
        return self._sending(sent, kind, group)

    def exchange_seconds(self, exchange: Exchange, trainer: Trainer) -> float:
        group = self.group(exchange.axes)
        kind, _, size, _, picks = exchange
        if picks == 1 or not trainer.dispatches_by_node:
            return self.seconds(kind, group, size)
        # A token is sent once to each node that it visits, and from there once to each device.
        nodes, devices = (n * (1 - (1 - 1 / n) ** picks) / picks for n in (group.nodes, group.size))
        inside = Group(group.axes, round(group.per_node), 1)
        return max(
            self.seconds(kind, group, size * nodes), self.seconds(kind, inside, size * devices)
        )

    def send_seconds(self, axis: str, size: float) -> float:
        """From every device to its neighbour on this axis, over the slowest link that any uses."""
        nodes = min(self.group((axis,)).nodes, 2)
        return self._sending(size, "send", Group((axis,), 2, nodes))

    def link(self, kind: str, group: Group) -> Link:
        """What the largest collectives get."""
        cluster, device = self._cluster, self._cluster.device
        rate = device.link_bandwidth * device.link_efficiency
        if kind == "all_reduce" and device.all_reduce_bandwidth and group.per_node > 4:
            rate = device.all_reduce_bandwidth
        if not device.has_switch:
            rate *= min(1, max(group.per_node - 1, 1) / max(device.devices_per_node - 1, 1))
        latency = device.link_latency
        if group.nodes > 1:
            outside = cluster.network_bandwidth * device.network_efficiency
            if kind == "all_to_all":  # each device's own port carries what leaves the node
                outside *= (group.size - 1) / (group.size - group.per_node)
                latency += device.network_latency
            else:  # rings leave the node through the ports of all the group's devices in it
                outside *= group.per_node
                hops = (group.nodes - 1) * (2 if kind == "all_reduce" else 1)
                latency += device.network_latency * hops
            rate = min(rate, outside) if group.per_node > 1 else outside
        latencies = [cluster.latencies.get(axis, latency) for axis in group.axes]
        rates = [cluster.bandwidths.get(axis, rate) for axis in group.axes]
        return Link(max(latencies, default=latency), min(rates, default=rate))

    def _sending(self, sent: float, kind: str, group: Group) -> float:
        latency, rate = self.link(kind, group)
        if self._cluster.bandwidths.keys().isdisjoint(group.axes):
            sent += sqrt(sent * _HALF_RATE_BYTES)
        return latency + sent / rate


def links_of(cluster: Cluster, mesh: Mesh) -> dict[str, Link]:
    """The nearest that a plan's one latency and bandwidth for each axis come to the cluster."""
    network = Network(cluster, mesh)
    return {axis: network.link("all_gather", network.group((axis,))) for axis in mesh.names}


@lru_cache(maxsize=1 << 12)
def _group(
    mesh: tuple[tuple[str, int], ...],
    axes: tuple[str, ...],
    node_size: int,
    members: tuple[int, int, int],
) -> Group:
    """Of the groups along these axes, the one that spans the most nodes."""
    offsets, starts = [0], {0}
    for at, (axis, size) in enumerate(mesh):
        stride = prod([inner for _, inner in mesh[at + 1 :]])
        if axis in axes:
            offsets = [offset + stride * index for offset, index in product(offsets, range(size))]
        else:
            steps = range(min(size, node_size))
            starts = {(start + stride * index) % node_size for start in starts for index in steps}
    offsets = offsets[slice(*members)]
    nodes = max(len({(start + at) // node_size for at in offsets}) for start in starts)
    return Group(tuple([a for a, size in mesh if a in axes and size > 1]), len(offsets), nodes)
