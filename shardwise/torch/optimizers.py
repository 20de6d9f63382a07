"""What every optimizer's step needs where it meets the parameters of a parallel module."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.optim import optimizer as optimizers

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import spec_of
from shardwise.torch import checkpoint
from shardwise.torch.accumulation import reduce_gradients
from shardwise.torch.communicator import Communicator

__all__: list[str] = []

# These reduce over a parameter's axes, which they get wrong or fail at on a DTensor.
_NEED_WHOLE_TENSORS = frozenset({"Adafactor", "Muon"})

_modules: WeakKeyDictionary[nn.Module, Communicator] = WeakKeyDictionary()
_hidden_gradients: WeakKeyDictionary[Any, list[tuple[Tensor, Tensor]]] = WeakKeyDictionary()


def watch_steps(module: nn.Module, communicator: Communicator) -> None:
    _modules[module] = communicator
    _add_hooks()


@cache
def _add_hooks() -> None:
    optimizers.register_optimizer_step_pre_hook(_before_step)
    optimizers.register_optimizer_step_post_hook(_after_step)


def _before_step(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    owners = {id(p): owner for module, owner in _modules.items() for p in module.parameters()}
    held = [p for group in optimizer.param_groups for p in group["params"]]
    ours = [p for p in held if id(p) in owners and isinstance(p, DTensor)]
    if not ours:
        return None
    if isinstance(optimizer, torch.optim.LBFGS):
        raise ShardingError(
            "LBFGS joins all parameters in one flat tensor, which sharded ones cannot be; use an "
            "optimizer that takes each parameter alone, such as AdamW"
        )
    checkpoint.prepare_optimizer(optimizer, ours, owners)
    for parameter in ours:
        reduce_gradients([parameter], owners[id(parameter)])
    if _NEED_WHOLE_TENSORS.isdisjoint(kind.__name__ for kind in type(optimizer).__mro__):
        return None
    closure = kwargs.get("closure") or next(iter(args[1:]), None)
    with torch.enable_grad():
        loss = closure and closure()
    _step_on_whole_tensors(optimizer, {id(p): owners[id(p)] for p in ours})
    return args[:1], {**kwargs, "closure": lambda: loss}


@torch.no_grad()  # type: ignore[untyped-decorator]
def _step_on_whole_tensors(optimizer: Any, owners: Mapping[int, Communicator]) -> None:
    """One parameter at a time. The step that follows then finds no gradient for it."""
    step = type(optimizer).step.__wrapped__  # without the hooks
    hidden = []
    for group in optimizer.param_groups:
        for parameter in (p for p in group["params"] if id(p) in owners and p.grad is not None):
            communicator = owners[id(parameter)]
            whole = communicator.whole(parameter).clone()
            whole.grad = communicator.whole(parameter.grad)
            alone = {
                "param_groups": [{**group, "params": [whole]}],
                "state": defaultdict(dict, {whole: optimizer.state[parameter]}),
            }
            with patch.dict(vars(optimizer), alone):
                step(optimizer)
            parameter.copy_(communicator.laid_out(whole, spec_of(parameter)))
            hidden.append((parameter, parameter.grad))
    for parameter, _ in hidden:
        parameter.grad = None
    _hidden_gradients[optimizer] = hidden


def _after_step(optimizer: Any, args: object, kwargs: object) -> None:
    for parameter, gradient in _hidden_gradients.pop(optimizer, ()):
        parameter.grad = gradient
