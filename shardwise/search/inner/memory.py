"""What a choice holds on a device: its parameters, and what it saves for the backward phase.

What is saved is taken from an estimate, so it follows the trainer's casts, fused kernels and
recomputation. Each such tensor is then scaled by how its readers are sharded.
"""

from collections.abc import Iterable
from typing import NamedTuple

from shardwise.cost.rates import Rates
from shardwise.search.inner.network import End, Network
from shardwise.search.inner.options import Choice, Option

__all__: list[str] = []


class Held(NamedTuple):
    """Bytes on a device, or what each of them weighs against the cap."""

    parameters: float
    saved: float


class Kept(NamedTuple):
    """A saved tensor. Readers that take equal shares of it have one copy."""

    bytes: float  # as planned, in all layers
    readers: dict[End, int]  # by a position among inputs and then outputs: that operand's bytes

    def share(self, reader: End, option: Option) -> float:
        return _bytes(option, reader.at) / self.readers[reader]


def kept_in(network: Network, planned: Choice, rates: Rates) -> list[Kept]:
    """`planned` is the choice that the rates are of."""
    units = {at: run.data for run in network.runs for at in run.instances}
    calls = {(v.unit, v.node.origin): v for v in network.vertices if v.node and v.is_call}
    found: dict[tuple[End, ...], float] = {}
    for size, readers, is_made_here in rates.saved():
        ends: dict[End, None] = {}
        for call, value in readers:
            if (vertex := calls.get((units[call.instance], call.origin))) and vertex.node:
                values = vertex.node.inputs + vertex.outputs
                at = values.index(value) if value in values else len(vertex.node.inputs)
                ends[End(vertex, at)] = None
        if ends:
            share = 1.0 if is_made_here else _distinct(ends)
            found[tuple(ends)] = found.get(tuple(ends), 0.0) + size * share
    return [
        Kept(size, {end: _bytes(planned[end.vertex], end.at) for end in ends})
        for ends, size in found.items()
    ]


def held_by(network: Network, kept: Iterable[Kept], choice: Choice) -> Held:
    parameters = saved = 0.0
    for wire in network.wires:
        made = choice[wire.maker.vertex].outputs[wire.maker.at].value
        if made and wire.role == "parameter":
            parameters += wire.copies * made.bytes
    for each in kept:
        saved += each.bytes * sum({each.share(end, choice[end.vertex]) for end in each.readers})
    return Held(parameters, saved)


def _distinct(ends: Iterable[End]) -> float:
    """The values for each layer that these read: few, if all layers read one."""
    end = next(iter(ends))
    copies = sum([wire.copies for wire in end.vertex.reading if end in wire.readers])
    return min(copies / len(end.vertex.unit.instances), 1.0) or 1.0


def _bytes(option: Option, at: int) -> int:
    assert option.forward is not None
    return max((option.forward.inputs + option.forward.outputs)[at].bytes, 1)
