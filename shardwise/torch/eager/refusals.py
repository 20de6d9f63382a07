"""What `apply_plan` checks before it changes anything."""

import warnings
from collections.abc import Collection
from math import prod

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor

from shardwise import dtypes
from shardwise.cost.job import PRECISIONS, Job
from shardwise.errors import ShardingError
from shardwise.mesh import Mesh
from shardwise.plan import Compute, Move, Plan
from shardwise.plan.names import value_of
from shardwise.plan.specs import sharding_axes, used_axes
from shardwise.plan.steps import reads, writes
from shardwise.torch.eager.reading import Reading

__all__: list[str] = []

EMIT = "hand the plan to a trainer with `shardwise plan --emit`"


def check_arguments(module: object, plan: object, device_mesh: object, job: object) -> None:
    for given, kind in (module, nn.Module), (plan, Plan), (device_mesh, DeviceMesh), (job, Job):
        if not isinstance(given, kind):
            raise TypeError(
                f"apply_plan: expected a {kind.__name__}, but got a {type(given).__name__}"
            )
    if torch.__version__ < "2.13":
        raise ShardingError(f"apply_plan needs PyTorch 2.13, but this is {torch.__version__}")


def check_mesh(plan: Plan, mesh: Mesh) -> None:
    used = {axis for spec in plan.specs.values() for axis in used_axes(spec)}
    if plan.mesh.axes.get("pp", 1) > 1 and "pp" not in used:
        raise ShardingError(
            f"apply_plan: the plan is a pipeline of {plan.mesh.axes['pp']} stages, which FSDP2 and "
            f"DTensor do not run; {EMIT}"
        )
    planned, given = ({a: n for a, n in m.axes.items() if n > 1} for m in (plan.mesh, mesh))
    if planned != given:
        raise ShardingError(
            f"apply_plan: the plan is for the mesh {plan.mesh}, but the DeviceMesh is {mesh}; give "
            "it those sizes and mesh_dim_names, or plan again for it"
        )


def check_module(module: nn.Module, plan: Plan) -> None:
    parts, graph = list(module.modules()), plan.graph
    if any(isinstance(x, DTensor) for x in module.parameters()) or any(
        isinstance(part, FSDPModule) for part in parts
    ):
        raise ShardingError("apply_plan: the module is sharded already; give a plain one")
    if any(isinstance(part, torch.jit.ScriptModule) for part in parts):
        raise ShardingError("apply_plan: the module holds TorchScript; give it before scripting")
    own = dict(module.named_parameters(remove_duplicate=False))
    planned = {value.name for value in graph.values.values() if value.role == "parameter"}
    problems = [f"the module lacks the plan's {name}" for name in sorted(planned - own.keys())]
    for name, parameter in own.items():
        value = graph.values.get(graph.aliases.get(name, name))
        if value is None or value.role != "parameter":
            problems.append(f"the plan lacks the module's {name}")
        elif value.shape != parameter.shape:
            problems.append(
                f"{name} is {list(parameter.shape)}, but {list(value.shape)} in the plan"
            )
    if problems:
        more = f", and {len(problems) - 1} more parameters differ" * (len(problems) > 1)
        raise ShardingError(
            f"apply_plan: {problems[0]}{more}; plan this module, as with "
            "make_plan(from_module(module, example), mesh, layout), and compile it afterwards"
        )


def check_job(job: Job, reading: Reading, blocks: Collection[str]) -> None:
    replicas = prod(reading.mesh.axes[axis] for axis in reading.data_axes)
    problem = None
    if job.virtual_stages > 1:
        problem = f"virtual stages need a pipeline, which FSDP2 and DTensor do not run; {EMIT}"
    elif job.precision and PRECISIONS[job.precision].has_fp8:
        problem = f"FSDP2 and DTensor do not multiply in fp8; use bf16-mixed, or {EMIT}"
    elif job.zero and job.shard_group not in (None, replicas):
        problem = (
            f"a shard group of {job.shard_group} among {replicas} replicas needs a mesh axis of "
            f"its own; add one and name it under the layout's fully_shard, or {EMIT}"
        )
    elif job.recompute != "none" and not blocks:
        problem = "the module has no repeated blocks to recompute; use torch.utils.checkpoint in it"
    if problem:
        raise ShardingError(f"apply_plan: {problem}")


def check_examples_are_apart(reading: Reading) -> None:
    """Each data rank runs the module on its own examples, and never sees the others'."""
    plan, data = reading.plan, set(reading.data_axes)
    values = plan.graph.values
    pooled: dict[str, str] = {}  # the values that depend on all examples, with where they meet
    for step in reading.steps:
        if isinstance(step, Move):
            continue
        inputs = {value_of(name): plan.specs[name] for name in reads(step)}
        outputs = {value_of(name): plan.specs[name] for name in writes(step)}
        place = f"{step.op} in {step.module or 'the top module'}"
        origin = next((pooled[name] for name in inputs if name in pooled), None)
        if _pools(step, data, plan):
            origin = origin or place
        if origin is None:
            continue
        for name, spec in outputs.items():
            if data & sharding_axes(spec) and dtypes.is_floating(values[name].dtype):
                raise ShardingError(
                    f"apply_plan: {origin} combines the examples of all ranks along "
                    f"{','.join(reading.data_axes)}, and {place} gives the result back to each "
                    "example, but under FSDP2 a rank sees only its own; use "
                    "shardwise.torch.parallelize, or a layout that keeps the batch whole"
                )
            pooled[name] = origin
    _warn_of_gathered_batches(reading)


def _pools(step: Compute, data: set[str], plan: Plan) -> bool:
    if step.result is None or step.result.routing:
        return False
    if any(data & set(axes) for _, axes, _ in step.result.exchanges):
        return True
    given = {axis for name in reads(step) for axis in plan.specs[name].partial}
    made = {axis for name in writes(step) for axis in plan.specs[name].partial}
    roles = {plan.graph.values[value_of(name)].role for name in reads(step)}
    return bool(data & (made - given)) and "parameter" not in roles


def _warn_of_gathered_batches(reading: Reading) -> None:
    plan, data = reading.plan, set(reading.data_axes)
    for step in reading.steps:
        if isinstance(step, Move):
            value = plan.graph.values[value_of(step.source)]
            lost = data & (
                sharding_axes(plan.specs[step.source]) - used_axes(plan.specs[step.target])
            )
            users = [user for user, name in reading.readers[value.name] if name == step.target]
            is_example = value.role in ("input", "activation") and dtypes.is_floating(value.dtype)
            if lost and users and is_example:
                warnings.warn(
                    f"the plan gathers the batch for {users[0].op} in "
                    f"{users[0].module or 'the top module'}, but under FSDP2 a rank sees only its "
                    "own examples; if that op combines examples, use shardwise.torch.parallelize",
                    stacklevel=4,
                )
                return
