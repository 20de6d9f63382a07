"""Keeps the methods of submodules working, now that their parameters are DTensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_leaves, tree_map_only

from shardwise.exchange.dtensor import spec_of
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike
from shardwise.plan import Layout, Plan, make_plan
from shardwise.torch.communicator import Communicator
from shardwise.torch.overrides import Override, Substitution
from shardwise.torch.runner import Runner
from shardwise.torch.tracing.capture import state_of

__all__: list[str] = []

_INITIALIZERS = "reset_parameters", "_reset_parameters", "_init_weights"

_Method = Callable[..., Any]


def add_overrides(
    root: nn.Module, communicator: Communicator, registry: RegistryLike | None
) -> None:
    as_stored = partial(_plan_as_stored, communicator)
    for part in root.modules():
        runs = dict.fromkeys(_INITIALIZERS, partial(_initialize, communicator))
        if part is not root and state_of(part):
            runner = Runner(type(part), communicator, as_stored, registry)
            runs["forward"] = partial(_forward, runner)
        for name, run in runs.items():
            if hasattr(type(part), name) and name not in vars(part):
                vars(part)[name] = Override(part, name, run)


def _forward(
    runner: Runner, part: nn.Module, method: _Method, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """A submodule that is called alone, as an encoder may be, has plans of its own."""
    if any(isinstance(leaf, DTensor) for leaf in tree_leaves((args, kwargs))):
        return method(*args, **kwargs)  # by DTensor's rules
    return tree_map_only(DTensor, DTensor.full_tensor, runner.run(part, args, kwargs))


def _plan_as_stored(communicator: Communicator, part: nn.Module, graph: Graph, train: bool) -> Plan:
    held = {name: x for name, x in part.named_parameters() if isinstance(x, DTensor) and x.ndim}
    layout = Layout(parameters={name: list(map(list, spec_of(x).cuts)) for name, x in held.items()})
    return make_plan(graph, communicator.mesh, layout, train=train)


def _initialize(
    communicator: Communicator,
    part: nn.Module,
    method: _Method,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """On whole tensors, since a write to a slice of a DTensor may go to a copy."""
    gathered: dict[int, tuple[DTensor, Tensor]] = {}

    def whole(tensor: Tensor) -> Tensor:
        if isinstance(tensor, DTensor) and id(tensor) not in gathered:
            gathered[id(tensor)] = tensor, communicator.whole(tensor).clone()
        return gathered[id(tensor)][1] if id(tensor) in gathered else tensor

    with Substitution(whole):
        result = method(*args, **kwargs)
    with torch.no_grad():
        for tensor, values in gathered.values():
            tensor.copy_(communicator.laid_out(communicator.broadcast(values), spec_of(tensor)))
    return result
