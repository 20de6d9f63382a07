"""Shards a module in place, as its plan says."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import wraps
from typing import TypeVar

from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from shardwise.cost import Job
from shardwise.errors import ShardingError
from shardwise.plan import Plan
from shardwise.plan.recomputation import recomputation_of
from shardwise.targets.dtensor import register
from shardwise.torch import checkpoint, optimizers
from shardwise.torch.communicator import Communicator
from shardwise.torch.eager import refusals
from shardwise.torch.eager.blocks import blocks_of
from shardwise.torch.eager.boundaries import boundaries_of
from shardwise.torch.eager.experts import ExpertParallel
from shardwise.torch.eager.first_call import check_first_call
from shardwise.torch.eager.placing import Placer
from shardwise.torch.eager.reading import Reading, is_within
from shardwise.torch.eager.recomputation import recompute
from shardwise.torch.eager.scope import Boundary, Scope
from shardwise.torch.eager.storage import Store
from shardwise.torch.seeding import mixed, track_random_ops

__all__ = ["apply_plan"]

Module = TypeVar("Module", bound=nn.Module)


def apply_plan(
    module: Module, plan: Plan, device_mesh: DeviceMesh, *, job: Job | None = None
) -> Module:
    """Shard a module in place with FSDP2 and DTensor, and return it.

    Every rank must make this call. The values are those of the mesh's first rank. Each rank then
    passes its own part of the batch, and gradients are averaged over the axes that shard it.

    job: its precision, ZeRO stage and recomputation are applied; an estimate has one.
    """
    job = Job() if job is None else job
    refusals.check_arguments(module, plan, device_mesh, job)
    if job.recompute == "none" and recomputation_of(plan) == "full":
        job = replace(job, recompute="full")
    communicator = Communicator(device_mesh)
    refusals.check_mesh(plan, communicator.mesh)
    refusals.check_module(module, plan)
    reading, blocks = Reading(plan, communicator.mesh, module), blocks_of(module)
    refusals.check_job(job, reading, blocks)
    refusals.check_examples_are_apart(reading)
    store = Store(module, reading, communicator, job)
    on_meta = [name for name, x in module.state_dict().items() if getattr(x, "is_meta", False)]
    if len(set(communicator.share(mixed(store.storages, job, on_meta)))) > 1:
        raise ShardingError(
            "apply_plan: the ranks have different plans or jobs, or only some have the module on "
            "the meta device; give all the same"
        )
    units = [*_units(module, blocks, reading), ""]
    store.check_dtypes(units)

    placer = None if store.model_mesh is None else Placer(store.model_mesh)
    for path, experts in reading.experts.items():
        ExpertParallel(module.get_submodule(path), experts, communicator, reading.data_axes, placer)
    if placer:
        _manage(module, placer, boundaries_of(reading, list(blocks)))
        _register_own_rules(plan)
    for block in blocks.values() if job.recompute != "none" else ():
        recompute(block, job.recompute)
    for path in units:
        store.shard(path)
    for buffer in module.buffers():
        if not buffer.is_meta:
            buffer.data = communicator.broadcast(buffer)
    if reading.model_axes:
        check_first_call(module, communicator, reading.model_axes)
    checkpoint.add_hooks(module, communicator)
    optimizers.watch_steps(module, communicator)
    track_random_ops(communicator.device.type)
    return module


def _units(module: nn.Module, blocks: Mapping[str, nn.Module], reading: Reading) -> Iterator[str]:
    """The blocks whose parameters no other code reads, and so can be dropped when they end."""
    names: dict[int, list[str]] = {}
    for name, parameter in module.named_parameters(remove_duplicate=False):
        names.setdefault(id(parameter), []).append(name)
    for path, block in blocks.items():
        own = [name for parameter in block.parameters() for name in names[id(parameter)]]
        users = {step.module for name in own for step, _ in reading.readers[reading.planned(name)]}
        if all(is_within(place, path) for place in (*own, *users)):
            yield path


def _manage(module: nn.Module, placer: Placer, boundaries: Mapping[str, Boundary]) -> None:
    scope = Scope(placer)
    for path, part in module.named_modules():
        is_needed = path in boundaries or not path or next(part.parameters(), None) is not None
        if is_needed and type(part).forward is not nn.Module.forward:
            scope.manage(part, boundaries.get(path, Boundary()))
    forward = module.forward
    module.forward = wraps(forward)(
        lambda *args, **kwargs: scope.returned(forward(*args, **kwargs))
    )
    if hasattr(module, "generate"):  # which reorders a key/value cache between calls
        module.generate = scope.within(module.generate)


def _register_own_rules(plan: Plan) -> None:
    """For the plan's own ops, unless the user has done so, perhaps with variants."""
    known = {overload.name() for overload in DTensor._op_dispatcher._custom_op_handlers}
    named = {op: op.schema.torch_op for op in plan.graph._registry or () if op.schema.torch_op}
    ops = [op for op, name in named.items() if name not in known and not name.startswith("aten::")]
    if ops:
        register(ops)
