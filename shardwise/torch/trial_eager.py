"""Lets a trial treat a module under `apply_plan` as one that takes and gives the whole batch."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

from torch import Tensor, nn
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from shardwise.errors import ShardingError
from shardwise.plan import Plan
from shardwise.torch.communicator import Communicator
from shardwise.torch.eager import apply_plan
from shardwise.torch.eager.placing import axis_of
from shardwise.torch.eager.reading import Reading
from shardwise.torch.eager.wrapping import wrapped

__all__: list[str] = []


def applied(module: nn.Module, plan: Plan, communicator: Communicator) -> Callable[..., Any]:
    """Shards the module. The function that it gives makes no collective besides the module's."""
    mesh = communicator.mesh
    axes = Reading(plan, mesh, module).data_axes
    count = prod(mesh.axes[axis] for axis in axes)
    apply_plan(module, plan, communicator.device_mesh)

    def own_part(name: str, x: Tensor) -> Tensor:
        if len(x) % count:
            raise ShardingError(
                f"{name} has {len(x)} examples, which {count} ranks cannot share equally, and "
                f"FSDP2 weighs all ranks alike; give a --batch that is a multiple of {count}"
            )
        spec = communicator.unwrap(x)[1]
        return communicator.shard_of(x, spec.replace(dims=[axes, *spec.dims[1:]]))

    def of_all_ranks(label: str, x: Tensor) -> Tensor:
        shape = plan.specs[plan.outputs[label]].shape
        cut = next((dim for dim, size in enumerate(shape) if size != x.shape[dim]), None)
        placements: dict[str, Placement] = dict.fromkeys(mesh.names, Replicate())
        if isinstance(x, DTensor) and cut not in map(axis_of, x.placements):
            placements |= zip(x.device_mesh.mesh_dim_names, x.placements)
            x = x.to_local()
        x = x.full_tensor() if isinstance(x, DTensor) else x.view_as(x)
        if cut is not None and x.requires_grad:  # their gradients add up, but FSDP2 takes the mean
            x.register_hook(lambda gradient: gradient * count)
        if cut is not None or x.is_floating_point():
            placements |= dict.fromkeys(axes, Partial("avg") if cut is None else Shard(cut))
        return wrapped(x, communicator.device_mesh, tuple(placements.values()), shape)

    def call(**inputs: Any) -> Mapping[str, Tensor]:
        own = {k: own_part(k, x) if isinstance(x, Tensor) else x for k, x in inputs.items()}
        made = module(**own).items()
        return {label: of_all_ranks(label, x) for label, x in made if isinstance(x, Tensor)}

    return call
