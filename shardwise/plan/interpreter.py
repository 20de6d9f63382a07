"""Runs a plan's steps in order, on any backend, and drops each tensor after its last use."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

from shardwise.graph.nodes import map_slot
from shardwise.plan.liveness import last_uses
from shardwise.plan.plan import Plan
from shardwise.plan.saved_result import runnable
from shardwise.plan.steps import Compute, Move, by_tensor, reads, writes

__all__: list[str] = []

Tensor = TypeVar("Tensor")  # a backend's form of a plan's tensor: one shard, or all of them


class Backend(Protocol[Tensor]):
    """Performs one step.

    `inputs` is by argument, with None for an absent tensor, and without the step's `unread`.
    The answer is by output, and may lack those that the step does not need.
    """

    def move(self, step: Move, source: Tensor) -> Tensor:
        """Reshard a tensor along `step.route`."""

    def compute(self, step: Compute, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Run an op of the registry on shards, as `step.result` says."""

    def opaque(self, step: Compute, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """Run an op that the registry lacks, or its gradient, on replicated tensors."""


class Interpreter:
    """`held` has the tensors by the plan's names. A phase adds to it, and drops from it."""

    def __init__(self, plan: Plan) -> None:
        self.plan = runnable(plan)
        count = sum(step.phase == "forward" for step in plan.steps)
        self.forward_steps, self.backward_steps = range(count), range(count, len(plan.steps))

    def forward(
        self, backend: Backend[Tensor], held: dict[str, Tensor], *, for_backward: bool = True
    ) -> None:
        """Start from the inputs and the state. Without `for_backward`, only the results stay."""
        releases = self.plan.releases if for_backward else self._forward_only_releases
        self.run(backend, held, self.forward_steps, releases)

    def backward(self, backend: Backend[Tensor], held: dict[str, Tensor]) -> None:
        """Start from the seeds and the tensors in `saved`."""
        self.run(backend, held, self.backward_steps, self.plan.releases)

    def run(
        self,
        backend: Backend[Tensor],
        held: dict[str, Tensor],
        steps: range,
        releases: Sequence[Sequence[str]],
    ) -> None:
        for index in steps:
            step = self.plan.steps[index]
            if isinstance(step, Move):
                held[step.target] = backend.move(step, held[step.source])
            else:
                held.update(_compute(backend, step, held))
            for name in releases[index]:
                held.pop(name, None)

    @cached_property
    def saved(self) -> frozenset[str]:
        """The tensors that the backward phase reads but does not make, other than the seeds."""
        steps = self.plan.steps[self.backward_steps.start :]
        made = {name for step in steps for name in writes(step)}.union(self.plan.seeds.values())
        return frozenset(name for step in steps for name in reads(step)) - made

    @cached_property
    def _forward_only_releases(self) -> tuple[tuple[str, ...], ...]:
        plan = self.plan
        flows = [(reads(step), writes(step)) for step in plan.steps[: self.forward_steps.stop]]
        return last_uses(flows, [*plan.outputs.values(), *plan.updates.values()])


def _compute(
    backend: Backend[Tensor], step: Compute, held: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """A function of its own, so that no variable keeps a released tensor alive."""
    inputs = {
        argument: map_slot(lambda name: held[name] if name else None, slot)
        for argument, slot in step.inputs.items()
        if argument not in step.unread
    }
    run = backend.opaque if step.result is None else backend.compute
    return by_tensor(step.outputs, run(step, inputs))
