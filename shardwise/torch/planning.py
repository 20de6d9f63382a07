"""Traces and plans one kind of call of a module."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from shardwise.cost.profile.profiler import named_axes
from shardwise.cost.timeline import PIPELINE_AXIS
from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import to_placements
from shardwise.frontend.aten.table import functional_name
from shardwise.frontend.modules import Imported
from shardwise.frontend.program import Program, all_calls
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike
from shardwise.mesh import Mesh
from shardwise.plan import Layout, Move, Plan
from shardwise.torch.communicator import Communicator
from shardwise.torch.executor import Executor
from shardwise.torch.seeding import mixed
from shardwise.torch.tracing.capture import Capture, capture
from shardwise.torch.tracing.effects import Effects
from shardwise.torch.tracing.guard import Guard
from shardwise.torch.tracing.markers import KEPT

__all__: list[str] = []

# Their ops here count a negative index from the end, as `x[index]` does, but PyTorch refuses it.
_WITHOUT_NEGATIVE_INDICES = frozenset(
    [
        "gather",
        "index_add",
        "index_copy",
        "index_select",
        "nll_loss",
        "nll_loss_nd",
        "scatter",
        "scatter_add",
    ]
)

PlanMaker = Callable[[nn.Module, Graph, bool], Plan]  # the last says whether to train


class Planned(NamedTuple):
    """A module's plan for one kind of call."""

    imported: Imported
    executor: Executor
    digest: int  # of all that the ranks must agree on
    guard: Guard
    effects: Effects | None
    constants: dict[str, Tensor]  # that the module makes as it runs


def plan_call(
    module: nn.Module,
    plain_class: type,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    communicator: Communicator,
    make_plan: PlanMaker,
    registry: RegistryLike | None,
) -> Planned:
    """Plan one call, with its backward phase if that can run."""
    traced = capture(module, plain_class, args, kwargs, communicator.device, registry)
    imported, train = traced.imported, traced.needs_gradient and torch.is_grad_enabled()
    guard = Guard(traced, list(module.modules()))
    _check_can_run(traced, guard, train)
    plan = make_plan(module, imported.graph, train)
    for name in (*state_names(plan), *plan.outputs.values()):
        try:
            to_placements(plan.specs[name])
        except ShardingError as error:
            raise ShardingError(f"{name}: {error}, through the layout") from None
    for warning in plan.warnings:
        if warning.kind == "no_gradient":
            raise ShardingError(f"{warning.message}; detach its inputs if that is what you want")
    strict = _nodes_from(_WITHOUT_NEGATIVE_INDICES, traced.program, imported.graph)
    executor = Executor(plan, communicator, traced.recorder.python_calls, strict)
    if traced.recorder.rewinds_generator and executor.is_random:
        raise ShardingError(
            f"{imported.graph.name} sets the state of PyTorch's generator as it runs, which a plan "
            "cannot follow; draw the numbers once and use them twice"
        )
    constants = {
        name: tensor.to(communicator.device)
        for name, tensor in imported.exported.constants.items()
        if name in plan.graph.values and plan.graph.values[name].role == "constant"
    }
    del imported.exported  # which is most of a trace's memory
    return Planned(imported, executor, mixed(described(plan)), guard, traced.effects, constants)


def check_no_pipeline(mesh: Mesh, layout: Layout) -> None:
    """Its stages would all run the whole model, and so save nothing."""
    if (stages := mesh.axes.get(PIPELINE_AXIS, 1)) > 1 and PIPELINE_AXIS not in named_axes(layout):
        raise ShardingError(
            f"{PIPELINE_AXIS}={stages} is a pipeline, as the layout shards nothing on it, but here "
            "every rank runs every layer; hand a pipeline to a trainer with `shardwise plan "
            "--emit`, or give the axis another name to run copies along it"
        )


def state_names(plan: Plan) -> list[str]:
    values = plan.graph.values.values()
    return [value.name for value in values if value.role in ("parameter", "buffer")]


def described(plan: Plan) -> list[str]:
    lines = [f"the mesh {plan.mesh}", "a backward phase" if plan.train else "no backward phase"]
    lines += [f"{name} as {spec}" for name, spec in plan.specs.items()]
    for step in plan.steps:
        if isinstance(step, Move):
            lines += [f"{move.kind} of {step.source} to {move.after}" for move in step.route.steps]
        else:  # an opaque call's attributes may name this rank's own device
            attributes = re.sub(r'(?<="device": ")[^"]*', "", str(dict(step.attributes)))
            lines.append(f"{step.op} of {dict(step.inputs)} {attributes}")
    return lines


def _check_can_run(traced: Capture, guard: Guard, train: bool) -> None:
    name = traced.imported.graph.name
    sources = [source for source in traced.imported.updates if not source.startswith(KEPT)]
    if changed := [guard.names.get(source, source) for source in sources]:
        raise ShardingError(
            f"{name} changes {', '.join(changed)} in place, which a parallel module does only to "
            "buffers; change a clone instead, or make it a buffer"
        )
    graph = traced.imported.graph
    for call in all_calls(traced.program.calls) if train else ():
        option = next((key for key in ("sparse", "sparse_grad") if call.arguments.get(key)), None)
        owned = [
            v for v in graph.values.values() if v.role == "parameter" and v.module == call.module
        ]
        if option and not (owned and not any(value.trainable for value in owned)):
            raise ShardingError(
                f"{call.op} in {call.module or name} asks for a sparse gradient, which a DTensor "
                f"cannot hold; set {option}=False"
            )


def _nodes_from(ops: frozenset[str], program: Program, graph: Graph) -> frozenset[str]:
    calls = all_calls(program.calls)
    origins = {call.name for call in calls if functional_name(call.op).split(".")[1] in ops}
    return frozenset(node.name for node in graph.nodes if node.origin in origins)
