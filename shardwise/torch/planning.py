"""Traces a module and plans it on every rank, and makes sure that all ranks agree."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from hashlib import sha256
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import to_placements
from shardwise.frontend.modules import Imported, summary, trace
from shardwise.plan import Layout, Move, Plan, make_plan
from shardwise.resharding import Link
from shardwise.torch.communicator import Communicator
from shardwise.torch.executor import Executor

__all__: list[str] = []


class Planned(NamedTuple):
    """A module's plan for one kind of call."""

    imported: Imported
    executor: Executor
    constants: dict[str, Tensor]


def copy_with(module: nn.Module, replace: Callable[[Tensor], Tensor]) -> nn.Module:
    """A copy of a module, with other tensors for its parameters and buffers. Ties are kept."""
    memo: dict[int, Any] = {
        id(value): value.detach()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, Tensor)
    }
    memo |= {id(buffer): replace(buffer) for buffer in module.buffers()}
    memo |= {id(p): nn.Parameter(replace(p), p.requires_grad) for p in module.parameters()}
    try:
        return deepcopy(module, memo)
    except Exception as error:  # the module's attributes may raise anything
        raise ShardingError(f"cannot copy {type(module).__name__}: {summary(error)}") from error


def without_data(module: nn.Module, device: torch.device) -> tuple[nn.Module, Callable[..., Any]]:
    """A copy to trace, and what makes its inputs. Their tensors take no memory."""
    mode = FakeTensorMode(allow_non_fake_inputs=True)

    def fake(tensor: Tensor) -> Tensor:
        with mode:
            hollow = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
            return hollow.requires_grad_(tensor.requires_grad)

    return copy_with(module, fake), lambda inputs: tree_map_only(Tensor, fake, inputs)


def plan_call(
    template: nn.Module,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    communicator: Communicator,
    layout: Layout,
    links: Mapping[str, Link] | None,
) -> Planned:
    """Plan one call of a copy from `without_data`, with its backward phase if that can run."""
    for part in template.modules():
        if getattr(getattr(part, "config", None), "use_cache", False):
            part.config.use_cache = False  # a graph cannot return a transformers cache
    imported = trace(template, args, kwargs)
    graph = imported.graph
    if imported.updates:
        raise ShardingError(
            f"{graph.name} changes {', '.join(imported.updates)} in place, which a parallel module "
            "does only to buffers; change a clone instead"
        )
    train = torch.is_grad_enabled() and any(value.trainable for value in graph.values.values())
    plan = make_plan(graph, communicator.mesh, layout, train=train, links=links)
    for name in (*state_names(plan), *plan.outputs.values()):
        try:
            to_placements(plan.specs[name])
        except ShardingError as error:
            raise ShardingError(f"{name}: {error}, through the layout") from None
    constants = {name: x.to(communicator.device) for name, x in imported.constants.items()}
    return Planned(imported, Executor(plan, communicator), constants)


def state_names(plan: Plan) -> list[str]:
    values = plan.graph.values.values()
    return [value.name for value in values if value.role in ("parameter", "buffer")]


def agreed(communicator: Communicator, plan_here: Callable[[], Planned]) -> Planned:
    """This rank's plan. If any rank has another, or none, all of them raise an error."""
    try:
        planned = plan_here()
    except Exception as error:
        communicator.share((None, summary(error)))
        raise
    lines = _described(planned.executor.plan)
    reports = communicator.share((sha256(repr(lines).encode()).hexdigest(), None))
    ranks = communicator.mesh.device_ids
    for rank, (_, failure) in zip(ranks, reports):
        if failure:
            raise ShardingError(f"rank {rank} cannot plan the module: {failure}")
    for position, report in enumerate(reports):
        if report != reports[0]:
            plans = communicator.share(lines)
            pairs = zip_longest(plans[0], plans[position], fillvalue="nothing more")
            first, other = next(pair for pair in pairs if pair[0] != pair[1])
            raise ShardingError(
                f"the ranks have different plans: rank {ranks[0]} has {first}, where rank "
                f"{ranks[position]} has {other}; give every rank the same module, mesh and "
                "layout, and inputs of the same shapes"
            )
    return planned


def _described(plan: Plan) -> list[str]:
    lines = [f"the mesh {plan.mesh}", "a backward phase" if plan.train else "no backward phase"]
    lines += [f"{name} as {spec}" for name, spec in plan.specs.items()]
    for step in plan.steps:
        if isinstance(step, Move):
            lines += [f"{move.kind} of {step.source} to {move.after}" for move in step.route.steps]
        else:
            # An opaque call's attributes may name this rank's own device.
            attributes = dict(step.attributes) if step.result else ""
            lines.append(f"{step.op} of {dict(step.inputs)} {attributes}")
    return lines
