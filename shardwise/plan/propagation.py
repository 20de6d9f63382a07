"""Spreads the annotations over the graph, forwards and in reverse, until nothing changes.

A forward sweep chooses how each call runs. A reverse sweep finds each value's *demand*: the cuts
that all its readers want. Inputs and parameters with no annotation take on their demands, and calls
aim their outputs at theirs. Demands only ever gain cuts, so the sweeps come to an end.
"""

from functools import cache

from shardwise.plan.annotations import Annotations
from shardwise.plan.batches import Batch, batch_axes, gathered_batch, needed_whole, restored
from shardwise.plan.calls import Answer, Call, Specs
from shardwise.plan.carrying import discounts
from shardwise.plan.choice import Chooser, Goal, Operand, headed_for
from shardwise.plan.program import Program, Task
from shardwise.plan.specs import (
    common,
    fully_sharded,
    refined,
    resolved,
    sharding_axes,
    without,
)
from shardwise.spec import TensorSpec

__all__: list[str] = []

_Flags = tuple[bool, ...]
_Goals = tuple[Goal | None, ...]


class Propagation:
    def __init__(self, program: Program, annotations: Annotations, chooser: Chooser) -> None:
        self.answers: list[Answer] = []  # per task
        self._program, self._annotations, self._chooser = program, annotations, chooser
        values, fixed = program.graph.values, annotations.values
        self._parameters = {name for name, value in values.items() if value.role == "parameter"}
        # How each input and each piece of state is laid out when it is used.
        self._sources = {
            name: fixed.get(name, program.whole[name])
            for name, value in values.items()
            if value.role != "activation"
        }
        inputs = [spec for name, spec in self._sources.items() if values[name].role == "input"]
        self._batch_axes = batch_axes(inputs)
        # A parameter that is sharded as the batch is, is only stored so, and is gathered for use.
        for name in self._parameters & fixed.keys():
            if not self._batch_axes.isdisjoint(sharding_axes(fixed[name])):
                self._sources[name] = without(fixed[name], self._batch_axes)
        self._goals = {
            name: Goal(fixed.get(name, whole), name in fixed)
            for name, whole in program.whole.items()
            if program.readers[name] or name in fixed
        }
        self._pinned = [tuple([n in self._parameters for n in t.inputs]) for t in program.tasks]
        self._needed_whole = needed_whole(program)
        self._choose, self._wants = cache(self._choice), cache(_wants)
        self._sweep_forward()
        while self._sweep_in_reverse() | self._look_ahead():
            self._sweep_forward()

    def stored(self, name: str) -> TensorSpec:
        """How an input or a piece of state is laid out between steps."""
        spec = self._annotations.values.get(name, self._sources[name])
        return fully_sharded(spec, self._annotations.storage_axes.get(name, ()))

    def storage_axes(self, name: str) -> set[str]:
        """The mesh axes that shard a value between steps, but not while it is used."""
        if name not in self._sources:
            return set()
        return {*sharding_axes(self.stored(name))} - {*sharding_axes(self._sources[name])}

    def _sweep_forward(self) -> None:
        fixed, entering, goal_of = self._annotations.values, self._annotations.entering, self._goals
        copies: dict[str, Specs] = {name: (spec,) for name, spec in self._sources.items()}
        gathered: dict[str, Batch] = {}  # the values that are whole only since the batch was
        self.answers = []
        for task, pinned in zip(self._program.tasks, self._pinned):
            held = [copies[name] for name in task.inputs]
            for name, spec in entering.get(task.node.name, {}).items():
                copies[name] += (spec,) * (spec not in copies[name])
                held = [(spec,) if n == name else own for n, own in zip(task.inputs, held)]
            goals = tuple(map(goal_of.get, task.outputs))
            answer, batch = self._choose(
                task.call, tuple(held), task.reads, task.may_carry, pinned, goals
            )
            self.answers.append(answer)
            for name, spec, reads in zip(task.inputs, answer.inputs, task.reads):
                if reads and spec not in copies[name]:
                    copies[name] += (spec,)
            for name, spec in zip(task.outputs, answer.outputs):
                copies[name] = (fixed.get(name, spec),)
            if batch := batch or next(filter(None, map(gathered.get, task.inputs)), None):
                for name in task.outputs:
                    if name not in fixed:
                        sliced = restored(copies[name][0], batch)
                        if sliced == copies[name][0] or name in self._needed_whole:
                            gathered[name] = batch
                        else:
                            copies[name] = (sliced, *copies[name])

    def _choice(
        self,
        call: Call,
        held: tuple[Specs, ...],
        reads: _Flags,
        may_carry: _Flags,
        pinned: _Flags,
        goals: _Goals,
    ) -> tuple[Answer, Batch | None]:
        """How the call runs, and the batch that it gathers, if it does."""
        operands = []
        for copies, is_read, carries, is_parameter in zip(held, reads, may_carry, pinned):
            given = next((copy for copy in copies if not copy.partial), copies[0])
            given = given if carries and is_read else resolved(given)
            operands.append(Operand(copies if is_read else (), given, is_parameter))
        answer = self._chooser.forward(call, operands, goals)
        return answer, gathered_batch(self._batch_axes, operands, answer.inputs)

    def _sweep_in_reverse(self) -> bool:
        """Renew the demands, and say whether any grew."""
        program, annotations = self._program, self._annotations
        demands: dict[str, TensorSpec] = {}
        for label, spec in annotations.outputs.items():
            demands[program.graph.outputs[label]] = spec
        grew = False
        for task, answer, pinned in reversed(list(zip(program.tasks, self.answers, self._pinned))):
            for name in task.outputs:
                grew |= name in demands and self._demand(name, demands[name])
            goals = tuple(map(self._goals.get, task.outputs))
            wants = self._wants(task.call, answer.inputs, pinned, goals)
            self._add_wants(task, wants, demands)
        for name, spec in self._sources.items():
            if name in demands and name not in annotations.values:
                self._sources[name] = refined(spec, demands[name])
                grew |= self._sources[name] != spec
        return grew

    def _add_wants(self, task: Task, wants: Specs, demands: dict[str, TensorSpec]) -> None:
        entering = self._annotations.entering.get(task.node.name)
        for name, want, reads in zip(task.inputs, wants, task.reads):
            if reads:
                want = entering.get(name, want) if entering else want
                demands[name] = common(demands[name], want) if name in demands else want

    def _demand(self, name: str, spec: TensorSpec) -> bool:
        goal = self._goals[name]
        if goal.is_exact or goal.spec is spec:
            return False
        self._goals[name] = Goal(refined(goal.spec, spec), False, goal.discount)
        return self._goals[name].spec.cuts != goal.spec.cuts

    def _look_ahead(self) -> bool:
        """Renew the discounts, and say whether any grew."""
        grew = False
        for name, share in discounts(self._program, self.answers, self._annotations.values).items():
            if share < self._goals[name].discount:
                self._goals[name], grew = self._goals[name]._replace(discount=share), True
        return grew


def _wants(call: Call, inputs: Specs, pinned: _Flags, goals: _Goals) -> Specs:
    """How a call would like its inputs: as they give the outputs their goals, else as they are."""
    answer = call.answer(inputs)
    current = tuple(map(resolved, inputs))
    wanted = headed_for(answer, goals)
    needed = wanted and call.reverse(inputs, wanted)
    if not needed:
        return current
    # A goal cannot have the mesh axes that shard a parameter, or that the call reduces over.
    reduced = {axis for spec in call.answer(current).outputs for axis in spec.partial}
    taken = reduced.union(*[sharding_axes(spec) for spec, pin in zip(inputs, pinned) if pin])
    return tuple(refined(without(resolved(new), taken), old) for new, old in zip(needed, current))
