"""Times and rates as people write them, and the options that have units."""

import re
from collections.abc import Mapping, Sequence
from math import isfinite

from shardwise.errors import ShardingError, did_you_mean
from shardwise.mesh import Mesh
from shardwise.plan.units import three_digits
from shardwise.resharding import Link

_SIZES = {
    "B": 1,
    **{f"{prefix}B": 1000**power for power, prefix in enumerate("KMGT", 1)},
    **{f"{prefix}iB": 1024**power for power, prefix in enumerate("KMGT", 1)},
}
_TIMES = {"s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_RATES = {f"{unit}/s": size for unit, size in _SIZES.items()} | {
    f"{prefix}bit/s": 1000**power / 8 for power, prefix in enumerate("KMGT", 1)
}
_QUANTITY = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*")


def time_text(seconds: float) -> str:
    unit = "s" if seconds >= 1 or not seconds else "ms" if seconds >= 1e-3 else "us"
    return f"{three_digits(seconds / _TIMES[unit])} {unit}"


def link_text(link: Link) -> str:
    return f"{time_text(link.latency)}, {three_digits(link.bandwidth / 1e9)} GB/s"


def read_size(text: str, option: str) -> int:
    return int(_quantity(text, _SIZES, option, "80GiB"))


def read_links(
    latencies: Sequence[str], bandwidths: Sequence[str], meshes: Sequence[Mesh]
) -> list[dict[str, Link]]:
    """Each mesh's links, from items such as `tp=2us,dp=20us`. A bare value is for every axis."""
    axes = list(dict.fromkeys(axis for mesh in meshes for axis in mesh.names))
    latency = _by_axis(latencies, axes, _TIMES, "--latency", "tp=2us,dp=20us")
    bandwidth = _by_axis(bandwidths, axes, _RATES, "--bandwidth", "tp=300GB/s,dp=400Gbit/s")
    if 0 in bandwidth.values():
        raise ShardingError("--bandwidth must be more than 0")
    default = Link()
    return [
        {
            axis: Link(latency.get(axis, default.latency), bandwidth.get(axis, default.bandwidth))
            for axis in mesh.names
            if axis in latency or axis in bandwidth
        }
        for mesh in meshes
    ]


def _by_axis(
    given: Sequence[str], axes: Sequence[str], units: Mapping[str, float], option: str, example: str
) -> dict[str, float]:
    everywhere: dict[str, float] = {}
    named = {}
    for item in (item for items in given for item in items.split(",")):
        axis, _, text = (part.strip() for part in item.rpartition("="))
        amount = _quantity(text, units, option, example)
        if not axis:
            everywhere = dict.fromkeys(axes, amount)
        elif axis in axes:
            named[axis] = amount
        else:
            raise ShardingError(
                f"{option}: {axis!r} is not one of the mesh's axes ({', '.join(axes)})."
                + did_you_mean(axis, axes)
            )
    return everywhere | named


def _quantity(text: str, units: Mapping[str, float], option: str, example: str) -> float:
    found = _QUANTITY.fullmatch(text)
    if found and (found[2] in units or not float(found[1])):
        amount = float(found[1]) * units.get(found[2], 0)
        if isfinite(amount):
            return amount
    hint = did_you_mean(found[2], units) if found else ""
    raise ShardingError(
        f"{option}: cannot read {text!r}; give a number and its unit, as in {example}.{hint}"
    )
