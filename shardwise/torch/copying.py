"""Copies of a module, with other tensors for its parameters and buffers."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from math import nan
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import spec_of
from shardwise.frontend.modules import summary
from shardwise.plan import Plan
from shardwise.torch import checkpoint
from shardwise.torch.communicator import Communicator
from shardwise.torch.overrides import remove_overrides
from shardwise.torch.planning import state_names
from shardwise.torch.tracing.capture import state_of
from shardwise.torch.tracing.state import Variable, attributes_of, is_library

__all__: list[str] = []


def sharded_copy(module: nn.Module, plan: Plan, communicator: Communicator) -> nn.Module:
    """The values are those of the mesh's first rank."""
    state = state_of(module)
    specs = {id(state[name]): plan.specs[name] for name in state_names(plan)}
    on_meta = communicator.share({name for name in state_names(plan) if state[name].is_meta})[0]
    if unloadable := sorted(on_meta - module.state_dict().keys()):
        raise ShardingError(
            f"parallelize: {', '.join(unloadable)} is on the meta device and in no state dict, "
            "so nothing could give it values; make it on a real device"
        )
    without_values = {id(state[name]) for name in on_meta}

    def shard(tensor: Tensor) -> DTensor:
        spec = specs[id(tensor)]
        if id(tensor) not in without_values:
            local = communicator.shard_of(communicator.broadcast(tensor), spec)
        else:  # NaN, so that nobody trains on it before a checkpoint is loaded
            unset = nan if tensor.is_floating_point() else 0
            shape = spec.local_shape(communicator.position)
            local = torch.full(shape, unset, dtype=tensor.dtype, device=communicator.device)
        return communicator.wrap(local, spec)

    copy = copy_with(module, shard)
    for old, new in zip(module.parameters(), copy.parameters()):
        for hook in (old._backward_hooks or {}).values():
            new.register_hook(partial(_on_whole_gradient, hook, communicator, spec_of(new)))
        for hook in (old._post_accumulate_grad_hooks or {}).values():
            new.register_post_accumulate_grad_hook(hook)
    return copy


def _on_whole_gradient(hook: Any, communicator: Communicator, spec: Any, gradient: Tensor) -> Any:
    """A hook that was written for the plain parameter gets a plain gradient."""
    whole = communicator.whole(gradient).clone()
    changed = hook(whole)
    return communicator.laid_out(whole if changed is None else changed, spec)


def plain_copy(parallel: nn.Module, keeps_values: bool = True) -> nn.Module:
    """With whole tensors on the CPU. A rank that only lends its shards need keep none."""
    runner = parallel._shardwise

    def whole(tensor: Tensor) -> Tensor:
        return runner.communicator.whole(tensor).to("cpu" if keeps_values else "meta", copy=True)

    copy = copy_with(parallel, whole)
    copy.__class__ = runner.plain_class
    del copy._shardwise
    checkpoint.remove_hooks(copy)
    for part in copy.modules():
        remove_overrides(part)
    return copy


def copy_with(module: nn.Module, replace: Callable[[Tensor], Tensor]) -> nn.Module:
    """Ties are kept, and closures over the module's parts refer to the copy's."""
    parts, state = list(module.modules()), [*module.parameters(), *module.buffers()]
    own = {id(each) for each in (*parts, *state)}
    held = [item for part in parts for value in vars(part).values() for item in _items(value)]
    memo: dict[int, Any] = {
        id(x): x.detach() for x in held if isinstance(x, Tensor) and not x.is_leaf
    }
    memo |= {
        id(x): replace(x).requires_grad_(x.requires_grad and x.is_leaf) for x in module.buffers()
    }
    memo |= {id(p): nn.Parameter(replace(p), p.requires_grad) for p in module.parameters()}
    for tensor in state:
        vars(memo[id(tensor)]).update(attributes_of(tensor))
    memo |= {id(x): x for part in parts for x in _behind_hooks(part) if id(x) not in own}
    cells: list[tuple[CellType, Any]] = []
    functions = {id(x): x for x in held if isinstance(x, FunctionType)}
    memo |= {key: _with_new_cells(function, own, cells) for key, function in functions.items()}
    try:
        copy = deepcopy(module, memo)
    except Exception as error:  # the module's attributes may raise anything
        raise ShardingError(f"cannot copy {type(module).__name__}: {summary(error)}") from error
    for cell, original in cells:
        cell.cell_contents = memo[id(original)]
    return copy


def _items(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [value]


def _behind_hooks(part: nn.Module) -> Iterator[Any]:
    """Objects to share with the copy: whoever registered a hook looks for its results there."""
    for hook in (*part._forward_pre_hooks.values(), *part._forward_hooks.values()):
        bound = (
            [hook.func, *hook.args, *hook.keywords.values()]
            if isinstance(hook, partial)
            else [hook]
        )
        for value in (x.__self__ if isinstance(x, MethodType) else x for x in bound):
            if isinstance(value, list | dict) or not is_library(type(value).__module__):
                yield value


def _with_new_cells(
    function: FunctionType, own: set[int], cells: list[tuple[CellType, Any]]
) -> Any:
    old = function.__closure__ or ()
    contents = [Variable(cell, "cell_contents").get() for cell in old]
    if own.isdisjoint(map(id, contents)):
        return function
    new = [CellType() if id(value) in own else cell for cell, value in zip(old, contents)]
    cells += [(cell, value) for cell, value in zip(new, contents) if id(value) in own]
    clone = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, tuple(new)
    )
    clone.__kwdefaults__ = function.__kwdefaults__
    vars(clone).update(vars(function))
    return clone
