"""The answers in a loaded plan that the rules no longer give word for word."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, TypeVar

from shardwise.engine import Exchange, LocalCall, Op, Result, Routing, Tensors, roles_of
from shardwise.errors import ShardingError
from shardwise.graph.graph import Graph
from shardwise.graph.nodes import map_slot
from shardwise.graph.operation import POLICY, flat
from shardwise.mesh import Device, Mesh
from shardwise.plan.contents import PlanContents
from shardwise.plan.propagate.inner import inner_collectives
from shardwise.plan.steps import Compute
from shardwise.spec import TensorSpec

__all__: list[str] = []

AnyPlan = TypeVar("AnyPlan", bound=PlanContents)
Exchanges = tuple[tuple[str, ...], ...]  # the mesh axes of each all-reduce inside an op


class SavedResult(Result[Any, Any]):
    """The layouts that a file has for a step. What a device runs takes a rule that agrees."""

    __slots__ = ("_current", "_op", "_saved")

    def __init__(
        self, op: str, inputs: Tensors, outputs: Tensors, current: Result[Any, Any] | str
    ) -> None:
        """`current` is the rule's answer if it has the same layouts, or else what has changed."""
        self._op, self._saved, self._current = op, (inputs, outputs), current

    def current(self) -> Result[Any, Any]:
        if isinstance(self._current, str):
            raise ShardingError(
                f"the saved plan can be read but not run: {self._current}. "
                "Make a new plan, as in make_plan(plan.graph, plan.mesh, layout)"
            )
        return self._current

    @property
    def inputs(self) -> Tensors:
        return self._saved[0]

    @property
    def outputs(self) -> Tensors:
        return self._saved[1]

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        return self.current().exchanges

    @property
    def routing(self) -> Routing | None:
        return self.current().routing

    @property
    def noise(self) -> TensorSpec | None:
        return self.current().noise

    @property
    def unread(self) -> frozenset[str]:
        return self.current().unread

    def local(self, device: Device = 0) -> LocalCall:
        return self.current().local(device)

    def explain(self) -> str:
        note = f"; {self._current}" if isinstance(self._current, str) else ""
        lines = [f"{self._op}: as it was saved{note}"]
        for side, tensors in zip(("inputs", "outputs"), self._saved):
            lines.append(side)
            for name, slot in tensors._asdict().items():
                lines += [f"  {name}: {spec}" for spec in flat([slot])]
        return "\n".join(lines)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SavedResult) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self._saved)

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedResult, (self._op, *self._saved, self._current)

    def __repr__(self) -> str:
        return f"{self._op}{self.inputs} -> {self.outputs}"


def result_of(
    step: Compute, inputs: Tensors, outputs: Tensors, exchanges: Exchanges, graph: Graph, mesh: Mesh
) -> Result[Any, Any]:
    """The rule's own answer where that is still the saved one, and else the saved one."""
    try:
        op = graph.op(step.op)
    except ShardingError:
        problem = (
            f"the registry has no op {step.op}; if it is your own, load with registry= or --package"
        )
        return SavedResult(step.op, inputs, outputs, problem)
    try:
        answer = op.infer(op.bind(**inputs._asdict(), **step.attributes), mesh, POLICY)
        inside = tuple([each.mesh_axes for each, _ in inner_collectives(op, answer)])
        needed = step.unread - answer.unread - _differentiated(op, step)
    except (ShardingError, TypeError) as error:
        return SavedResult(step.op, inputs, outputs, f"its call is now refused ({error})")
    if not (_is_laid_out_as(inputs, answer.inputs) and _is_laid_out_as(outputs, answer.outputs)):
        problem = f"{step.op} now gives other layouts"
    elif inside != exchanges:
        problem = f"{step.op} now needs other collectives inside"
    elif needed:
        problem = f"{step.op} now reads {min(needed)}"
    elif (inputs, outputs) == (answer.inputs, answer.outputs):
        return answer
    else:
        return SavedResult(step.op, inputs, outputs, answer)
    return SavedResult(step.op, inputs, outputs, problem)


def _differentiated(op: Op, step: Compute) -> set[str]:
    """The argument whose gradient alone a step makes. It is unread if the op is linear in it."""
    takes, gives = roles_of(op.schema)
    made = {r.position for out, r in zip(op.schema.outputs, gives) if step.outputs.get(out.name)}
    arguments = zip(op.schema.args, takes)
    return {each.name for each, r in arguments if r.kind == "input" and made == {r.position}}


def layout_of(spec: TensorSpec | None) -> object:
    """All but the shape and the dtype, which the graph may know better than a rule does."""
    return spec is not None and (spec.is_replicated or (spec.cuts, spec.partial))


def _is_laid_out_as(saved: Tensors, current: Tensors) -> bool:
    """The op may have gained tensors."""
    now = current._asdict()
    return all(
        slot is None or map_slot(layout_of, slot) == map_slot(layout_of, now.get(name))
        for name, slot in saved._asdict().items()
    )


def runnable(plan: AnyPlan) -> AnyPlan:
    """The plan with the rules' own answers, or an error if they no longer agree with it."""
    steps = []
    for step in plan.steps:
        if isinstance(step, Compute) and isinstance(step.result, SavedResult):
            result = step.result.current()
            inputs = {**dict.fromkeys(result.inputs._fields), **step.inputs}
            step = step._replace(inputs=inputs, result=result)
        steps.append(step)
    return replace(plan, steps=tuple(steps))
