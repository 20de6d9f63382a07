"""A module that runs its plan."""

import os
from collections.abc import Mapping, Sequence
from math import nan
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.utils._pytree import tree_flatten

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import to_mesh
from shardwise.frontend.huggingface import tensor_parallel_plan
from shardwise.frontend.loading import HF_LAYOUT, load_layout
from shardwise.mesh import Mesh
from shardwise.plan import Layout, Plan
from shardwise.resharding import Link
from shardwise.torch import checkpoint
from shardwise.torch.autograd import run_plan
from shardwise.torch.communicator import Communicator
from shardwise.torch.planning import (
    Planned,
    agreed,
    copy_with,
    plan_call,
    state_names,
    without_data,
)

__all__ = ["ParallelModule", "parallelize"]

_MAX_PLANS = 16
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_state_dict_hooks")

LayoutLike = Layout | str | os.PathLike[str] | None


class ParallelModule(nn.Module):  # type: ignore[misc]
    """What `parallelize` returns. It is an instance of the given module's class too."""

    _shardwise: "_Runner"

    @property
    def plan(self) -> Plan:
        """The plan of the latest call, or of the example before any."""
        return self._shardwise.latest.executor.plan

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._shardwise.run(self, args, kwargs)


def parallelize(
    module: nn.Module,
    example_inputs: Tensor | Sequence[Any] | Mapping[str, Any],
    mesh: DeviceMesh | Mesh,
    layout: LayoutLike = None,
    *,
    links: Mapping[str, Link] | None = None,
) -> ParallelModule:
    """A copy of a module that holds only this rank's shards, and runs the plan when called.

    Every rank must make this call. The values are those of the mesh's first rank.

    example_inputs: a tensor, a tuple of arguments, or a dict of keyword arguments.
    layout:         a `Layout`, a layout file, the name of a shipped one, or "hf".
    """
    for given, kinds in (module, [nn.Module]), (mesh, [DeviceMesh, Mesh]):
        if not isinstance(given, tuple(kinds)):
            wanted = " or a ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"parallelize: expected a {wanted}, but got a {type(given).__name__}")
    if any(isinstance(tensor, DTensor) for tensor in (*module.parameters(), *module.buffers())):
        raise ShardingError("parallelize: the module holds DTensors already; give a plain one")
    if "forward" in vars(module):
        raise ShardingError("parallelize: the module's forward is replaced; define it in its class")
    args, kwargs = _as_call(example_inputs)
    communicator = Communicator(
        mesh if isinstance(mesh, DeviceMesh) else _device_mesh(mesh, module)
    )
    runner = _Runner(type(module), communicator, layout, links)
    plan = runner.planned(module, args, kwargs).executor.plan
    parallel: ParallelModule = _sharded_copy(module, plan, communicator)
    parallel.__class__ = type(
        f"Parallel{type(module).__name__}", (ParallelModule, type(module)), {}
    )
    parallel._shardwise = runner
    checkpoint.add_hooks(parallel, communicator)
    return parallel


def _as_call(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if not isinstance(inputs, Tensor | tuple | list):
        raise TypeError(
            f"parallelize: example_inputs is a {type(inputs).__name__}, but it must be a tensor, "
            "a tuple of arguments or a dict of keyword arguments"
        )
    return (inputs,) if isinstance(inputs, Tensor) else tuple(inputs), {}


def _device_mesh(mesh: Mesh, module: nn.Module) -> DeviceMesh:
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise ShardingError(
                "parallelize: there is no process group; start the script with "
                f"torchrun --nproc-per-node {mesh.size}"
            )
        dist.init_process_group()
    return to_mesh(mesh, next((p.device.type for p in module.parameters() if not p.is_meta), "cpu"))


def _sharded_copy(module: nn.Module, plan: Plan, communicator: Communicator) -> nn.Module:
    specs = {id(_state_tensor(module, name)): plan.specs[name] for name in state_names(plan)}
    on_meta = {name for name in state_names(plan) if _state_tensor(module, name).is_meta}
    on_meta = communicator.share(on_meta)[0]
    if unloadable := sorted(on_meta - module.state_dict().keys()):
        raise ShardingError(
            f"parallelize: {', '.join(unloadable)} is on the meta device and in no state dict, "
            "so nothing could give it values; make it on a real device"
        )
    without_values = {id(_state_tensor(module, name)) for name in on_meta}

    def shard(tensor: Tensor) -> DTensor:
        spec = specs[id(tensor)]
        if id(tensor) not in without_values:
            local = communicator.shard_of(communicator.broadcast(tensor), spec)
        else:  # NaN, so that nobody trains on it before a checkpoint is loaded
            shape, unset = spec.local_shape(communicator.position), (
                nan if tensor.is_floating_point() else 0
            )
            local = torch.full(shape, unset, dtype=tensor.dtype, device=communicator.device)
        return communicator.wrap(local, spec)

    return copy_with(module, shard)


def _state_tensor(module: nn.Module, name: str) -> Tensor:
    owner, _, attribute = name.rpartition(".")
    return getattr(module.get_submodule(owner), attribute)


class _Runner:
    """Keeps a plan for each kind of call that a module has had."""

    latest: Planned

    def __init__(
        self,
        module_class: type,
        communicator: Communicator,
        layout: LayoutLike,
        links: Mapping[str, Link] | None,
    ) -> None:
        self._class, self._communicator = module_class, communicator
        self._layout, self._links = layout, links
        self._plans: dict[object, Planned] = {}
        self._seed = communicator.share(int(torch.randint(1 << 62, (), device="cpu")))[0]

    def __deepcopy__(self, memo: object) -> "_Runner":
        return self  # it holds no state of the module, and process groups cannot be copied

    def run(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        imported, executor, constants = self.planned(module, args, kwargs)
        state = {name: _state_tensor(module, name) for name in state_names(executor.plan)}
        self._seed += 1
        sources = state | constants | imported.inputs(args, kwargs)
        outputs, updates = run_plan(executor, sources, self._seed)
        for name, shard in updates.items():
            held, spec = self._communicator.unwrap(state[name])
            held.copy_(self._communicator.move(shard, executor.plan.specs[name], spec))
        return imported.result(outputs)

    def planned(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Planned:
        kind = self._kind_of_call(module, args, kwargs)
        planned = self._plans.get((kind, True))  # a plan that trains serves inference too
        key = kind, torch.is_grad_enabled()
        if planned is None and key not in self._plans:
            if len(self._plans) == _MAX_PLANS:
                del self._plans[next(iter(self._plans))]
            self._plans[key] = agreed(self._communicator, lambda: self._plan(module, args, kwargs))
        self.latest = planned or self._plans[key]
        return self.latest

    def _plan(self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Planned:
        template, hollow = without_data(module, self._communicator.device)
        template.__class__ = self._class
        for hooks in _HOOKS:  # the parallel module runs these itself
            getattr(template, hooks).clear()
        if not isinstance(self._layout, Layout):
            name = None if self._layout is None else os.fspath(self._layout)
            is_hf = name == HF_LAYOUT and hasattr(module, "tp_plan")
            self._layout = load_layout(name, tensor_parallel_plan(module) if is_hf else {})
        args, kwargs = hollow((tuple(args), dict(kwargs)))
        return plan_call(template, args, kwargs, self._communicator, self._layout, self._links)

    def _kind_of_call(
        self, module: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> object:
        """All that a graph depends on."""
        leaves, tree = tree_flatten((tuple(args), dict(sorted(kwargs.items()))))
        device_type = self._communicator.device.type
        return (
            tree,
            tuple(
                (x.shape, x.dtype, x.requires_grad) if isinstance(x, Tensor) else repr(x)
                for x in (*leaves, *module.parameters())
            ),
            tuple(part.training for part in module.modules()),
            torch.is_autocast_enabled(device_type) and torch.get_autocast_dtype(device_type),
        )
