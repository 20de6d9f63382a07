"""State dicts that `torch.distributed.checkpoint` can save and load.

It takes each shard for one block of the tensor, so a tensor that is sharded in strides goes out
with plain shards, and comes back to its strides when it is loaded.
"""

from collections.abc import Mapping, Sequence
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn
from torch.distributed import _state_dict_utils
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._pytree import tree_map_only

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import spec_of
from shardwise.torch.communicator import Communicator

__all__ = ["make_checkpointable"]

_checkpointable: WeakSet[torch.optim.Optimizer] = WeakSet()
# Per module: the copies in its latest state dict, with the versions that they had.
_copies: WeakKeyDictionary[nn.Module, dict[str, tuple[DTensor, int]]] = WeakKeyDictionary()


def add_hooks(module: nn.Module, communicator: Communicator) -> None:
    module.register_state_dict_post_hook(_Hook(_after_saving, communicator))
    module.register_load_state_dict_pre_hook(_Hook(_before_loading, communicator))
    _mend_broadcast_loading()


class _Hook(partial[None]):
    """One of ours, which a plain copy of the module leaves out."""


def remove_hooks(module: nn.Module) -> None:
    for hooks in module._state_dict_hooks, module._load_state_dict_pre_hooks:
        for key in [
            key for key, hook in hooks.items() if isinstance(getattr(hook, "hook", hook), _Hook)
        ]:
            del hooks[key]


def check_nothing_is_half_loaded(module: nn.Module) -> None:
    for name, (copy, version) in _copies.pop(module, {}).items():
        if _version(copy) != version:
            raise ShardingError(
                f"{name} was changed in a state dict, which has only a copy of it, as it is "
                "sharded in strides; give that state dict to load_state_dict"
            )


def _own_tensors(module: nn.Module, prefix: str) -> dict[str, DTensor]:
    options = {"prefix": prefix.removesuffix("."), "remove_duplicate": False}
    named = (*module.named_parameters(**options), *module.named_buffers(**options))
    return {name: tensor for name, tensor in named if isinstance(tensor, DTensor)}


def _after_saving(
    communicator: Communicator, module: nn.Module, state: dict[str, Any], prefix: str, _: object
) -> None:
    _copies[module] = {}
    for name in _own_tensors(module, prefix):
        if name in state and (copy := _in_blocks(state[name], communicator)) is not state[name]:
            state[name], _copies[module][name] = copy, (copy, _version(copy))


def _before_loading(
    communicator: Communicator, module: nn.Module, state: dict[str, Any], prefix: str, *_: object
) -> None:
    _copies.pop(module, None)
    for name, own in _own_tensors(module, prefix).items():
        if name in state:
            state[name] = _laid_out_like(own, state[name], communicator)


def _version(tensor: DTensor) -> int:
    return -1 if tensor.is_inference() else int(tensor._version + tensor._local_tensor._version)


@cache
def _mend_broadcast_loading() -> None:
    """With `broadcast_from_rank0`, PyTorch writes one block of each tensor straight into its shard.

    No hook sees the whole tensor, so its function is wrapped to hand over strided shards itself.
    """
    distribute = _state_dict_utils._distribute_tensors

    @wraps(distribute)
    def distribute_tensors(
        state: dict[str, Any], keys: list[str], *args: Any, **kwargs: Any
    ) -> None:
        for key in keys:
            match state.get(key):
                case DTensor() as own, whole if any(
                    type(p) is _StridedShard for p in own.placements
                ):
                    state[key] = distribute_tensor(
                        whole, own.device_mesh, own.placements, src_data_rank=None
                    )
        distribute(state, keys, *args, **kwargs)

    _state_dict_utils._distribute_tensors = distribute_tensors


def make_checkpointable(optimizer: torch.optim.Optimizer) -> None:
    """Do for an optimizer's state dict what a parallel module does for its own.

    Only a layout with strides, such as GPT-2's tensor-parallel one, needs this. An optimizer's
    first step does it too.
    """
    if optimizer in _checkpointable:
        return
    _checkpointable.add(optimizer)
    communicator_of = cache(Communicator)

    def after_saving(_: object, saved: dict[str, Any]) -> dict[str, Any]:
        def in_blocks(tensor: DTensor) -> DTensor:
            return _in_blocks(tensor, communicator_of(tensor.device_mesh))

        return saved | {"state": tree_map_only(DTensor, in_blocks, saved["state"])}

    def after_loading(optimizer: torch.optim.Optimizer) -> None:
        for parameter, state in optimizer.state.items():
            if isinstance(parameter, DTensor):
                _lay_out_state(parameter, state, communicator_of(parameter.device_mesh))

    optimizer.register_state_dict_post_hook(after_saving)
    optimizer.register_load_state_dict_post_hook(after_loading)


def prepare_optimizer(
    optimizer: torch.optim.Optimizer,
    parameters: Sequence[DTensor],
    owners: Mapping[int, Communicator],
) -> None:
    """Before its first step, by when it may have loaded a state."""
    if optimizer not in _checkpointable:
        make_checkpointable(optimizer)
        for parameter in parameters:
            _lay_out_state(parameter, optimizer.state.get(parameter, {}), owners[id(parameter)])


def _lay_out_state(parameter: DTensor, state: dict[str, Any], communicator: Communicator) -> None:
    for name, value in state.items():
        if isinstance(value, DTensor):
            state[name] = _laid_out_like(parameter, value, communicator)


def _in_blocks(tensor: DTensor, communicator: Communicator) -> DTensor:
    spec = spec_of(tensor)
    blocks = spec.replace(dims=spec.dims)
    return tensor if blocks == spec else communicator.laid_out(tensor, blocks)


def _laid_out_like(own: DTensor, loaded: Any, communicator: Communicator) -> Any:
    if not isinstance(loaded, Tensor) or loaded.shape != own.shape:
        return loaded  # PyTorch says what is wrong with it
    spec = spec_of(own).replace(dtype=str(loaded.dtype).removeprefix("torch."))
    return communicator.laid_out(loaded, spec)
