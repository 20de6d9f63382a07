"""A checked call of an op, and the details that are worked out from it on request."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardwise.engine.bind.arguments import common_mesh, named_specs, specs_in
from shardwise.engine.bind.declaration import Declaration
from shardwise.engine.bind.instance import Instance
from shardwise.engine.bind.replicated import replicated_outputs
from shardwise.engine.record.rule import BoundRule
from shardwise.engine.solve.local import (
    Exchange,
    LocalCall,
    Routing,
    exchanges,
    local_call,
    routing,
)
from shardwise.engine.solve.policy import Policy
from shardwise.engine.solve.problem import Problem, Sharding, posed
from shardwise.engine.solve.reverse import reverse
from shardwise.engine.solve.solver import solve, spec_over
from shardwise.mesh import Device, Mesh
from shardwise.spec import TensorSpec

__all__: list[str] = []


class CheckedCall(NamedTuple):
    op: Declaration
    args: tuple[Any, ...]
    targets: tuple[Any, ...] | None  # the outputs' target layouts, in a reverse call
    mesh: Mesh
    policy: Policy

    def problem(self, instance: Instance) -> Problem:
        op, args, targets, mesh, _ = self
        given = specs_in(args, op._tensor_positions)
        problem = posed(op._direction, instance.constraints, instance.preferences, mesh, given)
        if targets is not None:
            reverse(problem, instance.output_form, op._output_names, targets)
        return problem

    def bound_rule(self) -> BoundRule:
        from shardwise.engine.bind.complete import bound_rule

        return bound_rule(self.op, self.args)

    def local(self, device: Device) -> LocalCall:
        op = self.op
        attributes = {a.name: v for a, v in zip(op.schema.args, self.args) if not a.is_tensor}
        plain = LocalCall(op.name, attributes)
        if op.kernel is None:
            return plain
        instance = op._instance(self.args)
        return local_call(plain, op._argument_of, instance, *self._solved(), device)

    def exchanges(self) -> tuple[Exchange, ...]:
        rule = self.bound_rule().local
        return exchanges(rule, *self._solved()) if rule.all_reduces else ()

    def routing(self) -> Routing | None:
        rule = self.bound_rule().local
        return routing(rule, *self._solved()) if rule.all_to_alls else None

    def noise(self) -> TensorSpec | None:
        axes = self.bound_rule().local.noise
        return None if axes is None else spec_over(axes, *self._solved(), "float32")

    def unread(self) -> frozenset[str]:
        rule = self.bound_rule()
        names = [rule.constraints.inputs[at].name.partition("[")[0] for at in rule.unread]
        return frozenset([*self.op.schema.no_need_buffer, *names])

    def explain(self) -> str:
        from shardwise.engine.solve.explain import Explanation, change_line

        op, schema = self.op, self.op.schema
        if op.kernel is not None:
            instance = op._instance(self.args)
            blocked = instance.description.gradient_whole if op.forward else ()
            numbers = [at for f, at in instance.numbers.items() if f in blocked and not f.is_whole]
            explanation = Explanation(self.problem(instance), self.policy, numbers)
            return "\n".join(explanation.lines(op.name, self.bound_rule().local))
        lines = [f"{op.name}: no rule, so every tensor is replicated", "inputs"]
        for argument, value in zip(schema.args, self.args):
            lines += [
                change_line(n, s, s.replicated()) for n, s in named_specs(argument.name, value)
            ]
        lines.append("outputs")
        for output, value in zip(schema.outputs, replicated_outputs(schema, self.args, self.mesh)):
            lines += [f"  {label}: {spec}" for label, spec in named_specs(output.name, value)]
        return "\n".join(lines)

    def _solved(self) -> tuple[Problem, Sharding]:
        problem = self.problem(self.op._instance(self.args))
        return problem, solve(problem, self.policy)[0]


Call = CheckedCall  # as the pickles of release 0.1 name it


def checked_call(
    op: Declaration,
    args: Sequence[object],
    outputs: Sequence[object] | None,
    mesh: Mesh | None,
    policy: Policy,
) -> CheckedCall:
    try:
        checked, names = op._signature.check(args), op._signature.names
        if outputs is None:
            return CheckedCall(op, checked, None, common_mesh(names, checked, mesh), policy)
        targets, output_names = op._output_signature.check(outputs), op._output_names
        if not any(named_specs(*pair) for pair in zip(output_names, targets)):
            raise TypeError(f"give an output to reverse from: {', '.join(output_names)}")
        mesh = common_mesh(names + output_names, checked + targets, None)
        return CheckedCall(op, checked, targets, mesh, policy)
    except TypeError as error:
        raise TypeError(f"{op.name}: {error}") from None
