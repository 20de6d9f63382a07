"""Lays down the backward phase: gradient ops, the sums of their terms, and the last reductions."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from shardwise.plan.calls import Answer, Call, Specs
from shardwise.plan.choice import Goal, Operand
from shardwise.plan.program import Program, Task
from shardwise.plan.schedule import Schedule
from shardwise.plan.specs import resolved
from shardwise.spec import TensorSpec

__all__: list[str] = []


class Backward:
    def __init__(self, program: Program, schedule: Schedule) -> None:
        self.seeds: dict[str, str] = {}
        self.gradients: dict[str, str] = {}
        self._program, self._schedule = program, schedule
        self._values = program.graph.values
        # The terms of each value's gradient so far. Those with one layout are added at once.
        self._terms: dict[str, dict[TensorSpec, str]] = {}
        self._choose, self._helper = cache(self._choice), cache(self._helper_call)

    def run(self, answers: Sequence[Answer], outputs: dict[str, str]) -> None:
        """`answers` are how the tasks ran forwards, and `outputs` what the caller was given."""
        program, schedule = self._program, self._schedule
        schedule.phase = "backward"
        for name, value in self._values.items():
            if value.role == "parameter":  # what was gathered for use is not kept
                schedule.hold(name, schedule.specs[name])
        for label in program.seeded:
            name = program.graph.outputs[label]
            self.seeds[label] = seed = schedule.fresh(f"{name}#grad")
            schedule.hold(seed, schedule.specs[outputs[label]])
            self._add_term(name, seed)
        last_to_add = {
            name: task
            for task in reversed(program.tasks)
            if task.derivative
            for name in task.inputs
            if self._values[name].trainable
        }
        for task, answer in zip(reversed(program.tasks), reversed(answers)):
            if task.derivative is not None:
                self._differentiate(task, answer)
                for name in task.inputs:
                    if last_to_add.get(name) is task and name in self._terms:
                        self._finish(name)
        for name in list(self._terms):  # trainable values that are outputs themselves
            self._finish(name)

    def _differentiate(self, task: Task, forward: Answer) -> None:
        assert task.derivative is not None
        call, roles, positions, unread = task.derivative
        schedule, node = self._schedule, task.node
        names, operands, mirrored = [], [], []
        for (kind, at), argument in zip(roles, call.arguments):
            name = (task.inputs if kind == "input" else task.outputs)[at]
            given = as_forward = resolved(
                (forward.inputs if kind == "input" else forward.outputs)[at]
            )
            is_parameter = kind == "input" and self._values[name].role == "parameter"
            if kind == "output_grad":
                name = self._total(name) if name in self._terms else self._zeros(name, given)
                given = schedule.specs[name]
            names.append(name)
            operands.append(Operand(() if argument in unread else (given,), given, is_parameter))
            mirrored.append(as_forward)
        targets = [None if at is None else task.inputs[at] for at in positions]
        homes = tuple([name and self._home(name) for name in targets])
        answer = self._choose(call, tuple(operands), tuple(mirrored), homes)
        terms = [name and schedule.fresh(f"{name}#grad") for name in targets]
        schedule.compute(call, answer, names, terms, node.module, node.name, unread)
        for target, term in zip(targets, terms):
            if target and term:
                self._add_term(target, term)

    def _choice(
        self, call: Call, operands: tuple[Operand, ...], mirrored: Specs, homes: tuple[Any, ...]
    ) -> Answer:
        """Take the gradient as it comes, or resolve it, or run the call as it ran forwards."""
        given = tuple(operand.given for operand in operands)
        trials = [given, tuple(map(resolved, given)), mirrored]
        goals = [home and Goal(home, True) for home in homes]
        return self._schedule.chooser.cheapest(call, trials, operands, goals)

    def _home(self, name: str) -> TensorSpec:
        """A gradient is headed for the layout of its value."""
        return resolved(self._schedule.specs[name])

    def _add_term(self, name: str, term: str) -> None:
        terms, spec = self._terms.setdefault(name, {}), self._schedule.specs[term]
        terms[spec] = self._sum(name, terms[spec], term) if spec in terms else term

    def _sum(self, name: str, first: str, second: str) -> str:
        schedule = self._schedule
        call, spec = self._helper("add", self._program.whole[name]), schedule.specs[first]
        total = schedule.fresh(f"{name}#grad")
        module = self._values[name].module
        schedule.compute(call, call.answer((spec, spec)), [first, second], [total], module)
        return total

    def _total(self, name: str) -> str:
        """Add up the terms of a gradient, in the layout that costs least on the way home."""
        terms, schedule = self._terms.pop(name), self._schedule
        if len(terms) == 1:
            return terms.popitem()[1]
        home, cost = self._home(name), schedule.chooser.cost
        meeting = min(
            [home, *terms], key=lambda at: cost(at, home) + sum(cost(t, at) for t in terms)
        )
        module, reason = self._values[name].module, f"the terms of the gradient of {name} are added"
        total, *others = [schedule.fetch(term, meeting, module, reason) for term in terms.values()]
        for other in others:
            total = self._sum(name, total, other)
        return total

    def _finish(self, name: str) -> None:
        schedule, module = self._schedule, self._values[name].module
        total = self._total(name)
        if total in schedule.debtors and module:
            schedule.debtors[total] = module
        reason = f"the gradient is laid out as {name} is"
        self.gradients[name] = schedule.fetch(total, self._home(name), module, reason)

    def _zeros(self, name: str, spec: TensorSpec) -> str:
        """The gradient of an output that leads to no seed."""
        call = self._helper("full_like", self._program.whole[name])
        zeros, module = self._schedule.fresh(f"{name}#grad"), self._values[name].module
        self._schedule.compute(call, call.answer((spec,)), [name], [zeros], module, "", call.unread)
        return zeros

    def _helper_call(self, name: str, whole: TensorSpec) -> Call:
        op = self._program.graph.op(name)
        values = op.bind(whole, whole if name == "add" else 0)
        named = {argument.name: value for argument, value in zip(op.schema.args, values)}
        tensors = {key: value for key, value in named.items() if value is whole}
        attributes = {key: value for key, value in named.items() if key not in tensors}
        return Call(name, op, attributes, tensors, {"out": whole}, whole.mesh)
