"""Watches what a process really asks of `torch.distributed`, with no knowledge of any plan."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from shardwise.exchange.dtensor import from_mesh

__all__ = ["Observed", "observe"]

_NAMESPACES = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "_dtensor")
_NOT_TRANSFERS = ("wait_tensor", "_wrap_tensor_autograd", "check_for_nan")
_KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")


class Observed(NamedTuple):
    """A collective that this rank took part in."""

    kind: str  # as in a plan; PyTorch's name for any other, such as a broadcast
    mesh_axes: tuple[str, ...]  # along which its ranks differ
    bytes: int  # the larger of what this rank passed in and got out


class observe(TorchDispatchMode):  # type: ignore[misc]
    """Records the collectives of a `with` block, DTensor's too, in the list `collectives`."""

    def __init__(self, device_mesh: DeviceMesh) -> None:
        super().__init__()
        self.collectives: list[Observed] = []
        self._received: list[int] = []  # the bytes in each one's `output` argument
        self._mesh = from_mesh(device_mesh)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(issubclass(kind, DTensor) for kind in types):
            return NotImplemented  # DTensor goes first, and we see what it does with the shards
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if func.namespace in _NAMESPACES and name not in _NOT_TRANSFERS:
            named = dict(zip([argument.name for argument in func._schema.arguments], args))
            size = max(map(_bytes_in, [*args, result]))
            self.collectives.append(Observed(_kind(name), self._axes(named | (kwargs or {})), size))
            self._received.append(_bytes_in(named.get("output")))
        return result

    def _axes(self, arguments: dict[str, Any]) -> tuple[str, ...]:
        group = arguments.get("process_group", arguments.get("group_name"))
        if isinstance(group, str):
            group = dist.distributed_c10d._resolve_process_group(group)
        elif isinstance(group, torch.ScriptObject):
            group = dist.ProcessGroup.unbox(group)
        mesh, ranks = self._mesh, dist.get_process_group_ranks(group)
        places = [mesh.coordinates(mesh.device_ids.index(r)) for r in ranks if r in mesh.device_ids]
        return tuple(axis for axis in mesh.names if len({place[axis] for place in places}) > 1)


def _kind(name: str) -> str:
    squeezed = name.replace("_", "")
    return next((kind for kind in _KINDS if kind.replace("_", "") in squeezed), name.strip("_"))


def _bytes_in(value: Any) -> int:
    return sum(leaf.nbytes for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor))
