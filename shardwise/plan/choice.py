"""Chooses how one call runs: a rule's answers to a few trial layouts, compared by cost."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from shardwise.engine import Result
from shardwise.plan.calls import Answer, Call, Specs
from shardwise.plan.specs import (
    has_strides,
    local_bytes,
    refined,
    resolved,
    used_axes,
    without,
)
from shardwise.resharding import Link, Step, make_step, reshard
from shardwise.spec import TensorSpec

__all__: list[str] = []

_TICKS_PER_SECOND = 10**15  # whole ticks, so that equal times tie exactly


class Operand(NamedTuple):
    copies: Specs  # the layouts in which it is at hand; none if its data is not needed
    given: TensorSpec  # the one to start from
    is_parameter: bool = False


class Goal(NamedTuple):
    """Where an output is headed."""

    spec: TensorSpec
    is_exact: bool  # if not, it may stay cut more finely
    discount: float = 1  # the share of a pending reduction's cost that is left if it is carried on


def exchange_steps(result: Result[Any, Any], links: Mapping[str, Link] | None) -> list[Step]:
    """The all-reduces inside an op's local call."""
    steps = []
    for kind, mesh_axes, after in result.exchanges:
        if axes := [axis for axis in mesh_axes if after.mesh.axes[axis] > 1]:
            before = after.replace(partial={**after.partial, **dict.fromkeys(axes, kind)})
            steps.append(make_step("all_reduce", axes, before, after, links))
    return steps


class Chooser:
    def __init__(self, links: Mapping[str, Link] | None) -> None:
        self.links = links
        self._costs: dict[tuple[TensorSpec, TensorSpec], int] = {}

    def cost(self, source: TensorSpec, target: TensorSpec) -> int:
        cost = self._costs.get((source, target))
        if cost is None:
            steps = () if source == target else reshard(source, target, self.links).steps
            cost = self._costs[source, target] = _ticks(steps)
        return cost

    def forward(
        self, call: Call, operands: Sequence[Operand], goals: Sequence[Goal | None]
    ) -> Answer:
        given = tuple([operand.given for operand in operands])
        trials = [given, tuple(map(resolved, given))]
        if call.answer(trials[1]).inputs != trials[1]:
            trials += [trial for start in trials for trial in _led_by_each(call, start)]
        if any(goal and goal.discount < 1 for goal in goals):
            trials += _joining_a_sum(given)
        for answer in [call.answer(trial) for trial in dict.fromkeys(trials)]:
            trials += _towards(call, answer, goals)
        return self.cheapest(call, trials, operands, goals)

    def cheapest(
        self,
        call: Call,
        trials: Sequence[Specs],
        operands: Sequence[Operand],
        goals: Sequence[Goal | None],
    ) -> Answer:
        answers = {answer.inputs: answer for answer in map(call.answer, trials)}
        if len(answers) == 1:
            return answers.popitem()[1]
        return min(answers.values(), key=lambda answer: self._rank(answer, operands, goals))

    def _rank(
        self, answer: Answer, operands: Sequence[Operand], goals: Sequence[Goal | None]
    ) -> tuple[float, ...]:
        """Parameters stay put; then the least time; then plain cuts, late moves, small shards."""
        moves = [
            min([self.cost(copy, required) for copy in operand.copies], default=0)
            for operand, required in zip(operands, answer.inputs)
        ]
        now = sum(moves) + (
            _ticks(exchange_steps(answer.result, self.links)) if answer.result else 0
        )
        later = sum(self._owed(spec, goal) for spec, goal in zip(answer.outputs, goals) if goal)
        return (
            sum(cost for cost, operand in zip(moves, operands) if operand.is_parameter),
            now + later,
            sum(map(has_strides, answer.inputs + answer.outputs)),
            now,
            sum(map(local_bytes, answer.outputs)),
        )

    def _owed(self, spec: TensorSpec, goal: Goal) -> float:
        cost = self.cost(spec, goal.spec if goal.is_exact else refined(goal.spec, spec))
        return cost * goal.discount if spec.partial else cost


def _ticks(steps: Sequence[Step]) -> int:
    return sum(round(step.time * _TICKS_PER_SECOND) for step in steps)


def _led_by_each(call: Call, given: Specs) -> Iterator[Specs]:
    """Let each operand in turn have its way. The others keep what does not conflict with it."""
    for leader, spec in enumerate(given):
        if taken := used_axes(spec):
            alone = tuple(spec if at == leader else s.replicated() for at, s in enumerate(given))
            led = call.answer(alone).inputs
            yield tuple(refined(new, without(old, taken)) for new, old in zip(led, given))


def _joining_a_sum(given: Specs) -> Iterator[Specs]:
    """A whole operand can become a term of another's pending sum for nothing."""
    for spec in given:
        if pending := spec.partial:
            yield tuple(
                other.replace(partial=pending) if used_axes(other).isdisjoint(pending) else other
                for other in given
            )


def _towards(call: Call, answer: Answer, goals: Sequence[Goal | None]) -> list[Specs]:
    """Inputs that give the outputs their goals."""
    wanted = headed_for(answer, goals)
    needed = wanted and call.reverse(answer.inputs, wanted)
    if not needed:
        return []
    return [
        tuple(map(refined, answer.inputs, needed)),
        tuple(refined(resolved(new), old) for new, old in zip(needed, answer.inputs)),
    ]


def headed_for(answer: Answer, goals: Sequence[Goal | None]) -> Specs | None:
    """The outputs as their goals would have them; None if that is how they are."""
    wanted = tuple(
        refined(goal.spec, spec) if goal else resolved(spec)
        for spec, goal in zip(answer.outputs, goals)
    )
    return None if wanted == tuple(map(resolved, answer.outputs)) else wanted
