"""What each vertex may choose, when some mesh axes are open and the others stay as they are."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from shardwise.graph.blocks import TrainingNode
from shardwise.plan.propagate.answers import Answer
from shardwise.plan.propagate.batches import batch_axes, in_use
from shardwise.plan.propagate.propagation import Solution
from shardwise.plan.schedule.backward import BackwardPhase
from shardwise.plan.shardings import Sharding
from shardwise.search.inner.factors import Ways, axes_of, cleared, summed
from shardwise.search.inner.network import Network, Unit, Vertex, Wire

__all__: list[str] = []


class Side(NamedTuple):
    """How a vertex hands on or takes a value. A layout is None if that tensor is not read."""

    value: Sharding | None
    gradient: Sharding | None
    is_saved: bool = False  # whether the backward op reads the value


class Option(NamedTuple):
    """One way to run a vertex, in both phases."""

    inputs: tuple[Side, ...]
    outputs: tuple[Side, ...]
    forward: Answer | None = None
    backward: Answer | None = None
    stated: Sharding | None = None  # of a source: its annotation


Choice = dict[Vertex, Option]


class Options:
    def __init__(self, network: Network, backward: BackwardPhase) -> None:
        self._network, self._backward = network, backward
        self._shardings, self._answers = backward.chooser.shardings, backward.chooser.answers
        self._ways = Ways(self._answers, dict(self._shardings.mesh.axes))
        self._batch_axes = batch_axes([unit.annotated for unit in network.units])

    def planned(self, solutions: Mapping[Unit, Solution]) -> Choice:
        """What the planner has chosen by itself."""
        choice: Choice = {}
        for vertex in self._network.vertices:
            solution, annotated = solutions[vertex.unit], vertex.unit.annotated
            if vertex.is_call:
                choice[vertex] = self._call(vertex, solution.answers[vertex.position])
            elif vertex.node is None:
                value = vertex.position
                stated = solution.targets.sources[annotated.block.sources.index(value)]
                stated = annotated.values[value][0] if value in annotated.values else stated
                choice[vertex] = self._source(vertex, stated)
            else:
                maker, at = vertex.reading[0].maker
                choice[vertex] = _output(vertex, choice[maker].outputs[at].value)
        return choice

    def around(self, choice: Choice, axes: Sequence[str]) -> dict[Vertex, list[Option]]:
        """Every option that differs from the choice only on these mesh axes. That one is first."""
        calls = [vertex for vertex in choice if vertex.is_call and vertex.is_searched]
        bare = {
            vertex: self._ways.without(_node(vertex).operation, _answer(choice[vertex]), axes)
            for vertex in calls
        }
        answers = {vertex: self._by_factors(vertex, bare[vertex], axes) for vertex in calls}
        self._spread_strides(answers, bare, axes)
        options = {vertex: [option] for vertex, option in choice.items()}
        for vertex in calls:
            pending = self._arriving(vertex, options, axes)
            found = self._with_sums(vertex, answers[vertex], pending)
            options[vertex] += self._in_both_phases(vertex, found, choice[vertex], axes)
        for vertex, own in options.items():
            if vertex.node is None:
                own += self._sources(vertex, options, axes)
            elif not vertex.is_call:
                maker, at = vertex.reading[0].maker
                own += [_output(vertex, option.outputs[at].value) for option in options[maker]]
        return {vertex: list(dict.fromkeys(own)) for vertex, own in options.items()}

    def _by_factors(self, vertex: Vertex, bare: Answer, axes: Sequence[str]) -> dict[Answer, None]:
        found, operation = {bare: None}, _node(vertex).operation
        for axis in axes:
            for answer in list(found):
                found.update(dict.fromkeys(self._ways.sharding(operation, answer, axis)))
        return found

    def _spread_strides(
        self,
        answers: dict[Vertex, dict[Answer, None]],
        bare: Mapping[Vertex, Answer],
        axes: Sequence[str],
    ) -> None:
        """A split or a reshape shards an axis in strides, and its neighbours must be able to."""
        waiting = [(vertex, answer) for vertex, own in answers.items() for answer in own]
        seen: set[tuple[Wire, Sharding]] = set()
        while waiting:
            vertex, answer = waiting.pop()
            for wire, layout in _strided(vertex, answer):
                if layout.axes.isdisjoint(axes) or (wire, layout) in seen:
                    continue
                seen.add((wire, layout))
                maker, at = wire.maker
                ends = [(maker, len(bare[maker].inputs) + at)] if maker in bare else []
                for other, at in (*ends, *[end for end in wire.readers if end.vertex in bare]):
                    found = self._ways.matching(_node(other).operation, bare[other], at, layout)
                    if found not in answers[other]:
                        answers[other][found] = None
                        waiting.append((other, found))

    def _arriving(
        self, vertex: Vertex, options: Mapping[Vertex, list[Option]], axes: Sequence[str]
    ) -> list[str]:
        """The mesh axes on which a sum could be pending when it reaches a node."""
        alone, found = _node(vertex).has_one_reader, set[str]()
        for (maker, made), readers, _ in vertex.reading:
            if any([reader is vertex and alone[at] for reader, at in readers]):
                for option in options[maker]:
                    found.update(dict(_made(option, made).pending))
        return [axis for axis in axes if axis in found]

    def _with_sums(
        self, vertex: Vertex, answers: Iterable[Answer], pending: Sequence[str]
    ) -> list[Answer]:
        found = list(answers)
        for axis in pending:
            for answer in [each for each in found if axis not in axes_of(each.inputs)]:
                found += self._ways.carrying(_node(vertex).operation, answer, axis)
        return list(dict.fromkeys(found))

    def _in_both_phases(
        self, vertex: Vertex, answers: Iterable[Answer], current: Option, axes: Sequence[str]
    ) -> Iterator[Option]:
        """On a mesh axis that a node leaves unused, its gradient may pass with a sum pending."""
        carried = {a for side in current.outputs if side.gradient for a, _ in side.gradient.pending}
        for answer in answers:
            idle = self._shardings.mesh.axes.keys() - axes_of(answer.inputs + answer.outputs)
            kept = sorted(idle.intersection(carried).difference(axes))
            for more in _subsets([axis for axis in axes if axis in idle and vertex.gradient]):
                yield self._call(vertex, answer, (*kept, *more))

    def _call(self, vertex: Vertex, forward: Answer, carried: Sequence[str] = ()) -> Option:
        node, gradient, annotated = _node(vertex), vertex.gradient, vertex.unit.annotated
        layouts = [*forward.inputs, *forward.outputs]
        gradients: list[Sharding | None] = [None] * len(layouts)
        saved, backward = [False] * len(layouts), None
        if gradient is not None:
            backward = self._gradient_of(gradient, node, forward, carried)
            incoming = dict(gradient.incoming)
            for at, (mirror, reads) in enumerate(zip(gradient.mirrors, gradient.operation.reads)):
                if at in incoming:
                    gradients[mirror] = backward.inputs[at] if reads else None
                else:
                    saved[mirror] |= reads
            for position, term in zip(_differentiated(gradient, node), backward.outputs):
                if position is not None:
                    gradients[position] = term
        entering = annotated.entering.get(vertex.position, {})
        inputs = [
            Side(entering[value][0] if value in entering else own if reads else None, term, keeps)
            for value, own, reads, term, keeps in zip(
                node.inputs, layouts, node.operation.reads, gradients, saved
            )
        ]
        count, fixed = len(inputs), annotated.values
        outputs = [
            Side(fixed[value][0] if value in fixed else layouts[at], gradients[at], saved[at])
            for at, value in enumerate(node.outputs, count)
        ]
        return Option(tuple(inputs), tuple(outputs), forward, backward)

    def _gradient_of(
        self, gradient: TrainingNode, node: TrainingNode, forward: Answer, carried: Sequence[str]
    ) -> Answer:
        """As the planner would run it: a layout cannot say how a gradient is computed."""
        as_run = [each.resolved for each in forward.inputs + forward.outputs]
        incoming = [as_run[gradient.mirrors[at]] for at, _ in gradient.incoming]
        for axis in carried:
            incoming = [summed(each, axis) for each in incoming]
        targets = [None if at is None else as_run[at] for at in _differentiated(gradient, node)]
        return self._backward.choice(gradient, forward, tuple(incoming), tuple(targets))

    def _sources(
        self, vertex: Vertex, options: Mapping[Vertex, list[Option]], axes: Sequence[str]
    ) -> Iterator[Option]:
        """As any reader needs it. How a parameter's replicas share it is the job's ZeRO stage."""
        annotated, value, current = vertex.unit.annotated, vertex.position, options[vertex][0]
        if value in annotated.values:
            return
        assert current.stated is not None
        layouts = [cleared(current.stated, axes)]
        for reader, at in [end for wire in vertex.making for end in wire.readers]:
            needs = [option.inputs[at].value for option in options[reader]]
            layouts += [need.resolved for need in needs if need is not None]
        for layout in dict.fromkeys(layouts):
            yield self._source(vertex, self._in_use(vertex, layout))

    def _source(self, vertex: Vertex, stated: Sharding) -> Option:
        layout = self._in_use(vertex, stated)
        return Option((), (Side(layout, layout if vertex.gradient else None),), stated=stated)

    def _in_use(self, vertex: Vertex, stated: Sharding) -> Sharding:
        block, value = vertex.unit.block, vertex.position
        return in_use(block, value, stated, self._batch_axes)


def _output(vertex: Vertex, made: Sharding | None) -> Option:
    assert made is not None
    stated = vertex.unit.annotated.outputs.get(_node(vertex).label)
    layout = stated[0] if stated else made.resolved
    return Option((Side(layout, layout if vertex.gradient else None),), ())


def _differentiated(gradient: TrainingNode, node: TrainingNode) -> list[int | None]:
    """For each output of a gradient node: which input of its forward node it belongs to."""
    found: list[int | None] = []
    for value in gradient.outgoing:
        left = (at for at, own in enumerate(node.inputs) if own == value and at not in found)
        found.append(next(left, None))
    return found


def _strided(vertex: Vertex, answer: Answer) -> Iterator[tuple[Wire, Sharding]]:
    for at, layout in enumerate(answer.inputs):
        if layout.has_strides:
            yield from ((w, layout.resolved) for w in vertex.reading if (vertex, at) in w.readers)
    for wire in vertex.making:
        if answer.outputs[wire.maker.at].has_strides:
            yield wire, answer.outputs[wire.maker.at].resolved


def _subsets(axes: Sequence[str]) -> list[tuple[str, ...]]:
    return [subset for count in range(len(axes) + 1) for subset in combinations(axes, count)]


def _made(option: Option, at: int) -> Sharding:
    layout = option.outputs[at].value
    assert layout is not None
    return layout


def _node(vertex: Vertex) -> TrainingNode:
    assert vertex.node is not None
    return vertex.node


def _answer(option: Option) -> Answer:
    assert option.forward is not None
    return option.forward
