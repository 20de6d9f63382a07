"""PyTorch's backend for the plan interpreter: one rank's part of each step."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from shardwise.frontend.opaque import may_be_random, run_opaque
from shardwise.graph.graph import map_slot
from shardwise.plan import Compute, Move, Plan
from shardwise.plan.interpreter import Interpreter
from shardwise.plan.steps import by_tensor, reads, writes
from shardwise.spec import TensorSpec
from shardwise.torch.communicator import Communicator
from shardwise.torch.kernels.table import check_indices
from shardwise.torch.local_op import LocalOp, torch_dtype
from shardwise.torch.noise import Noise
from shardwise.torch.python_call import LiveCall, PythonCall, own_saved_tensors
from shardwise.torch.seeding import mixed, seeded

__all__: list[str] = []

# This rank's shards, by the plan's names. None is a gradient that nothing has flowed to.
Held = dict[str, Tensor | None]


class Executor:
    """What all runs of a plan share."""

    def __init__(
        self,
        plan: Plan,
        communicator: Communicator,
        python_calls: Sequence[PythonCall] = (),
        without_negative_indices: Collection[str] = (),
    ) -> None:
        """`without_negative_indices` names the nodes whose PyTorch ops refuse those."""
        self.plan, self.communicator, self.interpreter = plan, communicator, Interpreter(plan)
        self.python_calls, self.without_negative_indices = python_calls, without_negative_indices
        self.opaque_ops = {
            node.name: node.op
            for node in plan.graph.nodes
            if node.is_opaque and "python_call" not in node.attributes
        }
        self.ops: dict[int, LocalOp] = {}  # by the step's `id`
        alike: dict[object, LocalOp] = {}  # layers repeat, and share their results
        for step in plan.steps:
            if isinstance(step, Compute) and step.result is not None:
                needed = frozenset(name for name, slot in step.outputs.items() if slot)
                key = id(step.result), needed, step.unread
                if key not in alike:
                    place = communicator.position, communicator.device
                    op = plan.graph.op(step.op)
                    alike[key] = LocalOp(op, step.result, needed, step.unread, *place)
                self.ops[id(step)] = alike[key]

    @cached_property
    def is_random(self) -> bool:
        """Whether a run may use its seed."""
        return (
            any(op.noise for op in self.ops.values())
            or any(call.is_random for call in self.python_calls)
            or any(map(may_be_random, self.opaque_ops.values()))
        )

    @cached_property
    def gradients(self) -> frozenset[str]:
        """The tensors that depend on the gradients of the outputs."""
        names = set(self.plan.seeds.values())
        for step in self.plan.steps[self.interpreter.backward_steps.start :]:
            if not names.isdisjoint(reads(step)):
                names.update(writes(step))
        return frozenset(names)

    def noise(self, spec: TensorSpec, seed: int) -> Tensor:
        """Ranks that hold the same shard draw the same numbers, and all others their own."""
        position, device = self.communicator.position, self.communicator.device
        generator = torch.Generator(device).manual_seed(mixed(seed, spec.local_ranges(position)))
        return torch.rand(spec.local_shape(position), generator=generator, device=device)


class Execution:
    """One run of a plan: its forward phase, and any number of backward ones."""

    def __init__(self, executor: Executor, seed: int, state: Mapping[str, Tensor]) -> None:
        self.live_calls: dict[str, LiveCall] = {}  # by node
        self._executor, self._communicator = executor, executor.communicator
        self._seed, self._state = seed, state
        self._skipped: Collection[str] = ()

    def forward(self, held: Held, *, for_backward: bool) -> None:
        with self._as_planned():
            self._executor.interpreter.forward(self, held, for_backward=for_backward)

    def backward(self, held: Held, skipped: Collection[str] = ()) -> None:
        """`skipped` names the targets of moves that are left for later."""
        self._skipped = skipped
        with self._as_planned():
            self._executor.interpreter.backward(self, held)

    @contextmanager
    def _as_planned(self) -> Iterator[None]:
        """The plan has every cast and every gradient in it already."""
        with torch.no_grad(), torch.autocast(self._communicator.device.type, enabled=False):
            yield

    def move(self, step: Move, source: Tensor | None) -> Tensor | None:
        if source is None or step.target in self._skipped:
            return source
        return self._communicator.perform(step.route.steps, source)

    def compute(self, step: Compute, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        executor, op = self._executor, self._executor.ops[id(step)]
        if step.phase == "backward":
            if self._has_no_gradient(step, inputs):
                return _absent(step)
            inputs = {name: self._filled(step.inputs[name], x) for name, x in inputs.items()}
        elif step.node in executor.without_negative_indices:
            for indices in tree_leaves([inputs.get("index"), inputs.get("indices")]):
                if indices is not None:
                    check_indices(indices, None, f"{step.op} in {step.module or 'the module'}")
        noise = self._noise(step, op)
        return op(inputs, self._communicator.all_reduce, noise, self._communicator.all_to_all)

    def _noise(self, step: Compute, op: LocalOp) -> Tensor | Noise | None:
        if op.noise is None:
            return None
        seed, communicator = mixed(self._seed, step.node), self._communicator
        if op.draws_in_blocks:
            return Noise(op.noise, communicator.position, seed, communicator.device)
        return self._executor.noise(op.noise, seed)

    def opaque(self, step: Compute, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        if step.phase == "backward" and self._has_no_gradient(step, inputs):
            return _absent(step)
        is_python = "python_call" in step.attributes
        # If it is random, it must draw alike on every rank, and again when it is run again.
        seed = mixed(self._seed, step.node, is_python and step.phase)
        with seeded(seed, self._communicator.device):
            return (self._run_python if is_python else self._run_torch_op)(step, inputs)

    def _run_python(self, step: Compute, given: Mapping[str, Any]) -> Mapping[str, Any]:
        if step.phase == "backward":
            return {"input_grads": self.live_calls[step.node].backward(given["output_grads"])}
        call = self._executor.python_calls[step.attributes["python_call"]]
        self.live_calls[step.node] = live = LiveCall(call, given["inputs"], self._state)
        outputs = live.forward()
        specs = [self._executor.plan.specs.get(name) for name in step.outputs["outputs"] or ()]
        for output, spec in zip(outputs, specs, strict=True):
            shape = spec and spec.local_shape(self._communicator.position)
            if spec and (output.shape, output.dtype) != (shape, torch_dtype(spec)):
                raise RuntimeError(
                    f"{call.name} returns {output.dtype}{list(output.shape)}, but its trace "
                    f"gave {spec}; a plan needs outputs whose shapes don't depend on the data"
                )
        return {"outputs": outputs}

    def _run_torch_op(self, step: Compute, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """Run an op that has no rule on whole tensors, or run it again for its gradients."""
        inputs, is_backward = given["inputs"], step.phase == "backward"
        if is_backward:
            wanted = step.outputs["input_grads"] or ()
            inputs = [x.detach().requires_grad_(bool(name)) for x, name in zip(inputs, wanted)]
        with torch.set_grad_enabled(is_backward), own_saved_tensors():
            made = run_opaque(self._executor.opaque_ops[step.node], step.attributes, inputs)
            outputs = [out.to(self._communicator.device) for out in made]
        if not is_backward:
            return {"outputs": outputs}
        pairs = zip(outputs, given["output_grads"])
        flowing = [(out, grad) for out, grad in pairs if grad is not None and out.requires_grad]
        if flowing:
            torch.autograd.backward(*zip(*flowing))
        return {"input_grads": [x.grad for x in inputs]}

    def _has_no_gradient(self, step: Compute, inputs: Mapping[str, Any]) -> bool:
        """As in autograd, an unused output gives no gradient at all, and no 0 * inf."""
        given = by_tensor({name: step.inputs[name] for name in inputs}, inputs)
        gradients = [x for name, x in given.items() if name in self._executor.gradients]
        return bool(gradients) and all(x is None for x in gradients)

    def _filled(self, slot: Any, given: Any) -> Any:
        """With zeros for an absent gradient."""
        if isinstance(slot, tuple):
            return tuple([self._filled(*pair) for pair in zip(slot, given)])
        if given is not None or not slot:
            return given
        spec, communicator = self._executor.plan.specs[slot], self._communicator
        shape = spec.local_shape(communicator.position)
        return torch.zeros(shape, dtype=torch_dtype(spec), device=communicator.device)


def _absent(step: Compute) -> dict[str, Any]:
    return {name: map_slot(lambda _: None, slot) for name, slot in step.outputs.items()}
