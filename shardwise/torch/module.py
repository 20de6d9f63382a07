"""A module that runs its plan."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import wraps
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError
from shardwise.frontend.huggingface import expert_parallel_plan, tensor_parallel_plan
from shardwise.frontend.loading import HF_LAYOUT, load_layout
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike
from shardwise.mesh import Mesh
from shardwise.plan import Layout, Plan, make_plan
from shardwise.resharding import Link
from shardwise.torch import checkpoint, huggingface, optimizers, parts
from shardwise.torch.communicator import Communicator
from shardwise.torch.copying import plain_copy, sharded_copy
from shardwise.torch.devices import device_mesh_for
from shardwise.torch.planning import check_no_pipeline
from shardwise.torch.runner import ORIGINALS, Runner
from shardwise.torch.seeding import track_random_ops

__all__ = ["ParallelModule", "full_module", "parallelize"]

LayoutLike = Layout | str | os.PathLike[str] | None


class ParallelModule(nn.Module):  # type: ignore[misc]
    """What `parallelize` returns. It is an instance of the given module's class too."""

    _shardwise: Runner

    @property
    def plan(self) -> Plan:
        """The plan of the latest call, or of the example before any."""
        return self._shardwise.latest

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return torch.compiler.disable(self._shardwise.run)(self, args, kwargs)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Leave the gradients of the calls in this block unreduced, until a call outside it."""
        before, self._shardwise.reduces = self._shardwise.reduces, False
        try:
            yield
        finally:
            self._shardwise.reduces = before

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise ShardingError(
            "a parallel module holds one rank's shards and its process groups, so it cannot be "
            "pickled; save its state dict with torch.distributed.checkpoint, or call "
            "shardwise.torch.full_module(module) on every rank and save what it returns"
        )

    def __copy__(self) -> "ParallelModule":
        copy = object.__new__(type(self))
        copy.__setstate__(self.__getstate__())
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> "ParallelModule":
        copy = memo[id(self)] = object.__new__(type(self))
        copy.__setstate__(deepcopy(self.__getstate__(), memo))
        optimizers.watch_steps(copy, self._shardwise.communicator)
        return copy


def parallelize(
    module: nn.Module,
    example_inputs: Tensor | Sequence[Any] | Mapping[str, Any],
    mesh: DeviceMesh | Mesh,
    layout: LayoutLike = None,
    *,
    links: Mapping[str, Link] | None = None,
    registry: RegistryLike | None = None,
    recompute: str = "none",
) -> ParallelModule:
    """A copy of a module that holds only this rank's shards, and runs the plan when called.

    Every rank must make this call. The values are those of the mesh's first rank.

    example_inputs: a tensor, a tuple of arguments, or a dict of keyword arguments.
    layout:         a `Layout`, a layout file, the name of a shipped one, or "hf".
    registry:       a generated package's, whose ops shard the operators in their `torch_op`.
    recompute:      "full" checkpoints each layer. The module's own checkpoints are always honoured.
    """
    for given, kinds in (module, [nn.Module]), (mesh, [DeviceMesh, Mesh]):
        if not isinstance(given, tuple(kinds)):
            wanted = " or a ".join(kind.__name__ for kind in kinds)
            raise TypeError(f"parallelize: expected a {wanted}, but got a {type(given).__name__}")
    if any(isinstance(tensor, DTensor) for tensor in (*module.parameters(), *module.buffers())):
        raise ShardingError("parallelize: the module holds DTensors already; give a plain one")
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        raise ShardingError("parallelize: the module holds TorchScript; give it before scripting")
    if "forward" in vars(module):
        raise ShardingError(
            "parallelize: the module's forward is replaced; define it in its class, and call "
            "torch.compile after parallelize"
        )
    args, kwargs = _as_call(example_inputs)
    communicator = Communicator(
        mesh if isinstance(mesh, DeviceMesh) else device_mesh_for(mesh, module)
    )
    planner = _Planner(communicator.mesh, layout, links, recompute)
    runner = Runner(type(module), communicator, planner, registry)
    plan = runner.plan_example(module, args, kwargs)
    parallel: ParallelModule = sharded_copy(module, plan, communicator)
    ORIGINALS.update({parameter: name for name, parameter in module.named_parameters()})
    parts.add_overrides(parallel, communicator, registry)
    parallel.__class__ = _parallel_class(type(module))
    parallel._shardwise = runner
    checkpoint.add_hooks(parallel, communicator)
    optimizers.watch_steps(parallel, communicator)
    track_random_ops(communicator.device.type)
    return parallel


def full_module(module: ParallelModule) -> nn.Module:
    """A plain copy of a parallel module, with whole tensors on the CPU. All ranks must call it."""
    if not isinstance(module, ParallelModule):
        raise TypeError(
            f"full_module: expected a ParallelModule, but got a {type(module).__name__}"
        )
    return plain_copy(module)


def _as_call(inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    if not isinstance(inputs, Tensor | tuple | list):
        raise TypeError(
            f"parallelize: example_inputs is a {type(inputs).__name__}, but it must be a tensor, "
            "a tuple of arguments or a dict of keyword arguments"
        )
    return (inputs,) if isinstance(inputs, Tensor) else tuple(inputs), {}


def _parallel_class(plain: type[nn.Module]) -> type:
    """With the plain class's name and signature, by which libraries find their way."""

    @wraps(plain.forward)
    def forward(self: ParallelModule, *args: Any, **kwargs: Any) -> Any:
        return ParallelModule.forward(self, *args, **kwargs)

    names = {"__module__": plain.__module__, "__qualname__": plain.__qualname__}
    members = {**names, "forward": forward, **huggingface.methods_for(plain)}
    return type(plain.__name__, (ParallelModule, plain), members)


class _Planner:
    """Reads the layout when it is first needed, so that a failure reaches every rank."""

    def __init__(
        self, mesh: Mesh, layout: LayoutLike, links: Mapping[str, Link] | None, recompute: str
    ) -> None:
        self._mesh, self._layout, self._links, self._recompute = mesh, layout, links, recompute

    def __call__(self, module: nn.Module, graph: Graph, train: bool) -> Plan:
        if not isinstance(self._layout, Layout):
            name = None if self._layout is None else os.fspath(self._layout)
            is_hf = name == HF_LAYOUT and hasattr(module, "tp_plan")
            plans = (tensor_parallel_plan(module), expert_parallel_plan(module)) if is_hf else ()
            self._layout = load_layout(name, *plans)
        check_no_pipeline(self._mesh, self._layout)
        return make_plan(
            graph,
            self._mesh,
            self._layout,
            train=train,
            links=self._links,
            recompute=self._recompute,
        )
