"""A checked call of an op, and everything that can be worked out from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from shardwise.engine import directions, local
from shardwise.engine.arguments import named_specs
from shardwise.engine.binding import GradientBinding
from shardwise.engine.compound import Sharding
from shardwise.engine.policy import Policy
from shardwise.engine.problem import IGNORED, UNREAD, Problem
from shardwise.engine.replicated import replicated, replicated_outputs
from shardwise.engine.result import Result, Tensors
from shardwise.engine.solve import solve, spec_over
from shardwise.mesh import Device, Mesh
from shardwise.spec import TensorSpec

if TYPE_CHECKING:
    from shardwise.engine.op import Op

__all__: list[str] = []

_last_solved: tuple[Call, tuple[Problem, Sharding]] | None = None


class Call(NamedTuple):
    op: Op
    args: tuple[Any, ...]
    wanted: tuple[Any, ...] | None  # the outputs, in a reverse call
    mesh: Mesh
    policy: Policy

    def solved(self) -> tuple[Problem, Sharding]:
        op, args, wanted, mesh, policy = self
        binding = op._binding
        if isinstance(binding, GradientBinding):
            problem = directions.gradient_problem(op.schema, binding, args, mesh)
        else:
            assert op.kernel is not None and binding is not None
            direction = "forward" if wanted is None else "reverse"
            problem = directions.forward_problem(
                op.schema, op.kernel, binding, args, mesh, direction
            )
            if wanted is not None:
                directions.listen_to_outputs(problem, op.schema, wanted)
        if policy.narrow:
            policy.narrow(problem)
        return problem, solve(problem, policy)

    def solved_again(self) -> tuple[Problem, Sharding]:
        """For the details of an answer, which are usually asked for together."""
        global _last_solved
        last = _last_solved
        if last is None or last[0] is not self:
            last = _last_solved = (self, self.solved())
        return last[1]

    def answer(self) -> Result[Any, Any]:
        op = self.op
        if op.kernel is None:
            inputs = [replicated(self.args[position]) for position in op._tensor_positions]
            outputs = replicated_outputs(op.schema, self.args, self.mesh)
        else:
            problem, _ = self.solved()
            inputs = [
                tuple([o.required for o in slot]) if type(slot) is list else slot and slot.required
                for slot in problem.inputs
            ]
            outputs = [
                tuple([p.spec for p in slot]) if type(slot) is list else slot and slot.spec
                for slot in problem.outputs
            ]
        named_inputs = Tensors(zip(op._tensor_names, inputs))
        return Result(named_inputs, Tensors(zip(op._output_names, outputs)), self)

    def local(self, device: Device) -> local.LocalCall:
        arguments = self.op.schema.args
        attributes = {a.name: value for a, value in zip(arguments, self.args) if not a.is_tensor}
        plain = local.LocalCall(self.op.name, attributes)
        binding = self.op._binding
        if binding is None:
            return plain
        argument_of = {name: arguments[at].name for name, at in binding.sources.items()}
        return local.local_call(plain, argument_of, *self.solved_again(), device)

    def exchanges(self) -> tuple[Any, ...]:
        return () if self.op.kernel is None else local.exchanges(*self.solved_again())

    def noise(self) -> TensorSpec | None:
        if self.op.kernel is None:
            return None
        problem, sharding = self.solved_again()
        dims = problem.description.noise
        return None if dims is None else spec_over(dims, sharding, self.mesh, "float32")

    def unread(self) -> frozenset[str]:
        declared = frozenset(self.op.schema.no_need_buffer)
        if self.op.kernel is None:
            return declared
        operands = self.solved_again()[0].operands
        return declared | {o.name.partition("[")[0] for o in operands if o.use in (UNREAD, IGNORED)}

    def explain(self) -> str:
        from shardwise.engine.explain import Explanation, change_line

        if self.op.kernel is not None:
            return "\n".join(Explanation(*self.solved_again(), self.policy).lines(self.op.name))
        lines = [f"{self.op.name}: no rule, so every tensor is replicated", "inputs"]
        for argument, value in zip(self.op.schema.args, self.args):
            lines += [
                change_line(n, s, s.replicated()) for n, s in named_specs(argument.name, value)
            ]
        lines.append("outputs")
        for name, value in self.answer().outputs._asdict().items():
            lines += [f"  {label}: {spec}" for label, spec in named_specs(name, value)]
        return "\n".join(lines)
