"""A whole plan as one node of autograd: its backward phase is that node's gradient."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from shardwise.errors import ShardingError
from shardwise.spec import TensorSpec
from shardwise.torch.executor import Executor

__all__: list[str] = []


def run_plan(
    executor: Executor, sources: Mapping[str, Tensor], seed: int
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The outputs by label, and the new shard of each buffer that changes.

    `sources` are plain tensors or DTensors. An output is a DTensor unless it is replicated.
    """
    plan, communicator = executor.plan, executor.communicator
    unwrapped = {name: communicator.unwrap(tensor) for name, tensor in sources.items()}
    specs = {name: spec for name, (_, spec) in unwrapped.items()}
    run = _Run(executor, sources, specs, seed, plan.train and torch.is_grad_enabled())
    results = _PlanFunction.apply(run, *[shard for shard, _ in unwrapped.values()])
    outputs = {
        label: (
            shard if plan.specs[name].is_replicated else communicator.wrap(shard, plan.specs[name])
        )
        for (label, name), shard in zip(plan.outputs.items(), results)
    }
    return outputs, dict(zip(plan.updates, results[len(outputs) :]))


class _Run(NamedTuple):
    executor: Executor
    sources: Mapping[str, Tensor]
    given: dict[str, TensorSpec]  # how each source comes, which need not be as the plan wants it
    seed: int
    for_backward: bool


class _PlanFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, run: _Run, *shards: Tensor) -> tuple[Tensor, ...]:
        plan, communicator = run.executor.plan, run.executor.communicator
        held = {
            name: communicator.move(shard, spec, plan.specs[name])
            for (name, spec), shard in zip(run.given.items(), shards)
        }
        held |= {name: held[name].clone() for name in plan.updates}  # these are about to change
        run.executor.forward(held, run.seed, for_backward=run.for_backward)
        # Copies, so that the caller may change them in place, and the backward phase won't see it.
        outputs = {label: _own_copy(held[name]) for label, name in plan.outputs.items()}
        updates = [_own_copy(held[name]) for name in plan.updates.values()]
        constant = [
            output
            for label, output in outputs.items()
            if label not in plan.seeds and not (plan.graph.loss and output.is_floating_point())
        ]
        ctx.mark_non_differentiable(*constant, *updates)
        ctx.set_materialize_grads(False)
        saved = run.executor.read_by_backward(held) if run.for_backward else {}
        ctx.run, ctx.names = run, list(saved)
        # Autograd watches the shards, but a change to a DTensor shows only on the DTensor.
        watched = saved.keys() & run.sources.keys() - plan.updates.keys()
        ctx.versions = {name: run.sources[name]._version for name in watched}
        ctx.save_for_backward(*saved.values())
        return *outputs.values(), *updates

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *output_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        run: _Run = ctx.run
        plan, communicator = run.executor.plan, run.executor.communicator
        for name, version in ctx.versions.items():
            if run.sources[name]._version != version:
                raise RuntimeError(f"{name} was modified in place before its backward pass ran")
        held = dict(zip(ctx.names, ctx.saved_tensors))
        ctx.maybe_clear_saved_tensors()  # so that each is freed after its last use
        for label, grad in zip(plan.outputs, output_grads):
            if label in plan.seeds:
                held[plan.seeds[label]] = _seed(run.executor, plan.specs[plan.seeds[label]], grad)
            elif grad is not None:
                raise ShardingError(
                    f"a gradient reached the output {label!r}, but the plan of a module that "
                    f"returns a loss differentiates only that; detach {label!r}, or compute the "
                    "whole loss outside the module"
                )
        run.executor.backward(held, run.seed)
        gradients = {source: held[name] for source, name in plan.gradients.items()}
        held.clear()
        for source, name in plan.gradients.items():
            final = run.given[source].replace(partial=())
            # Two gradients may share memory here, but autograd adds to each in place.
            gradients[source] = _own_copy(
                communicator.move(gradients[source], plan.specs[name], final)
            )
        return None, *map(gradients.get, run.given)


def _seed(executor: Executor, spec: TensorSpec, grad: Tensor | None) -> Tensor:
    communicator = executor.communicator
    if grad is None:
        shape, dtype = spec.local_shape(communicator.position), getattr(torch, spec.dtype)
        return torch.zeros(shape, dtype=dtype, device=communicator.device)
    return communicator.move(grad, spec.replace(partial=()), spec)


def _own_copy(shard: Tensor) -> Tensor:
    return shard.clone(memory_format=torch.contiguous_format)
