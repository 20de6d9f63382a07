"""A step as the search sees it: each distinct block once, and the values that join its nodes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwise.cost.profile.lowering import layer_of
from shardwise.graph.blocks import Block, Instance, TrainingNode
from shardwise.graph.runs import Run
from shardwise.plan.layout.annotations import Annotated

__all__: list[str] = []


@dataclass(eq=False)
class Unit:
    """The instances of a block that the partial layout annotates alike. They get one sharding."""

    annotated: Annotated
    instances: list[Instance] = field(default_factory=list)

    @property
    def block(self) -> Block:
        return self.annotated.block

    @property
    def is_layer(self) -> bool:
        return len(self.instances) > 1


@dataclass(eq=False)
class Vertex:
    """What makes one choice: a source, a forward node, or the handing over of an output."""

    unit: Unit
    position: int  # of a source in `Block.values`, or of a node in `Block.forward`
    node: TrainingNode | None = None  # None for a source
    gradient: TrainingNode | None = None
    # Masks and positions depend on no weight and no input. The planner places them.
    is_searched: bool = True
    is_first: bool = False  # of a source: whether it is read before the first layer
    reading: list["Wire"] = field(default_factory=list)
    making: list["Wire"] = field(default_factory=list)

    @property
    def is_call(self) -> bool:
        return self.node is not None and self.node.role == "forward"

    @property
    def outputs(self) -> tuple[int, ...]:
        return (self.position,) if self.node is None else self.node.outputs


class End(NamedTuple):
    vertex: Vertex
    at: int  # among its inputs, or its outputs


class Wire(NamedTuple):
    """Values that have the same maker and the same readers."""

    maker: End
    readers: tuple[End, ...]
    copies: int  # how many such values a step has

    @property
    def value(self) -> int:
        """Its position in the maker's block."""
        return self.maker.vertex.outputs[self.maker.at]

    @property
    def role(self) -> str:
        return self.maker.vertex.unit.block.values[self.value].role


class Network:
    def __init__(self, instances: Sequence[Instance], runs: Sequence[Run[Annotated]]) -> None:
        units: dict[Annotated, Unit] = {}
        self.runs = [
            Run(positions, chain, units.setdefault(annotated, Unit(annotated)))
            for positions, chain, annotated in runs
        ]
        for positions, _, unit in self.runs:
            unit.instances += instances[positions.start : positions.stop]
        self.units = list(units.values())
        self.vertices = [vertex for unit in self.units for vertex in _vertices(unit)]
        self.wires = list(self._wires())
        for wire in self.wires:
            wire.maker.vertex.making.append(wire)
            for reader in dict.fromkeys([end.vertex for end in wire.readers]):
                reader.reading.append(wire)
        self._mark_searched()
        self._mark_first()

    def _wires(self) -> Iterator[Wire]:
        makers: dict[tuple[Unit, int], End] = {}
        readers: dict[tuple[Unit, int], list[End]] = {}
        for vertex in self.vertices:
            for at, value in enumerate(vertex.outputs):
                makers[vertex.unit, value] = End(vertex, at)
            for at, value in enumerate(vertex.node.inputs if vertex.node else ()):
                readers.setdefault((vertex.unit, value), []).append(End(vertex, at))
        shared: dict[str, dict[tuple[Unit, int], None]] = {}  # a port's place in each unit
        made_at: dict[str, tuple[Unit, int]] = {}
        for unit in self.units:
            for instance in unit.instances:
                for value, name in zip(unit.block.ports, instance.ports):
                    shared.setdefault(name, {})[unit, value] = None
                    if (unit, value) in makers:
                        made_at[name] = unit, value
        counts: Counter[tuple[tuple[Unit, int], ...]] = Counter()
        for unit, value in makers:
            if value not in unit.block.ports:
                counts[(unit, value), (unit, value)] = len(unit.instances)
        counts.update([(place, *shared[name]) for name, place in made_at.items()])
        for (origin, *places), copies in counts.items():
            ends = tuple([end for place in places for end in readers.get(place, ())])
            yield Wire(makers[origin], ends, copies)

    def _mark_first(self) -> None:
        unit = self.units[0]
        calls = [v for v in self.vertices if v.unit is unit and v.is_call and not unit.is_layer]
        for vertex in calls:
            if vertex.node and layer_of(unit.instances[0].nodes[vertex.node.origin].module):
                return
            for wire in vertex.reading:
                wire.maker.vertex.is_first = True

    def _mark_searched(self) -> None:
        reached = []
        for vertex in self.vertices:
            if vertex.node is None:
                role = vertex.unit.block.values[vertex.position].role
                reached += [vertex] * (role in ("input", "parameter"))
            vertex.is_searched = not vertex.is_call
        while reached:
            for reader, _ in [end for wire in reached.pop().making for end in wire.readers]:
                if not reader.is_searched:
                    reader.is_searched = True
                    reached.append(reader)


def _vertices(unit: Unit) -> Iterator[Vertex]:
    block = unit.block
    gradients = {node.forward: node for node in block.backward if node.role == "gradient"}
    seeds = {node.label: node for node in block.backward if node.role == "seed"}
    finished = {
        block.values[node.inputs[0]].of: node
        for node in block.backward
        if node.role in ("optimizer", "input_gradient")
    }
    for value in block.sources:
        yield Vertex(unit, value, None, finished.get(value))
    for position, node in enumerate(block.forward):
        yield Vertex(unit, position, node, gradients.get(position))
    for node in block.results:
        if node.role == "output":
            yield Vertex(unit, -1, node, seeds.get(node.label))
