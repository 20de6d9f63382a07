"""State dicts that `torch.distributed.checkpoint` can save.

It takes each shard for one block of the tensor, so a tensor that is sharded in strides goes out
with plain shards, and comes back to its strides when it is loaded.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_map_only

from shardwise.exchange.dtensor import spec_of
from shardwise.torch.communicator import Communicator

__all__ = ["make_checkpointable"]


def add_hooks(module: nn.Module, communicator: Communicator) -> None:
    def own_tensors(module: nn.Module, prefix: str) -> dict[str, DTensor]:
        options = {"prefix": prefix.removesuffix("."), "remove_duplicate": False}
        return dict([*module.named_parameters(**options), *module.named_buffers(**options)])

    def after_saving(module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
        for name in own_tensors(module, prefix):
            if name in state:
                state[name] = _in_blocks(state[name], communicator)

    def before_loading(module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
        for name, own in own_tensors(module, prefix).items():
            if name in state:
                state[name] = _laid_out_like(own, state[name], communicator)

    module.register_state_dict_post_hook(after_saving)
    module.register_load_state_dict_pre_hook(before_loading)


def make_checkpointable(optimizer: torch.optim.Optimizer) -> None:
    """Do for an optimizer's state dict what a parallel module does for its own.

    Only a layout with strides, such as GPT-2's tensor-parallel one, needs this.
    """
    communicator_of = cache(Communicator)

    def after_saving(_: object, saved: dict[str, Any]) -> dict[str, Any]:
        def in_blocks(tensor: DTensor) -> DTensor:
            return _in_blocks(tensor, communicator_of(tensor.device_mesh))

        return saved | {"state": tree_map_only(DTensor, in_blocks, saved["state"])}

    def after_loading(optimizer: torch.optim.Optimizer) -> None:
        for parameter, state in optimizer.state.items():
            for name, value in state.items():
                if isinstance(value, DTensor):
                    communicator = communicator_of(value.device_mesh)
                    state[name] = _laid_out_like(parameter, value, communicator)

    optimizer.register_state_dict_post_hook(after_saving)
    optimizer.register_load_state_dict_post_hook(after_loading)


def _in_blocks(tensor: DTensor, communicator: Communicator) -> DTensor:
    spec = spec_of(tensor)
    blocks = spec.replace(dims=spec.dims)
    if blocks == spec:
        return tensor
    return communicator.wrap(communicator.shard_of(tensor.detach(), blocks), blocks)


def _laid_out_like(own: DTensor, loaded: Any, communicator: Communicator) -> Any:
    if not isinstance(loaded, Tensor) or loaded.shape != own.shape:
        return loaded  # PyTorch says what is wrong with it
    spec = spec_of(own).replace(dtype=str(loaded.dtype).removeprefix("torch."))
    return communicator.wrap(communicator.shard_of(loaded.detach(), spec), spec)
