"""A whole plan as one node of autograd: its backward phase is that node's gradient."""

from collections.abc import Mapping
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError
from shardwise.spec import TensorSpec
from shardwise.torch.accumulation import Accumulation
from shardwise.torch.executor import Execution, Executor, Held

__all__: list[str] = []


def run_plan(
    executor: Executor,
    sources: Mapping[str, Tensor],
    seed: int,
    accumulation: Accumulation | None = None,
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The outputs by label, and the new shard of each buffer that changes.

    `sources` are plain tensors or DTensors. An output is a DTensor unless it is replicated.
    """
    plan, communicator = executor.plan, executor.communicator
    execution = Execution(executor, seed, sources)
    run = _Run(executor, execution, sources, plan.train and torch.is_grad_enabled(), accumulation)
    results = _PlanFunction.apply(run, *sources.values())
    outputs = {
        label: (
            shard if plan.specs[name].is_replicated else communicator.wrap(shard, plan.specs[name])
        )
        for (label, name), shard in zip(plan.outputs.items(), results)
    }
    return outputs, dict(zip(plan.updates, results[len(outputs) :]))


class _Run(NamedTuple):
    executor: Executor
    execution: Execution
    sources: Mapping[str, Tensor]
    for_backward: bool
    accumulation: Accumulation | None


class _PlanFunction(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, run: _Run, *sources: Tensor) -> tuple[Tensor, ...]:
        plan, communicator = run.executor.plan, run.executor.communicator
        given: dict[str, TensorSpec] = {}  # how each source comes, which the plan need not want
        held: dict[str, Any] = {}
        for name, source in zip(run.sources, sources):
            shard, given[name] = communicator.values(source)
            held[name] = communicator.move(shard, given[name], plan.specs[name])
        held |= {name: held[name].clone() for name in plan.updates}  # these are about to change
        run.execution.forward(held, for_backward=run.for_backward)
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
        needed = run.executor.interpreter.saved if run.for_backward else ()
        saved = {name: shard for name, shard in held.items() if name in needed}
        ctx.run, ctx.given, ctx.names = run, given, list(saved)
        # Autograd watches the shards, but a change to a DTensor shows only on the DTensor.
        watched = saved.keys() & run.sources.keys() - plan.updates.keys()
        ctx.versions = {name: run.sources[name]._version for name in watched}
        ctx.save_for_backward(*saved.values())
        return *outputs.values(), *updates

    @staticmethod
    def backward(ctx: Any, *output_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        run: _Run = ctx.run
        with torch.no_grad():
            gradients = _gradients(ctx, output_grads)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            run.execution.live_calls.clear()
        if torch.is_grad_enabled():  # with create_graph
            causes = [x for x in (*run.sources.values(), *output_grads) if x is not None]
            gradients = {k: _FirstDerivative.apply(x, *causes) for k, x in gradients.items()}
        return None, *map(gradients.get, run.sources)


def _gradients(ctx: Any, output_grads: tuple[Tensor | None, ...]) -> dict[str, Tensor]:
    run: _Run = ctx.run
    plan, communicator = run.executor.plan, run.executor.communicator
    for name, version in ctx.versions.items():
        if run.sources[name]._version != version:
            raise RuntimeError(f"{name} was modified in place before its backward pass ran")
    held: Held = dict(zip(ctx.names, ctx.saved_tensors))
    ctx.maybe_clear_saved_tensors()  # so that each is freed after its last use
    for label, grad in zip(plan.outputs, output_grads):
        if label in plan.seeds:
            spec = plan.specs[plan.seeds[label]]
            seed = grad if grad is None else communicator.move(grad, spec.replace(partial=()), spec)
            held[plan.seeds[label]] = seed
        elif grad is not None:
            raise ShardingError(
                f"a gradient reached the output {label!r}, but the plan of a module that "
                f"returns a loss differentiates only that; detach {label!r}, or compute the "
                "whole loss outside the module"
            )
    deferred = run.accumulation.deferred(plan, run.sources) if run.accumulation else {}
    run.execution.backward(held, deferred)
    shards = {source: held[name] for source, name in plan.gradients.items()}
    held.clear()
    gradients = {}
    for source, name in plan.gradients.items():
        if (shard := shards.pop(source)) is not None:
            tensor = run.sources[source]
            spec = deferred.get(name) or ctx.given[source].replace(partial=())
            if name not in deferred:
                shard = communicator.move(shard, plan.specs[name], spec)
            # Two gradients may share memory here, but autograd adds to each in place.
            shard = _own_copy(shard)
            is_plain = not isinstance(tensor, DTensor)
            gradients[source] = (
                shard.to(tensor.device) if is_plain else communicator.wrap(shard, spec)
            )
    return gradients


class _FirstDerivative(torch.autograd.Function):  # type: ignore[misc]
    """`once_differentiable` would let a second derivative pass as zero."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *causes: Tensor) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> NoReturn:
        raise ShardingError(
            "a parallel module has no second derivatives; compute such a term, as a gradient "
            "penalty is, with a plain module"
        )


def _own_copy(shard: Tensor) -> Tensor:
    return shard.clone(memory_format=torch.contiguous_format)
