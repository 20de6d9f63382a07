"""Checks once that the ranks along the model axes can work together."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from shardwise.errors import ShardingError
from shardwise.resharding.shards import group_of
from shardwise.torch.agreement import checksum
from shardwise.torch.communicator import Communicator
from shardwise.torch.seeding import mixed

__all__: list[str] = []


def check_first_call(module: nn.Module, communicator: Communicator, axes: Sequence[str]) -> None:
    """They need the same inputs, and are given the same generators, for dropout."""

    def check(_: nn.Module, args: Any, kwargs: Any) -> None:
        with _disable_current_modes():
            _compare(communicator, axes, tree_leaves((args, kwargs)))
        handle.remove()

    handle = module.register_forward_pre_hook(
        torch.compiler.disable(check), with_kwargs=True, prepend=True
    )


def _compare(communicator: Communicator, axes: Sequence[str], inputs: list[Any]) -> None:
    device, mesh = communicator.device, communicator.mesh
    plain = [x for x in inputs if isinstance(x, Tensor) and not isinstance(x, DTensor)]
    generators = [torch] if device.type == "cpu" else [torch, torch.get_device_module(device)]
    own = mixed(*map(checksum, plain)), [each.get_rng_state() for each in generators]
    found = communicator.share(own)
    for position in range(mesh.size):
        first = min(group_of(mesh, axes, position))
        if found[position][0] != found[first][0]:
            ranks = mesh.device_ids[first], mesh.device_ids[position]
            raise ShardingError(
                f"ranks {ranks[0]} and {ranks[1]} were given different inputs, but they differ "
                f"only along {','.join(axes)}, where ranks share their examples; split the batch "
                "along the mesh axes that shard it, as by device_mesh['dp'].get_local_rank()"
            )
    for each, state in zip(generators, found[min(group_of(mesh, axes, communicator.position))][1]):
        each.set_rng_state(state)
