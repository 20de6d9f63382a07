"""The integer program that picks one option for each vertex.

    x[v, o]       vertex v takes option o                    one per vertex     `_choose`
    t[e, a, b]    edge e leaves as side a, and arrives as b  sums to each x     `_join`
    z[w, move]    wire w is moved so, for any of its readers at least each t    `_share`
    k[s, share]   so much of s is saved, for any backward op at least each x    `_save`

It minimizes the seconds of the x and the z, with the bytes of parameters and of the k under a cap.
"""

import time
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from math import inf
from typing import NamedTuple, TypeVar

from shardwise.search.inner.highs import IntegerProgram
from shardwise.search.inner.memory import Held, Kept
from shardwise.search.inner.network import End, Network, Vertex, Wire
from shardwise.search.inner.options import Choice, Option, Side
from shardwise.search.inner.prices import Move, Prices

__all__: list[str] = []

_SCALE = 1e4  # what the current choice costs in the program, for the solver's tolerances
# Of equally fast choices the plainest wins. Each change of layout costs this share of the step.
_PLAINNESS = 2e-7
_EXCESS = 1e3  # what twice the cap costs, in steps

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


class Cap(NamedTuple):
    kept: Sequence[Kept]
    weights: Held
    bytes: float


class Picked(NamedTuple):
    choice: Choice | None  # None if none was found
    gap: float = 0.0
    is_tight: bool = False  # whether the cap keeps it from a faster one


def seconds_of(network: Network, choice: Choice, prices: Prices) -> float:
    """The program's objective."""
    total = sum([prices.option(vertex, option) for vertex, option in choice.items()])
    for wire in network.wires:
        made = choice[wire.maker.vertex].outputs[wire.maker.at]
        sides = [choice[vertex].inputs[at] for vertex, at in wire.readers]
        moves = dict.fromkeys([move for side in sides for move in _moves(wire, made, side)])
        total += wire.copies * sum(map(prices.move, moves))
    return total


def pick(
    network: Network,
    options: Mapping[Vertex, Sequence[Option]],
    current: Choice,
    prices: Prices,
    cap: Cap | None,
    deadline: float,
) -> Picked:
    """If no choice is under the cap, one that exceeds it the least."""
    unit = seconds_of(network, current, prices) / _SCALE or 1.0
    builder = _Builder(network, options, prices, unit)
    sizes = builder.cap(*cap) if cap else {}
    unchanged = {taken[0] for taken in builder.taken.values()}
    values, gap, relaxed = builder.program.solve(deadline - time.monotonic(), unchanged)
    if values is None:
        return Picked(None)
    choice = {
        vertex: max(zip(own, builder.taken[vertex]), key=lambda pair: values[pair[1]])[0]
        for vertex, own in options.items()
    }
    return Picked(choice, gap, sum([size * relaxed[at] for at, size in sizes.items()]) > 0.999)


class _Builder:
    def __init__(
        self,
        network: Network,
        options: Mapping[Vertex, Sequence[Option]],
        prices: Prices,
        unit: float,
    ) -> None:
        self.program = IntegerProgram()
        self._network, self._options, self._prices, self._unit = network, options, prices, unit
        self.taken = {vertex: self._choose(vertex, own) for vertex, own in options.items()}
        for wire in network.wires:
            if wire.readers:
                made = self._sides(wire.maker, is_maker=True)
                self._share(wire, [self._join(wire, made, end) for end in wire.readers])

    def cap(self, kept: Sequence[Kept], weights: Held, most: float) -> dict[int, float]:
        parameters = [self._store(wire) for wire in self._network.wires if wire.role == "parameter"]
        sizes: dict[int, float] = defaultdict(float)
        for weight, tensors in zip(weights, (parameters, map(self._save, kept))):
            for variable, size in chain.from_iterable(tensors):
                sizes[variable] += weight * size / most
        room = sum(sizes.values())  # more than any choice holds
        if room > 1:
            excess = self.program.variable(_SCALE * _EXCESS * room)
            self.program.constrain([*sizes.items(), (excess, -room)], -inf, 1.0)
        return sizes

    def _choose(self, vertex: Vertex, options: Sequence[Option]) -> list[int]:
        taken = [
            self.program.variable(
                self._prices.option(vertex, option) / self._unit
                + _SCALE * _PLAINNESS * _oddities(option),
                is_binary=True,
            )
            for option in options
        ]
        self.program.constrain([(variable, 1.0) for variable in taken], 1.0, 1.0)
        return taken

    def _sides(self, end: End, is_maker: bool = False) -> dict[Side, list[int]]:
        options, at = self._options[end.vertex], end.at
        sides = [option.outputs[at] if is_maker else option.inputs[at] for option in options]
        return _grouped(zip(sides, self.taken[end.vertex]))

    def _join(
        self, wire: Wire, made: Mapping[Side, list[int]], reader: End
    ) -> dict[Move, list[int]]:
        """Gives the variables under which the reader needs each move."""
        program, needed = self.program, self._sides(reader)
        leaving: dict[Side, list[int]] = {side: [] for side in made}
        arriving: dict[Side, list[int]] = {side: [] for side in needed}
        moves: dict[Move, list[int]] = defaultdict(list)
        # A parameter is better stored as it is used, even in strides, than sliced for each use.
        change = _SCALE * _PLAINNESS * (2 if wire.role == "parameter" else 1)
        for source in made:
            targets = _reachable(wire, reader, source, list(needed))
            if source is next(iter(made)):  # the first options always go together
                targets = list(dict.fromkeys([*targets, next(iter(needed))]))
            for target in targets:
                changes = target.value is not None and target.value is not source.value
                variable = program.variable(change * changes)
                leaving[source].append(variable)
                arriving[target].append(variable)
                for move in _moves(wire, source, target):
                    moves[move].append(variable)
        for sides, passing in (made, leaving), (needed, arriving):
            for side, taken in sides.items():
                program.balance(passing[side], taken)
        return moves

    def _share(self, wire: Wire, readers: Sequence[Mapping[Move, list[int]]]) -> None:
        """One copy serves every reader, and terms of a gradient are added before they move."""
        program = self.program
        for move, needs in _grouped(item for own in readers for item in own.items()).items():
            if cost := self._prices.move(move) * wire.copies / self._unit:
                for variable in self._any_of(needs):
                    program.costs[variable] += cost

    def _store(self, wire: Wire) -> Iterator[tuple[int, float]]:
        for side, taken in self._sides(wire.maker, is_maker=True).items():
            yield from ((each, wire.copies * side.value.bytes) for each in taken if side.value)

    def _save(self, kept: Kept) -> Iterator[tuple[int, float]]:
        needs: list[tuple[float, list[int]]] = []
        for end in kept.readers:
            shares = [kept.share(end, option) for option in self._options[end.vertex]]
            needs += _grouped(zip(shares, self.taken[end.vertex])).items()
        for share, own in _grouped(needs).items():
            yield from ((variable, share * kept.bytes) for variable in self._any_of(own))

    def _any_of(self, groups: Sequence[list[int]]) -> list[int]:
        """Variables whose sum is 1 if that of any group is."""
        if len(groups) == 1:
            return groups[0]
        either = [self.program.variable()]
        for group in groups:
            self.program.balance(either, group, slack=inf)
        return either


def _reachable(wire: Wire, reader: End, source: Side, targets: list[Side]) -> list[Side]:
    """The sides that a reader can get from this one."""
    node, made = reader.vertex.node, source.value
    assert node is not None and made is not None
    if node.role != "forward":
        return targets
    if node.operation.is_view and len(wire.readers) == 1 and not made.pending:
        # A view only passes a sharding on, so any move can as well come after it.
        return [target for target in targets if target.value is made] or targets
    if wire.role == "parameter":  # the planner moves activations rather than parameters
        kept = [t for t in targets if t.value is None or made.refined(t.value) is t.value.resolved]
        return kept or targets
    rule = node.operation.rule
    if rule and any([output.plus == reader.at for output in rule.constraints.outputs]):
        return targets
    # The planner keeps a sum pending only into a sole reader, and pads no shard to make one.
    barred = made.axes if node.has_one_reader[reader.at] else made.used_axes
    return [
        target
        for target in targets
        if target.value is None or barred.isdisjoint(dict(target.value.pending))
    ]


def _moves(wire: Wire, source: Side, target: Side) -> Iterator[Move]:
    made, needed, term, taken = source.value, target.value, target.gradient, source.gradient
    is_in_layer = wire.copies > 1
    if made is not None and needed is not None and needed is not made:
        is_kept = target.is_saved and needed.bytes > made.bytes
        yield Move(made, needed, "saved" if is_kept else "forward", is_in_layer)
    if term is not None and taken is not None and term is not taken:
        if taken.pending:  # only a sum that is pending already passes through
            taken = taken.with_pending(tuple([p for p in taken.pending if p in term.pending]))
        if wire.role != "parameter":
            yield Move(term, taken, "gradient", is_in_layer)
        elif wire.maker.vertex.is_first:
            yield Move(term, taken, "last weight gradient", is_in_layer)
        else:
            yield Move(term, taken, "weight gradient", is_in_layer)


def _oddities(option: Option) -> float:
    made = [side.value for side in option.outputs if side.value is not None]
    odd = sum([layout.has_strides + bool(layout.pending) for layout in made])
    return odd + sum([len(layout.axes) for layout in made]) / 16


def _grouped(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups
