"""Chooses the process group and the device for a `Mesh`."""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import to_mesh
from shardwise.mesh import Mesh

__all__: list[str] = []


def device_mesh_for(mesh: Mesh, module: nn.Module) -> DeviceMesh:
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise ShardingError(
                "parallelize: there is no process group; start the script with "
                f"torchrun --nproc-per-node {mesh.size}"
            )
        dist.init_process_group()
    held = next(
        (x.device for x in (*module.parameters(), *module.buffers()) if not x.is_meta), None
    )
    served = [pair.partition(":")[0] for pair in dist.get_backend_config().split(",")]
    device_type = choose_device_type(held, served)
    if device_type != "cpu":
        choose_device(torch.get_device_module(device_type), held)
    return to_mesh(mesh, device_type)


def choose_device_type(held: torch.device | None, served: list[str]) -> str:
    """The module's if the process group serves it, else an accelerator that it does, or the CPU."""
    if held is not None and held.type in served:
        return str(held.type)
    accelerators = (kind for kind in served if kind != "cpu")
    return next(
        (kind for kind in accelerators if torch.get_device_module(kind).is_available()), "cpu"
    )


def choose_device(backend: Any, held: torch.device | None) -> None:
    """`DeviceMesh` does this only while nothing is on an accelerator yet."""
    if backend.current_device() == 0:  # any other was chosen by the script
        local_rank = int(os.environ.get("LOCAL_RANK", dist.get_rank()))
        backend.set_device((held and held.index) or local_rank % backend.device_count())
