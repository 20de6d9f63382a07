"""A device, and a cluster of nodes that hold several."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from math import inf
from os import PathLike

from shardwise.cost.settings_file import (
    SettingsFiles,
    positive,
    read_count,
    read_flag,
    read_share,
)
from shardwise.errors import ShardingError
from shardwise.plan.report.units import read_flops, read_rate, read_size, read_time

__all__ = ["Cluster", "Device"]

_time = partial(read_time, example="10us")
_EFFICIENCIES = "matmul", "attention", "tuned_attention", "memory", "streaming", "link", "network"
_FILES = SettingsFiles(
    "device",
    {
        **dict.fromkeys(("bf16", "fp8", "fp32"), positive(read_flops)),
        "memory": positive(read_size),
        **dict.fromkeys(
            [f"{what}_bandwidth" for what in ("memory", "link", "all_reduce", "network")],
            positive(read_rate),
        ),
        "devices_per_node": read_count,
        "has_switch": read_flag,
        **{f"{what}_efficiency": positive(read_share) for what in _EFFICIENCIES},
        **dict.fromkeys(("kernel_latency", "link_latency", "network_latency"), _time),
    },
)


@dataclass(frozen=True, repr=False)
class Device:
    """An accelerator and its usual node. Rates are dense FLOP/s, or bytes a second one way."""

    name: str
    bf16: float  # fp16 is taken to be as fast
    memory: int  # the bytes that a program can use
    memory_bandwidth: float
    fp8: float | None = None
    fp32: float | None = None  # None for a sixteenth of `bf16`
    devices_per_node: int = 8
    link_bandwidth: float = 31.5e9  # to the node's other devices; PCIe 4's unless it is given
    has_switch: bool = True  # or else the link is split evenly among the other devices
    network_bandwidth: float = 25e9  # a device's share of its node's
    # The share of each rate that the largest kernels and collectives reach.
    matmul_efficiency: float = 0.75
    attention_efficiency: float = 0.45  # FlashAttention-2's, which runs on any device
    tuned_attention_efficiency: float | None = None  # of a kernel that is written for this one
    memory_efficiency: float = 0.6  # of a model's elementwise ops, with their strides and sums
    streaming_efficiency: float = 0.8  # of products' operands, and of passes over the weights
    link_efficiency: float = 0.8
    all_reduce_bandwidth: float | None = None  # what that reaches, if the switch itself can add
    network_efficiency: float = 0.9
    kernel_latency: float = 5e-6  # what the smallest kernel takes
    link_latency: float = 30e-6  # and the smallest collective
    network_latency: float = 8e-6  # added for each further node
    sources: Mapping[str, str] = field(default_factory=dict, compare=False)  # by figure

    @staticmethod
    def load(source: str | PathLike[str]) -> Device:
        """Read a device file, or take a shipped device by name, such as "h100-sxm"."""
        return Device(**_FILES.load(source, Device))

    @staticmethod
    def shipped() -> tuple[str, ...]:
        """The names that `load` takes in place of a file."""
        return _FILES.shipped()

    def __repr__(self) -> str:
        return f"<Device {self.name}>"


@dataclass(frozen=True)
class Cluster:
    """Equal nodes. A mesh's devices fill them in order, so its last axis is the innermost."""

    device: Device
    devices_per_node: int | None = None  # None for the device's usual node
    node_bandwidth: float | None = None  # bytes a second out of a whole node; likewise
    # By mesh axis: figures that replace those of the links which it crosses.
    latencies: Mapping[str, float] = field(default_factory=dict)
    bandwidths: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.device, Device):
            raise TypeError(f"expected a Device, as `Device.load` gives, but got {self.device!r}")
        count = self.devices_per_node
        if count is not None and (type(count) is not int or count < 1):
            raise ShardingError(f"a node has {count!r} devices, but it must have 1 or more")
        for rate in self.node_bandwidth, *self.bandwidths.values():
            if rate is not None and not rate > 0:
                raise ShardingError(f"a bandwidth is {rate!r}, but it must be more than 0")
        if not all(0 <= latency < inf for latency in self.latencies.values()):
            raise ShardingError("a latency must be finite, and 0 or more")

    @property
    def node_size(self) -> int:
        return self.devices_per_node or self.device.devices_per_node

    @property
    def network_bandwidth(self) -> float:
        """A device's share of its node's."""
        if self.node_bandwidth is None:
            return self.device.network_bandwidth
        return self.node_bandwidth / self.node_size

    def __hash__(self) -> int:
        overrides = frozenset(self.latencies.items()), frozenset(self.bandwidths.items())
        return hash((self.device, self.devices_per_node, self.node_bandwidth, overrides))
