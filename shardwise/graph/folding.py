"""Cuts a graph into instances of blocks, so that repeated layers are stored once.

Repeats are found from ops and wiring, and names only help to place a cut. Any cuts give the same
answers: two instances share a block only if they are equal in all that a pass may read.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, compress, count, pairwise, repeat, takewhile
from operator import eq, itemgetter
from typing import Any, NamedTuple

from shardwise.graph.blocks import Block, Instance, TrainingNode, TrainingValue
from shardwise.graph.graph import Graph
from shardwise.graph.nodes import Node, map_slot, names_in
from shardwise.graph.operation import Operation, TensorType
from shardwise.graph.repeats import Repeat, find_repeats
from shardwise.graph.runs import Run, runs_of

__all__: list[str] = []

_LEAST_SAVING = 8  # nodes; below that, a block costs more than it saves
_DESCRIPTION = itemgetter(1, 2, 3, 5)  # of a value: its shape, dtype, role and `trainable`


class _Piece(NamedTuple):
    """Some consecutive nodes."""

    nodes: tuple[Node, ...]
    names: tuple[str, ...]  # of their values, in the order of first use
    structure: int  # the same for pieces that differ only in names


def folded(graph: Graph, *, find_blocks: bool = True) -> tuple[list[Instance], list[Run[Block]]]:
    """The instances in order, and their blocks, which have only the forward phase."""
    cutter = _Cutter(graph)
    inner = cutter.cuts() if find_blocks else []
    pieces = [cutter.piece(*ends) for ends in pairwise([0, *inner, len(cutter.nodes)])]
    names = [piece.names for piece in pieces]
    # The last block hands over the results. The first has the sources that are outputs, or unused.
    results = [*graph.outputs.values(), *chain.from_iterable(graph.updates.items())]
    used = set(chain.from_iterable(names)).difference(graph.outputs.values())
    given = (name for name, value in graph.values.items() if value.role != "activation")
    names[0] = tuple(dict.fromkeys([*names[0], *(name for name in given if name not in used)]))
    names[-1] = tuple(dict.fromkeys([*names[-1], *results]))

    uses, builder = Counter(chain.from_iterable(names)), _Builder(graph)
    shared = {name for name, number in uses.items() if number > 1}
    instances, blocks = [], []
    known: dict[object, Block] = {}
    seen: set[str] = set()
    for at, (piece, own) in enumerate(zip(pieces, names)):
        ports = tuple([position for position, name in enumerate(own) if name in shared])
        instance = Instance(piece.nodes, own, tuple([own[position] for position in ports]))
        earlier = tuple([position for position in ports if own[position] in seen])
        seen.update(instance.ports)
        is_last = at == len(pieces) - 1
        key = at if at == 0 or is_last else (piece.structure, ports, earlier)
        if key not in known:
            known[key] = builder.block(instance, ports, earlier, is_last)
        instances.append(instance)
        blocks.append(known[key])
    return instances, runs_of(instances, blocks)


class _Cutter:
    def __init__(self, graph: Graph) -> None:
        self.nodes, self._values = graph.nodes, graph.values
        self._pieces: dict[tuple[int, int], _Piece] = {}
        self._structures: dict[object, int] = {}

    def cuts(self) -> list[int]:
        """Where the instances of repeated blocks start and stop."""
        cuts: set[int] = set()
        for found in find_repeats([node.op for node in self.nodes], _LEAST_SAVING):
            cuts.update(self._confirmed(self._rounds(found)))
        return sorted(cuts)

    def piece(self, start: int, stop: int) -> _Piece:
        if (start, stop) not in self._pieces:
            self._pieces[start, stop] = self._piece(self.nodes[start:stop])
        return self._pieces[start, stop]

    def _rounds(self, found: Repeat) -> range:
        """The cuts around each round of the same ops: between the outermost modules, if any are."""
        start, stop, period = found

        def depth(cut: int) -> int:
            modules = [node.module.split(".") for node in self.nodes[cut - 1 : cut + 1]]
            return sum(takewhile(bool, map(eq, *modules)))

        latest = min(start + period - 1, stop - 2 * period)
        second = min(range(start + period, latest + period + 1), key=depth)
        return range(second - period, stop + 1, period)

    def _confirmed(self, cuts: range) -> Iterator[int]:
        """Rounds may differ in sizes, or in the mask that they read. Then several make a block."""
        pieces = [self.piece(*ends) for ends in pairwise(cuts)]
        uses = Counter(chain.from_iterable(piece.names for piece in pieces))
        common = {name for name, number in uses.items() if number > 2}
        kinds = [(piece.structure, *filter(common.__contains__, piece.names)) for piece in pieces]
        for start, stop, period in find_repeats(kinds, -(-_LEAST_SAVING // cuts.step)):
            yield from cuts[start : stop + 1 : period]

    def _piece(self, nodes: tuple[Node, ...]) -> _Piece:
        """This visits every node of the graph, so its loops are left to built-in functions."""
        _, ops, inputs, attributes, outputs, _, _, opaque = zip(*nodes) if nodes else [()] * 8
        sides: Any = chain.from_iterable(zip(inputs, outputs))
        wiring = list(chain.from_iterable(map(dict.values, sides)))
        for at in reversed(list(compress(count(), map(isinstance, wiring, repeat(tuple))))):
            wiring[at : at + 1] = (len(wiring[at]),), *wiring[at]
        names = tuple(dict.fromkeys(filter(str.__instancecheck__, wiring)))
        structure = (
            ops,
            opaque,
            repr(attributes),  # tells 1 from 1.0 and True
            tuple(map(dict(zip(names, count())).get, wiring, wiring)),
            tuple(map(_DESCRIPTION, map(self._values.__getitem__, names))),
        )
        return _Piece(nodes, names, self._structures.setdefault(structure, len(self._structures)))


class _Builder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._operations: dict[object, Operation] = {}

    def block(
        self, instance: Instance, ports: tuple[int, ...], earlier: Sequence[int], is_last: bool
    ) -> Block:
        graph, number = self._graph, dict(zip(instance.names, count()))
        values = [
            TrainingValue(TensorType(value.shape, value.dtype), value.role, value.trainable)
            for value in map(graph.values.__getitem__, instance.names)
        ]
        types = {name: value.type for name, value in zip(instance.names, values)}
        forward = []
        for origin, node in enumerate(instance.nodes):
            read, made = names_in(node.inputs), names_in(node.outputs)
            inputs, outputs = (tuple(map(number.__getitem__, names)) for names in (read, made))
            operation = self._operation(node, read + made, types)
            forward.append(TrainingNode("forward", inputs, outputs, operation, origin))
        results = []
        for label, name in graph.outputs.items() if is_last else ():
            results.append(TrainingNode("output", (number[name],), label=label))
        for buffer, name in graph.updates.items() if is_last else ():
            results.append(TrainingNode("update", (number[name], number[buffer]), label=buffer))
        given = (at for at, value in enumerate(values) if value.role != "activation")
        sources = tuple([at for at in given if at not in earlier])
        return Block(tuple(values), ports, sources, tuple(forward), tuple(results))

    def _operation(self, node: Node, names: list[str], types: dict[str, TensorType]) -> Operation:
        key = (
            node.op,
            node.is_opaque,
            repr(node.attributes),
            *[len(slot) if type(slot) is tuple else not slot for slot in node.inputs.values()],
            *map(types.__getitem__, names),
        )
        if key not in self._operations:
            inputs, outputs = (
                {name: map_slot(types.__getitem__, slot) for name, slot in slots.items()}
                for slots in (node.inputs, node.outputs)
            )
            op = None if node.is_opaque else self._graph.op(node.op)
            self._operations[key] = Operation(node.op, op, node.attributes, inputs, outputs)
        return self._operations[key]
