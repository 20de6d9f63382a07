"""Chooses how one operation runs: a rule's answers to a few trial inputs, compared by cost."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from shardwise.graph.operation import Operation
from shardwise.mesh import Mesh
from shardwise.plan.propagate.answers import Answer, Answers, Given
from shardwise.plan.shardings import Sharding, Shardings
from shardwise.resharding import Link, Resharding, Step, reshard

__all__: list[str] = []

_TICKS_PER_SECOND = 10**15  # whole ticks, so that equal times tie exactly


class Operand(NamedTuple):
    copies: Given  # the layouts in which it is at hand; none if its data is not needed
    given: Sharding  # the one to start from
    is_parameter: bool = False


class Goal(NamedTuple):
    """The target layout of an output."""

    sharding: Sharding
    is_exact: bool  # if not, it may stay cut more finely
    discount: float = 1  # the share of a pending reduction's cost that is left if it is deferred


Goals = tuple[Goal | None, ...]


class Chooser:
    """What it has worked out holds for every layout on its mesh and links."""

    def __init__(
        self, mesh: Mesh, links: Mapping[str, Link] | None, imbalance: float = 1.0
    ) -> None:
        self.shardings, self._links = Shardings(mesh), links
        self.answers = Answers(self.shardings, links, imbalance)
        self._costs: dict[tuple[Sharding, Sharding], int] = {}
        self._routes: dict[tuple[Sharding, Sharding], Resharding] = {}

    def route(self, source: Sharding, target: Sharding) -> Resharding:
        if (source, target) not in self._routes:
            self._routes[source, target] = reshard(source.spec, target.spec, self._links)
        return self._routes[source, target]

    def cost(self, source: Sharding, target: Sharding) -> int:
        if source is target:
            return 0
        cost = self._costs.get((source, target))
        if cost is None:
            cost = self._costs[source, target] = _ticks(self.route(source, target).steps)
        return cost

    def forward(self, operation: Operation, operands: Sequence[Operand], goals: Goals) -> Answer:
        answer_to = self.answers.forward
        given = tuple([operand.given for operand in operands])
        resolved = tuple([each.resolved for each in given])
        trials = [given] if resolved == given else [given, resolved]
        plain = answer_to(operation, resolved)
        if plain.inputs == resolved == given and _meets(plain.outputs, goals):
            return plain
        if plain.inputs != resolved:
            trials += [trial for start in trials for trial in self._by_priority(operation, start)]
        if resolved != given and any(goal and goal.discount < 1 for goal in goals):
            trials += _joining_a_sum(given)
        for answer in [answer_to(operation, trial) for trial in dict.fromkeys(trials)]:
            if needed := self.towards(operation, answer, goals):
                pairs = list(zip(answer.inputs, needed))
                trials.append(tuple([old.refined(new) for old, new in pairs]))
                trials.append(tuple([new.resolved.refined(old) for old, new in pairs]))
        return self.cheapest(operation, trials, operands, goals)

    def towards(self, operation: Operation, answer: Answer, goals: Goals) -> Given | None:
        """Inputs that give the outputs their goals; None if they have them, or none are known."""
        if _meets(answer.outputs, goals):
            return None
        pairs = zip([each.resolved for each in answer.outputs], goals)
        wanted = tuple([goal.sharding.refined(own) if goal else own for own, goal in pairs])
        return self.answers.reverse(operation, answer, wanted)

    def cheapest(
        self,
        operation: Operation,
        trials: Sequence[Given],
        operands: Sequence[Operand],
        goals: Goals,
    ) -> Answer:
        answers = dict.fromkeys([self.answers.forward(operation, trial) for trial in trials])
        if len(answers) == 1:
            return answers.popitem()[0]
        return min(answers, key=lambda answer: self._rank(answer, operands, goals))

    def _rank(self, answer: Answer, operands: Sequence[Operand], goals: Goals) -> tuple[float, ...]:
        """Parameters stay put; then the least time; then plain cuts, late moves, small shards."""
        moves = [
            min([self.cost(copy, required) for copy in operand.copies], default=0)
            for operand, required in zip(operands, answer.inputs)
        ]
        now = sum(moves) + _ticks(answer.exchanges)
        later = sum([self._to_goal(own, goal) for own, goal in zip(answer.outputs, goals) if goal])
        return (
            sum([cost for cost, operand in zip(moves, operands) if operand.is_parameter]),
            now + later,
            sum([each.has_strides for each in answer.inputs + answer.outputs]),
            now,
            sum([each.bytes for each in answer.outputs]),
        )

    def _to_goal(self, output: Sharding, goal: Goal) -> float:
        cost = self.cost(output, goal.sharding if goal.is_exact else goal.sharding.refined(output))
        return cost * goal.discount if output.pending else cost

    def _by_priority(self, operation: Operation, given: Given) -> Iterator[Given]:
        """Give each operand priority in turn. The others keep what does not conflict with it."""
        for first, sharding in enumerate(given):
            if taken := sharding.used_axes:
                alone = [
                    each if at == first else each.replicated() for at, each in enumerate(given)
                ]
                needed = self.answers.forward(operation, tuple(alone)).inputs
                yield tuple([new.refined(old.without(taken)) for new, old in zip(needed, given)])


def _meets(outputs: Given, goals: Goals) -> bool:
    """Whether no goal asks for a cut that its output lacks."""
    for output, goal in zip(outputs, goals):
        if goal and goal.sharding.refined(output.resolved) is not output.resolved:
            return False
    return True


def _ticks(steps: Sequence[Step]) -> int:
    return sum([round(step.time * _TICKS_PER_SECOND) for step in steps])


def _joining_a_sum(given: Given) -> Iterator[Given]:
    """A whole operand can become a term of another's pending sum for nothing."""
    for pending in [each.pending for each in given if each.pending]:
        yield tuple(
            other.with_pending(pending) if other.used_axes.isdisjoint(dict(pending)) else other
            for other in given
        )
