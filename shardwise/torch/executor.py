"""Runs one rank's part of a plan, step by step."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any

import torch
from torch import Tensor

from shardwise.frontend.opaque import run_opaque
from shardwise.graph.graph import map_slot
from shardwise.plan import Compute, Move, Plan
from shardwise.plan.steps import by_tensor, reads, writes
from shardwise.spec import TensorSpec
from shardwise.torch.communicator import Communicator
from shardwise.torch.local_op import LocalOp

__all__: list[str] = []

Held = dict[str, Tensor]  # this rank's shards, by the plan's names


class Executor:
    def __init__(self, plan: Plan, communicator: Communicator) -> None:
        self.plan, self.communicator = plan, communicator
        self._ops: dict[int, LocalOp] = {}  # by step
        alike: dict[object, LocalOp] = {}  # layers repeat, and share their results
        for index, step in enumerate(plan.steps):
            if isinstance(step, Compute) and step.result is not None:
                needed = frozenset(name for name, slot in step.outputs.items() if slot)
                key = id(step.result), needed, step.unread
                if key not in alike:
                    place = communicator.position, communicator.device
                    op = plan.graph.op(step.op)
                    alike[key] = LocalOp(op, step.result, needed, step.unread, *place)
                self._ops[index] = alike[key]
        self._opaque_ops = {node.name: node.op for node in plan.graph.nodes if node.is_opaque}
        self._turn = sum(step.phase == "forward" for step in plan.steps)
        self._inference_releases = self._last_uses(plan.steps[: self._turn])
        self._read_later = {name for step in plan.steps[self._turn :] for name in reads(step)}

    def forward(self, held: Held, seed: int, *, for_backward: bool) -> None:
        """Add what the forward phase makes to `held`, and drop what is no longer needed."""
        releases = self.plan.releases if for_backward else self._inference_releases
        self._run(range(self._turn), releases, held, seed)

    def read_by_backward(self, held: Held) -> Held:
        return {name: shard for name, shard in held.items() if name in self._read_later}

    def backward(self, held: Held, seed: int) -> None:
        self._run(range(self._turn, len(self.plan.steps)), self.plan.releases, held, seed)

    def _run(
        self, indices: range, releases: Sequence[Sequence[str]], held: Held, seed: int
    ) -> None:
        # The plan has every cast in it already.
        with torch.no_grad(), torch.autocast(self.communicator.device.type, enabled=False):
            for index in indices:
                step = self.plan.steps[index]
                if isinstance(step, Move):
                    held[step.target] = self.communicator.perform(
                        step.route.steps, held[step.source]
                    )
                else:
                    held.update(self._compute(step, self._ops.get(index), held, seed))
                for name in releases[index]:
                    held.pop(name, None)

    def _compute(self, step: Compute, op: LocalOp | None, held: Held, seed: int) -> Held:
        inputs = {
            argument: map_slot(lambda name: held[name] if name else None, slot)
            for argument, slot in step.inputs.items()
            if argument not in step.unread
        }
        if op is None:
            made = self._opaque(step, inputs, _mixed(seed, step.node))
        else:
            noise = op.noise and self._noise(op.noise, _mixed(seed, step.node))
            made = op(inputs, self.communicator.all_reduce, noise)
        return by_tensor(step.outputs, made)

    def _noise(self, spec: TensorSpec, seed: int) -> Tensor:
        """Ranks that hold the same shard draw the same numbers, and all others their own."""
        position, device = self.communicator.position, self.communicator.device
        generator = torch.Generator(device).manual_seed(_mixed(seed, spec.local_ranges(position)))
        return torch.rand(spec.local_shape(position), generator=generator, device=device)

    def _opaque(self, step: Compute, given: Mapping[str, Any], seed: int) -> dict[str, Any]:
        """Run an op that has no rule on whole tensors, or run it again for its gradients."""
        device, inputs = self.communicator.device, given["inputs"]
        op, is_backward = self._opaque_ops[step.node], step.phase == "backward"
        if is_backward:
            wanted = step.outputs["input_grads"] or ()
            inputs = [x.detach().requires_grad_(bool(name)) for x, name in zip(inputs, wanted)]
        # If it is random, it must draw alike on every rank and in both phases.
        accelerators = [] if device.type == "cpu" else [device]
        with torch.random.fork_rng(accelerators), torch.set_grad_enabled(is_backward):
            torch.manual_seed(seed)
            outputs = [out.to(device) for out in run_opaque(op, step.attributes, inputs)]
        if not is_backward:
            return {"outputs": outputs}
        pairs = zip(outputs, given["output_grads"])
        flowing = [(out, grad) for out, grad in pairs if grad is not None and out.requires_grad]
        if flowing:
            torch.autograd.backward(*zip(*flowing))
        return {"input_grads": [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs]}

    def _last_uses(self, steps: Sequence[Compute | Move]) -> list[list[str]]:
        last = {}
        for index, step in enumerate(steps):
            last.update(dict.fromkeys(reads(step) + writes(step), index))
        releases: list[list[str]] = [[] for _ in steps]
        for name in last.keys() - {*self.plan.outputs.values(), *self.plan.updates.values()}:
            releases[last[name]].append(name)
        return releases


def _mixed(*parts: object) -> int:
    """A seed that depends on all the parts, and is the same in every process."""
    return int.from_bytes(blake2b(repr(parts).encode(), digest_size=7).digest())
