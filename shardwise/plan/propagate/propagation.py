"""Spreads the annotations over the graph, forwards and in reverse, until nothing changes.

A forward sweep chooses how each operation runs. A reverse sweep finds each value's *demand*: the
cuts that all its readers want. Inputs and parameters with no annotation take on their demands, and
operations take theirs as goals. Demands only ever gain cuts, so the sweeps come to an end.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from shardwise.graph.blocks import Instance
from shardwise.graph.operation import Operation
from shardwise.graph.runs import Run, States, sweep
from shardwise.memo import Memo
from shardwise.plan.layout.annotations import Annotated
from shardwise.plan.propagate.answers import Answer, Given
from shardwise.plan.propagate.batches import Batch, batch_axes, gathered_batch, in_use, restored
from shardwise.plan.propagate.choice import Chooser, Goal, Goals, Operand
from shardwise.plan.propagate.pending import passing_terms
from shardwise.plan.shardings import Sharding

__all__: list[str] = []

_LAYOUTS_REMEMBERED = 64
_Flags = tuple[bool, ...]


class Targets(NamedTuple):
    """What the sweeps so far have asked of a block."""

    annotated: Annotated
    sources: Given  # how each of the block's sources is laid out when it is used
    goals: tuple[Goals, ...]  # for each forward node


class Solution(NamedTuple):
    targets: Targets
    answers: tuple[Answer, ...]  # for each forward node
    # For each forward node: the inputs whose pending sums can pass through it, with their bytes.
    terms: tuple[tuple[tuple[int, int], ...], ...]


class Propagation:
    """What it has worked out holds for every layout on its chooser's mesh."""

    def __init__(self, instances: Sequence[Instance], chooser: Chooser) -> None:
        self._instances, self._chooser = instances, chooser
        self._choices: dict[object, tuple[Answer, Batch | None]] = {}
        self._wants: dict[object, Given] = {}
        self._solved: Memo[list[Run[Solution]]] = Memo(_LAYOUTS_REMEMBERED)

    def solve(self, annotated: Sequence[Run[Annotated]]) -> list[Run[Solution]]:
        """A solution may come from another layout, and so name that one's entries."""
        key = tuple([(run.instances, run.data.constraints()) for run in annotated])
        return self._solved.get(key) or self._solved.keep(key, self._fixed_point(annotated))

    def _fixed_point(self, annotated: Sequence[Run[Annotated]]) -> list[Run[Solution]]:
        blocks = dict.fromkeys(run.data for run in annotated)
        axes = batch_axes(blocks)
        first = {block: self._first_targets(block, axes) for block in blocks}
        targets = [Run(*run[:2], first[run.data]) for run in annotated]
        while True:
            solved = sweep(self._instances, targets, partial(self._forward, batch_axes=axes))
            renewed = sweep(self._instances, solved, self._reverse, reverse=True)
            if renewed == targets:
                return solved
            targets = renewed

    def _first_targets(self, annotated: Annotated, batch: frozenset[str]) -> Targets:
        values, fixed, whole = (
            annotated.block.values,
            annotated.values,
            self._chooser.shardings.whole,
        )

        def first(value: int) -> Sharding:
            if value not in fixed:
                return whole(values[value].type)
            return in_use(annotated.block, value, fixed[value][0], batch)

        loose = {own: Goal(whole(own), False) for own in {value.type for value in values}}
        by_value = [loose[value.type] if value.is_read else None for value in values]
        for value, (sharding, _) in fixed.items():
            by_value[value] = Goal(sharding, True)
        goals = [tuple(map(by_value.__getitem__, node.outputs)) for node in annotated.block.forward]
        return Targets(annotated, tuple(map(first, annotated.block.sources)), tuple(goals))

    def _forward(
        self, targets: Targets, given: States, batch_axes: frozenset[str]
    ) -> tuple[Solution, States]:
        """A port's state is its copies, and its entries in `gathered` and `sums`."""
        annotated = targets.annotated
        block, fixed, entering = annotated.block, annotated.values, annotated.entering
        copies: list[Given] = [()] * len(block.values)
        gathered: dict[int, Batch] = {}  # the values that are whole only since the batch was
        sums: dict[int, int] = {}  # the bytes of those that a sum could stay pending on
        for value, sharding in zip(block.sources, targets.sources):
            copies[value] = (sharding,)
        for port, state in zip(block.ports, given):
            if state is not None:
                copies[port] = state[0]
                gathered.update({port: state[1]} if state[1] else {})
                sums.update({} if state[2] is None else {port: state[2]})
        answers, all_terms, choices, copies_of = [], [], self._choices, copies.__getitem__
        for position, (node, goals) in enumerate(zip(block.forward, targets.goals)):
            inputs, outputs, operation = node.inputs, node.outputs, node.operation
            held = tuple(map(copies_of, inputs))
            if position in entering:
                for value, (sharding, _) in entering[position].items():
                    copies[value] += (sharding,) * (sharding not in copies[value])
                    held = tuple([(sharding,) if v == value else h for v, h in zip(inputs, held)])
            key = operation, held, node.has_one_reader, node.is_parameter, goals, batch_axes
            choice = choices.get(key)
            if choice is None:
                choice = choices[key] = self._choice(*key)
            answer, batch = choice
            answers.append(answer)
            for value, sharding, reads in zip(inputs, answer.inputs, operation.reads):
                if reads and sharding not in copies[value]:
                    copies[value] += (sharding,)
            for value, sharding in zip(outputs, answer.outputs):
                copies[value] = (fixed[value][0] if value in fixed else sharding,)
            if gathered and not batch:
                batch = next(filter(None, map(gathered.get, inputs)), None)
            if batch:
                for value in [value for value in outputs if value not in fixed]:
                    sliced = restored(copies[value][0], batch)
                    if sliced is copies[value][0] or block.values[value].feeds_unruled:
                        gathered[value] = batch
                    else:
                        copies[value] = (sliced, *copies[value])
            terms: tuple[tuple[int, int], ...] = ()
            if sums and not sums.keys().isdisjoint(inputs):
                terms = tuple([(term, sums[term]) for term in passing_terms(block, node, sums)])
            all_terms.append(terms)
            if (terms or answer.outputs[0].pending) and outputs[0] not in fixed:
                sums[outputs[0]] = answer.outputs[0].bytes
        after = tuple([(copies[port], gathered.get(port), sums.get(port)) for port in block.ports])
        return Solution(targets, tuple(answers), tuple(all_terms)), after

    def _choice(
        self,
        operation: Operation,
        held: tuple[Given, ...],
        has_one_reader: _Flags,
        is_parameter: _Flags,
        goals: Goals,
        batch_axes: frozenset[str],
    ) -> tuple[Answer, Batch | None]:
        """How the operation runs, and the batch that it gathers, if it does."""
        operands = []
        for copies, reads, alone, pinned in zip(
            held, operation.reads, has_one_reader, is_parameter
        ):
            given = copies[0]
            if given.pending:
                given = next((copy for copy in copies if not copy.pending), given)
                # A reduction stays pending only into a sole reader. Else one serves all of them.
                given = given if alone and reads else given.resolved
            operands.append(Operand(copies if reads else (), given, pinned))
        answer = self._chooser.forward(operation, operands, goals)
        return answer, gathered_batch(batch_axes, operands, answer.inputs)

    def _reverse(self, solution: Solution, given: States) -> tuple[Targets, States]:
        """A port's state is its demand, and its entry in `deferred`."""
        annotated, sources, all_goals = solution.targets
        block, entering = annotated.block, annotated.entering
        demands: dict[int, Sharding] = {}
        # For each value whose sum is best finished later: its share of the bytes reduced there.
        deferred: dict[int, float] = {}
        for port, state in zip(block.ports, given):
            if state is not None:
                demands.update({port: state[0]} if state[0] else {})
                deferred.update({} if state[1] is None else {port: state[1]})
        outputs = {node.label: node.inputs[0] for node in block.results if node.role == "output"}
        demands.update({outputs[label]: own for label, (own, _) in annotated.outputs.items()})
        renewed, known_wants = list(all_goals), self._wants
        for position in reversed(range(len(block.forward))):
            node, answer = block.forward[position], solution.answers[position]
            goals = all_goals[position]
            for at, value in enumerate(node.outputs):
                demand, goal = demands.get(value), goals[at]
                if demand and goal and demand is not goal.sharding and not goal.is_exact:
                    finer = goal.sharding.refined(demand)
                    if finer is not goal.sharding:
                        goals = (*goals[:at], Goal(finer, False, goal.discount), *goals[at + 1 :])
            key = node.operation, answer, node.is_parameter, goals
            wants = known_wants.get(key)
            if wants is None:
                wants = known_wants[key] = self._wanted(*key)
            if position in entering:
                own = entering[position]
                wants = tuple([own[v][0] if v in own else w for v, w in zip(node.inputs, wants)])
            for value, want, reads in zip(node.inputs, wants, node.operation.reads):
                if reads:
                    demands[value] = demands[value].common(want) if value in demands else want
            size, terms = answer.outputs[0].bytes, solution.terms[position]
            share = deferred.get(node.outputs[0], size)
            if share < size and (goal := goals[0]) and share / size < goal.discount:
                goals = (goal._replace(discount=share / size), *goals[1:])
            for term, term_size in terms:
                if share / len(terms) < term_size:
                    deferred[term] = share / len(terms)
            renewed[position] = goals
        sources = tuple(
            (
                own.refined(demands[value])
                if value in demands and value not in annotated.values
                else own
            )
            for value, own in zip(block.sources, sources)
        )
        after = tuple([(demands.get(port), deferred.get(port)) for port in block.ports])
        return Targets(annotated, sources, tuple(renewed)), after

    def _wanted(
        self, operation: Operation, answer: Answer, is_parameter: _Flags, goals: Goals
    ) -> Given:
        """The inputs as they give the outputs their goals, or else as they are."""
        current = tuple([each.resolved for each in answer.inputs])
        needed = self._chooser.towards(operation, answer, goals)
        if not needed:
            return current
        # A goal cannot have the mesh axes that shard a parameter, or that the operation reduces.
        outputs = self._chooser.answers.forward(operation, current).outputs
        taken = {axis for output in outputs for axis, _ in output.pending}
        taken.update(*[own.axes for own, pinned in zip(current, is_parameter) if pinned])
        return tuple(
            [new.resolved.without(taken).refined(old) for new, old in zip(needed, current)]
        )
