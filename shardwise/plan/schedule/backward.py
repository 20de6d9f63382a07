"""Schedules a block's backward phase: gradient ops, the sums of their terms, and reductions."""

from typing import Any

from shardwise.graph.blocks import TrainingNode
from shardwise.graph.operation import Operation
from shardwise.graph.runs import States
from shardwise.graph.training import TrainingGraph
from shardwise.plan.propagate.answers import Answer, Given
from shardwise.plan.propagate.choice import Chooser, Goal, Operand
from shardwise.plan.schedule.forward import Forward
from shardwise.plan.schedule.fragment import Fragment, Scheduled
from shardwise.plan.shardings import Sharding

__all__: list[str] = []

_Targets = tuple[Sharding | None, ...]  # the target layout of each output that is needed


class BackwardPhase:
    """What it has worked out holds for every layout on its chooser's mesh.

    A port's state is the layouts of its copies, and those of its gradient's terms.
    """

    def __init__(self, training: TrainingGraph, chooser: Chooser) -> None:
        self.training, self.chooser = training, chooser
        self._choices: dict[object, Answer] = {}

    def first_states(self, forward: Forward) -> States:
        """What the forward phase leaves of each port. A parameter's gathered copies are freed."""
        block, states = forward.fragment.block, []
        for port, (layouts, unannotated) in zip(block.ports, forward.after):
            if block.values[port].role == "parameter":
                layouts = layouts[:1]
            elif unannotated and unannotated not in layouts:
                layouts += (unannotated,)
            states.append((layouts, ()))
        return tuple(states)

    def schedule(self, forward: Forward, given: States) -> tuple[Scheduled, States]:
        builder = _Builder(self, forward, given)
        for node in forward.fragment.block.backward:
            if node.role == "gradient":
                builder.differentiate(node, forward.solution.answers[node.forward])
            elif node.role == "seed":
                builder.seed(node, forward.fragment.results["output"][node.label])
            else:
                builder.finish(node)
        scheduled = Scheduled(forward.fragment, builder.fragment, forward.solution.targets.sources)
        return scheduled, builder.export()

    def choice(
        self, node: TrainingNode, forward: Answer, incoming: Given, targets: _Targets
    ) -> Answer:
        key = node.operation, node.is_parameter, forward, incoming, targets
        answer = self._choices.get(key)
        if answer is None:
            answer = self._choices[key] = self._choice(node, forward, incoming, targets)
        return answer

    def _choice(
        self, node: TrainingNode, forward: Answer, incoming: Given, targets: _Targets
    ) -> Answer:
        """Take the gradients as they come, or resolve them, or run as the forward node ran."""
        as_run = forward.inputs + forward.outputs
        given = [as_run[at].resolved for at in node.mirrors]
        mirrored = tuple(given)
        for (at, _), layout in zip(node.incoming, incoming):
            given[at] = layout
        if tuple(given) == mirrored:
            return self.chooser.answers.forward(node.operation, mirrored)
        operands = [
            Operand((own,) * reads, own, is_parameter)
            for own, reads, is_parameter in zip(given, node.operation.reads, node.is_parameter)
        ]
        trials = [tuple(given), tuple([each.resolved for each in given]), mirrored]
        goals = tuple([Goal(target, True) if target else None for target in targets])
        return self.chooser.cheapest(node.operation, trials, operands, goals)


class _Builder:
    def __init__(self, phase: BackwardPhase, forward: Forward, given: States) -> None:
        self._phase, self._chooser = phase, phase.chooser
        block = forward.fragment.block
        self.fragment = fragment = Fragment(block, phase.chooser, forward.fragment)
        self._values, self._tensors = block.values, fragment.tensors
        self._answers, self._dropped = forward.solution.answers, dict(block.dequantized)
        # By value: the terms of its gradient so far. Those with one layout are added at once.
        self._terms: dict[int, dict[Sharding, int]] = {}
        for value, tensor in forward.fragment.results["source"].items():
            if block.values[value].role == "parameter":
                fragment.copies[value] = {self._tensors[tensor][2]: tensor}
        for value, tensor in forward.unannotated:  # a gradient op may read either
            copies = fragment.copies[value] = dict(fragment.copies[value])
            copies.setdefault(self._tensors[tensor][2], tensor)
        for port, (value, (layouts, terms)) in enumerate(zip(block.ports, given)):
            fragment.import_copies(port, layouts)
            if terms:
                self._terms[value] = {
                    key: fragment.imported(port, (True, key), value, own) for key, own in terms
                }

    def export(self) -> States:
        fragment, states = self.fragment, []
        fragment.export_copies()
        for port, value in enumerate(fragment.block.ports):
            terms = self._terms.get(value, {}).items()
            fragment.exports += [(term, port, (True, key)) for key, term in terms]
            layouts = tuple([(key, self._tensors[term][2]) for key, term in terms])
            states.append((tuple(fragment.copies[value]), layouts))
        return tuple(states)

    def seed(self, node: TrainingNode, output: int) -> None:
        value = self._values[node.outputs[0]].of
        seed = self.fragment.add(value, "gradient", self._tensors[output][2])
        self.fragment.results["seed"][node.label] = seed
        self._add_term(value, seed)

    def differentiate(self, node: TrainingNode, forward: Answer) -> None:
        fragment, tensors, all_terms = self.fragment, self._tensors, self._terms
        gradients = {}
        incoming: Given = ()
        for at, value in node.incoming:
            if value in all_terms:
                tensor = self._total(value)
            else:
                as_run = forward.inputs + forward.outputs
                tensor = self._zeros(value, as_run[node.mirrors[at]].resolved)
            gradients[at] = tensor
            incoming += (tensors[tensor][2],)
        targets: _Targets = ()
        for value in node.outgoing:
            targets += (None if value is None else next(iter(fragment.copies[value])).resolved,)
        answer = self._phase.choice(node, forward, incoming, targets)
        if self._dropped:
            self._dequantize_again(node)
        inputs = fragment.operands(node, answer, gradients)
        terms: list[Any] = []
        for value, sharding in zip(node.outgoing, answer.outputs):
            if value is None:
                terms.append(None)
            else:
                terms.append(len(tensors))
                tensors.append((value, "gradient", sharding))
        fragment.compute(node.operation, answer, inputs, terms, node.origin)
        for value, term in zip(node.outgoing, terms):
            if value in all_terms:
                self._add_term(value, term)
            elif value is not None:
                all_terms[value] = {tensors[term][2]: term}

    def _dequantize_again(self, reader: TrainingNode) -> None:
        fragment = self.fragment
        for value, is_read in zip(reader.inputs, reader.operation.reads):
            if is_read and value in self._dropped:
                position = self._dropped.pop(value)
                node, answer = fragment.block.forward[position], self._answers[position]
                inputs = fragment.operands(node, answer, {})
                made = fragment.add(value, "copy", answer.outputs[0])
                fragment.copies[value] = {answer.outputs[0]: made}
                fragment.compute(node.operation, answer, inputs, [made], node.origin)

    def finish(self, node: TrainingNode) -> None:
        """Give a trainable value its whole gradient, and a parameter its optimizer state."""
        fragment, value = self.fragment, self._values[node.inputs[0]].of
        total, target = self._total(value), self._target(value)
        if self._tensors[total][2] is not target:
            reason = "the gradient is laid out as ", None, " is"
            total = fragment.move(total, "gradient", target, reason, is_final=True)
        fragment.results["gradient"][value] = total
        if node.role == "optimizer":
            fragment.state_bytes["gradient"] += target.bytes
            for state in node.outputs[1:]:
                held = self._chooser.shardings.get(self._values[state].type, target.cuts)
                fragment.state_bytes["optimizer_state"] += held.bytes

    def _target(self, value: int) -> Sharding:
        """The target layout of a gradient is that of its value."""
        return self.fragment.layout_of(value).resolved

    def _add_term(self, value: int, term: int) -> None:
        terms, layout = self._terms.setdefault(value, {}), self._tensors[term][2]
        terms[layout] = self._sum(value, terms[layout], term) if layout in terms else term

    def _sum(self, value: int, first: int, second: int) -> int:
        add, layout = self._phase.training.sum_of(self._values[value].type), self._tensors[first][2]
        answer = self._chooser.answers.forward(add, (layout, layout))
        pairs = enumerate(zip((first, second), answer.inputs))
        inputs = [self.fragment.gradient_for(add, at, *pair) for at, pair in pairs]
        return self._made_by(add, answer, inputs, value)

    def _total(self, value: int) -> int:
        """Add up a gradient's terms, in the layout that makes its target layout cheapest."""
        terms = self._terms.pop(value)
        if len(terms) == 1:
            return terms.popitem()[1]
        target, cost = self._target(value), self._chooser.cost
        meeting = min(
            [target, *terms], key=lambda at: cost(at, target) + sum(cost(t, at) for t in terms)
        )
        reason = "the terms of the gradient of ", None, " are added"
        total, *others = [
            (
                term
                if self._tensors[term][2] is meeting
                else self.fragment.move(term, "gradient", meeting, reason)
            )
            for term in terms.values()
        ]
        for other in others:
            total = self._sum(value, total, other)
        return total

    def _zeros(self, value: int, layout: Sharding) -> int:
        """The gradient of an output that leads to no seed."""
        zeros = self._phase.training.zeros_like(self._values[value].type)
        answer = self._chooser.answers.forward(zeros, (layout,))
        return self._made_by(zeros, answer, [*self.fragment.copies[value].values()][:1], value)

    def _made_by(self, operation: Operation, answer: Answer, inputs: list[int], value: int) -> int:
        made = self.fragment.add(value, "gradient", answer.outputs[0])
        self.fragment.compute(operation, answer, inputs, [made], owner=value)
        return made
