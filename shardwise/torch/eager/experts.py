"""Expert parallelism: tokens travel to their experts, on which the module's own code runs."""

from collections.abc import Sequence
from functools import wraps
from inspect import signature
from math import prod
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import Partial, Shard

from shardwise.resharding.shards import group_of
from shardwise.torch.communicator import Communicator
from shardwise.torch.eager.placing import Placer, axis_of, placements_of
from shardwise.torch.eager.reading import Experts
from shardwise.torch.eager.storage import submesh
from shardwise.torch.eager.wrapping import WHOLE
from shardwise.torch.routing import Peers, Router

__all__: list[str] = []


class ExpertParallel:
    """Takes over a module whose `forward` has tokens, their experts and those experts' weights."""

    def __init__(
        self,
        module: nn.Module,
        experts: Experts,
        communicator: Communicator,
        data_axes: Sequence[str],
        placer: Placer | None,
    ) -> None:
        self._module, self._experts, self._placer = module, experts, placer
        self._forward, mesh = module.forward, communicator.mesh
        spec, axes = mesh.tensor([module.num_experts], [experts.axes]), experts.routed_axes
        group = group_of(mesh, axes, communicator.position)
        held = {peer: spec.local_ranges(peer)[0][0] for peer in group}
        self._peers = Peers([*held.values()], held[communicator.position], axes)
        self._group = submesh(communicator, shard=axes).get_group() if axes else None
        # An expert gets the gradients of these ranks' losses, where FSDP2 would give their mean.
        self._scale = 1 / prod(mesh.axes[axis] for axis in axes if axis in data_axes)
        bind = signature(self._forward).bind

        @wraps(self._forward)
        def forward(*args: Any, **kwargs: Any) -> Tensor:
            with torch._C.DisableTorchFunction():
                return self._run(*bind(*args, **kwargs).args)

        module.forward = torch.compiler.disable(forward)  # its sizes depend on the data

    def _run(self, x: Tensor, index: Tensor, weights: Tensor) -> Tensor:
        parameters, placer = dict(self._module.named_parameters()), self._placer
        if placer is None:
            return self._routed(x, index, weights, parameters)
        experts, names = self._experts, placer.mesh.mesh_dim_names
        holding = [
            any(own[at] != WHOLE for own in experts.layouts.values()) for at in range(len(names))
        ]
        wanted = []
        for axis, holds, had in zip(names, holding, placements_of(x) or placer.replicated):
            travels = axis in experts.routed_axes
            stays = axis_of(had) == 0 and (travels or not holds)
            wanted.append(had if stays else Shard(0) if travels else WHOLE)
        tokens = placer.fitting(tuple(wanted), x.shape)
        layouts = [tokens] * 3 + [experts.layouts[name] for name in parameters]
        own, index, weights, *shards = placer.shards(
            [x, index, weights, *parameters.values()], layouts
        )
        for axis, placement, at in zip(names, tokens, placer.coordinate):
            if at and axis in experts.routed_axes and placement == WHOLE:
                index = torch.full_like(index, -1)  # too few to share out, so the first sends all
        out = self._routed(own, index, weights, dict(zip(parameters, shards)))
        terms = [Partial() if holds and p == WHOLE else p for holds, p in zip(holding, tokens)]
        return placer.joined(out, tuple(terms), {0: len(x)})

    def _routed(
        self, x: Tensor, index: Tensor, weights: Tensor, parameters: dict[str, Tensor]
    ) -> Tensor:
        router, count = Router(self._peers, self._all_to_all, index), len(self._peers.own)
        rows = router.dispatch(x.unsqueeze(1).expand(-1, index.shape[1], -1))
        # A spare row keeps a rank that gets no token in the backward pass, and in its collectives.
        rows = torch.cat([rows.new_zeros(1, rows.shape[1]), rows])
        sizes = torch.tensor([router.sizes[0] + 1, *router.sizes[1:]], device=x.device)
        chosen = torch.arange(count, device=x.device).repeat_interleave(
            sizes, output_size=len(rows)
        )
        scaled = {
            name: _ScaledGradient.apply(each, self._scale) for name, each in parameters.items()
        }
        with (
            patch.dict(self._module._parameters, scaled),
            patch.object(self._module, "num_experts", count),
        ):
            results = self._forward(rows, chosen.unsqueeze(1), weights.new_ones(len(rows), 1))
        return (router.combine(results[1:]) * weights.unsqueeze(-1)).sum(1).to(results.dtype)

    def _all_to_all(
        self, rows: Tensor, sent: Sequence[int], received: Sequence[int], axes: Sequence[str]
    ) -> Tensor:
        return _AllToAll.apply(rows, list(sent), list(received), self._group)


class _AllToAll(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, rows: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        ctx.way_back = received, sent, group
        out = rows.new_empty(sum(received), *rows.shape[1:])
        dist.all_to_all_single(out, rows.contiguous(), received, sent, group)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _AllToAll.apply(grad, *ctx.way_back), None, None, None


class _ScaledGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: float) -> Tensor:
        ctx.scale = scale
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * ctx.scale, None
