"""The few annotations under which the planner makes the choices that the search made."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardwise.cuts import mesh_axes
from shardwise.graph.runs import Run, paired
from shardwise.plan.layout.annotations import Annotated
from shardwise.plan.layout.entries import Entry
from shardwise.plan.propagate.answers import Answer
from shardwise.plan.propagate.batches import in_use
from shardwise.plan.propagate.propagation import Propagation
from shardwise.plan.shardings import Sharding
from shardwise.search.inner.network import Network, Unit, Vertex, Wire
from shardwise.search.inner.options import Choice

__all__: list[str] = []

MayDivide = Callable[[Sequence[str]], bool]  # whether the batch may be said to be on these axes
_FOUND = Entry("inputs", "", (), "the search")


class Pin(NamedTuple):
    """The annotation of one value in every instance of a unit."""

    unit: Unit
    value: int
    layout: Sharding

    @property
    def role(self) -> str:
        return self.unit.block.values[self.value].role


class Pinned(NamedTuple):
    annotated: dict[Unit, Annotated]  # with the partial layout's own annotations
    strays: tuple[Vertex, ...]  # the nodes that the planner still runs otherwise


def pinned(
    network: Network, choice: Choice, propagation: Propagation, may_divide: MayDivide
) -> Pinned:
    """Annotates the sources. Where the planner then strays, it annotates the values around."""
    pinning = _Pinning(network, choice, propagation, may_divide)
    pins: dict[tuple[Unit, int], Pin] = {}
    tried: set[Pin] = set()
    strays = pinning.strays(pins)
    best = strays, dict(pins)
    while strays:
        added: dict[Unit, Pin] = {}  # in a unit, the first stray is the likely cause of the rest
        for vertex in strays:
            if vertex.unit not in added:
                left = (p for p in pinning.remedies(vertex) if p not in tried and p[:2] not in pins)
                added.update({vertex.unit: pin} if (pin := next(left, None)) else {})
        if not added:
            break
        tried.update(added.values())
        pins.update({pin[:2]: pin for pin in added.values()})
        strays = pinning.strays(pins)
        if _harm(strays) < _harm(best[0]):
            best = strays, dict(pins)
    strays, pins = best
    for key in list(pins):
        fewer = {other: pin for other, pin in pins.items() if other != key}
        if (left_over := pinning.strays(fewer)).items() <= strays.items():
            strays, pins = left_over, fewer
    return Pinned(pinning.annotated(pins), tuple(strays))


class _Pinning:
    def __init__(
        self, network: Network, choice: Choice, propagation: Propagation, may_divide: MayDivide
    ) -> None:
        self._network, self._choice, self._propagation = network, choice, propagation
        self._calls = {
            unit: [v for v in choice if v.unit is unit and v.is_call and v.is_searched]
            for unit in network.units
        }
        self._fixed = {unit: _copied(unit.annotated) for unit in network.units}
        self._add_sources(may_divide)
        self._add_outputs()

    def annotated(self, pins: dict[tuple[Unit, int], Pin]) -> dict[Unit, Annotated]:
        found = {unit: _copied(own) for unit, own in self._fixed.items()}
        for unit, value, layout in pins.values():
            found[unit].values[value] = layout, _FOUND
        return found

    def strays(self, pins: dict[tuple[Unit, int], Pin]) -> dict[Vertex, Answer]:
        """In order, each with how the planner runs it."""
        annotated, runs = self.annotated(pins), self._network.runs
        solved = self._propagation.solve([Run(*run[:2], annotated[run.data]) for run in runs])
        found: dict[Vertex, Answer] = {}
        for unit, solution in dict.fromkeys(run.data for run in paired(runs, solved)):
            for vertex in self._calls[unit]:
                planned, chosen = solution.answers[vertex.position], self._choice[vertex].forward
                if planned is not chosen and not _runs_alike(vertex, planned, chosen):
                    found[vertex] = planned
        return {v: found[v] for calls in self._calls.values() for v in calls if v in found}

    def remedies(self, vertex: Vertex) -> Iterator[Pin]:
        """Its outputs as it makes them, its inputs as it needs them, then its sums as read."""
        option = self._choice[vertex]
        made = [(wire, option.outputs[wire.maker.at].value) for wire in vertex.making]
        wanted = [*self._entering(vertex), *[pair for pair in made if pair[0].readers]]
        for wire in vertex.reading:
            wanted += [(wire, option.inputs[at].value) for end, at in wire.readers if end is vertex]
        for wire, layout in made:
            if layout and layout.pending:
                wanted += [(wire, self._choice[end].inputs[at].value) for end, at in wire.readers]
        for wire, layout in wanted:
            unit = wire.maker.vertex.unit
            is_free = wire.value not in self._fixed[unit].values and wire.role != "input"
            if layout and is_free and not layout.pending:
                yield Pin(unit, wire.value, layout)

    def _entering(self, vertex: Vertex) -> Iterator[tuple[Wire, Sharding | None]]:
        """What enters the first layer is best moved before it, once for all its readers."""
        for wire in vertex.reading if vertex.unit.is_layer else ():
            needs = {self._choice[end].inputs[at].value for end, at in wire.readers} - {None}
            if len(needs) == 1 and not wire.maker.vertex.unit.is_layer:
                yield wire, needs.pop()

    def _add_outputs(self) -> None:
        for vertex, option in self._choice.items():
            if vertex.node is not None and not vertex.is_call:
                maker, at = vertex.reading[0].maker
                made, layout = self._choice[maker].outputs[at].value, option.inputs[0].value
                if made and layout and layout is not made.resolved:
                    self._fixed[vertex.unit].outputs[vertex.node.label] = layout, _FOUND

    def _add_sources(self, may_divide: MayDivide) -> None:
        """Sharded inputs make data axes, so they are left to follow if that would change more."""
        sources = [(v.unit, v.position, o.stated) for v, o in self._choice.items() if o.stated]
        free = [Pin(*each) for each in sources if each[1] not in each[0].annotated.values]
        inputs = [pin for pin in free if pin.role == "input"]
        leading = [pin.layout.cuts[0] for pin in inputs if pin.layout.cuts]
        batch = frozenset([axis for cuts in leading for axis in mesh_axes(cuts)])
        is_sayable = may_divide(sorted(batch)) and all(
            [
                in_use(unit.block, value, own, batch).axes >= own.axes & batch
                for unit, value, own in sources
            ]
        )
        is_sayable &= all([pin.layout.axes <= batch for pin in inputs])
        for pin in free:
            if pin.role in ("parameter", "buffer") or (pin.role == "input" and is_sayable):
                self._fixed[pin.unit].values[pin.value] = pin.layout, _FOUND


def _harm(strays: Iterable[Vertex]) -> tuple[int, int]:
    """A stray product may run whole. Any other stray mostly moves a collective by one op."""
    rules = [(v.node and v.node.operation.rule, len(v.unit.instances)) for v in strays]
    return sum([n for rule, n in rules if rule and rule.contractions]), sum([n for _, n in rules])


def _copied(annotated: Annotated) -> Annotated:
    return replace(annotated, values=dict(annotated.values), outputs=dict(annotated.outputs))


def _runs_alike(vertex: Vertex, planned: Answer, chosen: Answer | None) -> bool:
    assert vertex.node is not None and chosen is not None
    operands = zip(planned.inputs, chosen.inputs, vertex.node.operation.reads)
    return planned.outputs == chosen.outputs and all([a is b for a, b, reads in operands if reads])
