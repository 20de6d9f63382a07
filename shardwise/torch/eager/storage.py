"""Gives a module's parameters to FSDP2, each with the mesh axes that the plan stores it on."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.utils.weak import WeakIdKeyDictionary

from shardwise.cost.job import PRECISIONS, Job
from shardwise.errors import ShardingError
from shardwise.exchange._common import dtype_name
from shardwise.exchange.dtensor import to_mesh, to_placements
from shardwise.mesh import Mesh
from shardwise.plan.specs import sharding_axes
from shardwise.spec import TensorSpec
from shardwise.torch.communicator import Communicator
from shardwise.torch.eager.reading import Reading, Storage, is_within

__all__: list[str] = []

_meshes = WeakIdKeyDictionary()  # by device mesh: each has process groups, which are never freed


def submesh(communicator: Communicator, **merged: Sequence[str]) -> DeviceMesh:
    """A mesh in which each axis stands for any number of the device mesh's."""
    device_mesh, mesh = communicator.device_mesh, communicator.mesh
    if [len(axes) for axes in merged.values()] == [1]:
        return device_mesh[next(iter(merged.values()))[0]]
    known, key = _meshes.setdefault(device_mesh, {}), repr(merged)
    if key not in known:
        taken = [axis for axes in merged.values() for axis in axes]
        groups = {"others": [axis for axis in mesh.names if axis not in taken], **merged}
        order = [mesh.names.index(axis) for axes in groups.values() for axis in axes]
        sizes = {name: prod(mesh.axes[axis] for axis in axes) for name, axes in groups.items()}
        ranks = device_mesh.mesh.permute(order).flatten().tolist()
        known[key] = to_mesh(Mesh(sizes, ranks), device_mesh.device_type)[tuple(merged)]
    return known[key]


class Store:
    """`model_mesh` is that of the DTensors that `forward` sees, if it sees any."""

    def __init__(
        self, module: nn.Module, reading: Reading, communicator: Communicator, job: Job
    ) -> None:
        self._module, self._reading, self._communicator = module, reading, communicator
        also = reading.data_axes if job.zero else ()
        self.storages = {name: reading.storage(name, also) for name, _ in module.named_parameters()}
        self._left = dict(self.storages)
        self._reshards = False if job.zero in (1, 2) else None  # None: all but the root
        self._dtype, self._policy = None, MixedPrecisionPolicy()
        if precision := job.precision and PRECISIONS[job.precision]:
            self._dtype = getattr(torch, precision.dtype)
            if precision.is_mixed:
                self._policy = MixedPrecisionPolicy(self._dtype, reduce_dtype=torch.float32)
                self._dtype = torch.float32
        self._has_fsdp = bool(
            reading.data_axes
            or self._policy.param_dtype
            or any(each.shard_axes for each in self.storages.values())
        )
        self.model_mesh: DeviceMesh | None = None
        if reading.model_axes or not self._has_fsdp:
            axes = reading.model_axes or communicator.mesh.names
            self.model_mesh = communicator.device_mesh[axes]
        self._mesh_infos: dict[object, Any] = {}

    def check_dtypes(self, units: Sequence[str]) -> None:
        """FSDP2 would fail at the first call."""
        found: dict[str, dict[torch.dtype, str]] = {}
        for name, parameter in self._module.named_parameters():
            if self._has_fsdp and not self._dtype and parameter.requires_grad and parameter.ndim:
                unit = next(unit for unit in units if is_within(name, unit))
                found.setdefault(unit, {}).setdefault(parameter.dtype, name)
        for names in found.values():
            if len(names) > 1:
                pair = " and ".join([f"{name} is {dtype}" for dtype, name in names.items()])
                raise ShardingError(
                    f"apply_plan: {pair}, but FSDP2 trains a block in one dtype; cast the module, "
                    "or give job=Job(precision=...)"
                )

    def shard(self, path: str) -> None:
        """The parameters of one module that no earlier one had. A device holds no others whole."""
        unit = self._module.get_submodule(path)
        new: dict[int, nn.Parameter] = {}  # by the `id` of the old one, so that ties are kept
        storages: dict[int, Storage] = {}
        old = [(name, x) for name, x in unit.named_parameters(path) if name in self._left]
        for name, parameter in old:
            storage = self._left.pop(name)
            new[id(parameter)] = made = self._parameter(parameter, storage)
            storages[id(made)] = storage
        held = {}
        for part in unit.modules():
            for name, x in list(part.named_parameters(recurse=False, remove_duplicate=False)):
                if id(x) in new:
                    setattr(part, name, new[id(x)])
                    held[id(part), name] = storages[id(new[id(x)])]
        if self._has_fsdp or not path:  # the root has FSDP2's methods in any case
            self._fully_shard(unit, storages)
            for group in unit._get_fsdp_state()._fsdp_param_groups:
                for managed in group.fsdp_params:
                    place = managed._module_info
                    self._describe(managed, held[id(place.module), place.param_name])

    def _parameter(self, whole: Tensor, storage: Storage) -> nn.Parameter:
        """What this rank computes with, from the first rank's values."""
        communicator = self._communicator
        dtype = self._dtype if self._dtype and whole.is_floating_point() else whole.dtype
        if whole.is_meta:
            shard = whole.new_empty(storage.used.local_shape(communicator.position), dtype=dtype)
        else:
            spec = storage.used.replace(dtype=dtype_name(dtype))
            shard = communicator.shard_of(communicator.broadcast(whole), spec)
        if not self._has_fsdp:
            described = _dtensor_spec(communicator.device_mesh, storage.stored, dtype)
            shard = DTensor(shard, described, requires_grad=False)
        parameter = nn.Parameter(shard, whole.requires_grad)
        if self._reading.data_axes and whole.requires_grad and not whole.ndim:
            mesh = submesh(communicator, shard=self._reading.data_axes)
            parameter.register_hook(partial(_averaged, mesh))  # FSDP2 takes no scalar
        return parameter

    def _fully_shard(self, unit: nn.Module, storages: Mapping[int, Storage]) -> None:
        from torch.distributed.fsdp._fully_shard._fsdp_common import ShardPlacementResult

        def placement(parameter: nn.Parameter) -> Any:
            storage = storages[id(parameter)]
            return ShardPlacementResult(Shard(storage.dim), self._mesh_info(storage))

        fully_shard(
            unit,
            mesh=submesh(self._communicator, shard=self._reading.data_axes),
            shard_placement_fn=placement,
            ignored_params={x for x in unit.parameters() if not (self._has_fsdp and x.ndim)},
            mp_policy=self._policy,
            reshard_after_forward=self._reshards,
        )

    def _mesh_info(self, storage: Storage) -> Any:
        from torch.distributed.fsdp._fully_shard._fsdp_common import FSDPMeshInfo, HSDPMeshInfo

        taken, shard = sharding_axes(storage.stored), storage.shard_axes
        replicate = tuple(axis for axis in self._reading.data_axes if axis not in taken)
        if (replicate, shard) not in self._mesh_infos:
            self._mesh_infos[replicate, shard] = (
                HSDPMeshInfo(submesh(self._communicator, replicate=replicate, shard=shard), 1, 0)
                if replicate
                else FSDPMeshInfo(submesh(self._communicator, shard=shard), 0)
            )
        return self._mesh_infos[replicate, shard]

    def _describe(self, managed: Any, storage: Storage) -> None:
        """FSDP2 knows only the shard that it was given, and only its own axes of the mesh.

        Clipping, optimizers and checkpoints need whole parameters, all on one mesh.
        """
        old = managed.sharded_param
        managed._sharding_spec = _dtensor_spec(
            self._communicator.device_mesh, storage.stored, old.dtype
        )
        shard = managed.to_sharded_dtensor(old._local_tensor.detach())
        managed.sharded_param = nn.Parameter(shard, old.requires_grad)
        managed._setattr_on_modules(managed.sharded_param)
        used = self._reading.on_model_mesh(storage.used)
        if not used.is_replicated:
            managed.is_dtensor = True
            managed._unsharded_dtensor_spec = _dtensor_spec(self.model_mesh, used, old.dtype)


def _dtensor_spec(mesh: DeviceMesh, spec: TensorSpec, dtype: torch.dtype) -> DTensorSpec:
    strides = torch.empty(spec.shape, device="meta").stride()
    return DTensorSpec(
        mesh, to_placements(spec), TensorMeta(torch.Size(spec.shape), strides, dtype)
    )


def _averaged(mesh: DeviceMesh, gradient: Tensor) -> Tensor:
    return collectives.wait_tensor(collectives.all_reduce(gradient / mesh.size(), "sum", mesh))
