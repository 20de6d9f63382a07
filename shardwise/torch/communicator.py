"""Performs resharding steps on `torch.distributed`, each with exactly one collective."""

from collections.abc import Callable, Iterable, Sequence
from math import inf, nan, prod
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import _disable_current_modes

from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import check_rank_order, from_mesh, spec_of, to_placements
from shardwise.resharding import Step, StepKind, reshard
from shardwise.resharding.shards import Block, group_of, neutral_share, overlap
from shardwise.spec import PartialKind, TensorSpec

__all__: list[str] = []

# Gloo has no average, and neither backend has logical operators.
_REDUCE_OPS = {
    PartialKind.SUM: dist.ReduceOp.SUM,
    PartialKind.AVG: dist.ReduceOp.SUM,
    PartialKind.MAX: dist.ReduceOp.MAX,
    PartialKind.MIN: dist.ReduceOp.MIN,
    PartialKind.PROD: dist.ReduceOp.PRODUCT,
    PartialKind.ANY: dist.ReduceOp.MAX,
    PartialKind.ALL: dist.ReduceOp.MIN,
}
_SIGNS = {PartialKind.MAX: 1, PartialKind.MIN: -1}
# PyTorch 2.13 renamed these.
_all_gather = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
_reduce_scatter = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


class Communicator:
    """One rank's view of a mesh. Devices are named by their row-major positions in it."""

    def __init__(self, device_mesh: DeviceMesh) -> None:
        self.device_mesh = device_mesh
        self.mesh = from_mesh(device_mesh)
        check_rank_order(device_mesh)
        if self.mesh.size != dist.get_world_size():
            raise ShardingError(
                f"the mesh {self.mesh} has {self.mesh.size} devices, but the world size is "
                f"{dist.get_world_size()}; start {self.mesh.size} processes, or change the mesh"
            )
        self.position = self.mesh.device_ids.index(dist.get_rank())
        self.device = torch.empty(0, device=device_mesh.device_type).device  # the current one
        self._groups: dict[tuple[str, ...], tuple[Any, list[int]]] = {}

    def __deepcopy__(self, memo: object) -> "Communicator":
        return self  # process groups cannot be copied

    def unwrap(self, tensor: Tensor) -> tuple[Tensor, TensorSpec]:
        """This rank's part of a tensor, and its layout. A plain tensor is whole on every rank."""
        if not isinstance(tensor, DTensor):
            whole = self.mesh.tensor(tensor.shape, dtype=str(tensor.dtype).removeprefix("torch."))
            return tensor.to(self.device), whole
        spec = spec_of(tensor)
        if spec.mesh != self.mesh:
            raise ShardingError(f"a DTensor is on the mesh {spec.mesh}, but not on {self.mesh}")
        return tensor.to_local(), spec

    def values(self, tensor: Tensor) -> tuple[Tensor, TensorSpec]:
        """As `unwrap`, outside autograd. A DTensor cannot be detached in inference mode."""
        with torch.no_grad():
            shard, spec = self.unwrap(tensor)
        return shard.detach(), spec

    def wrap(self, shard: Tensor, spec: TensorSpec) -> DTensor:
        strides = torch.empty(spec.shape, device="meta").stride()
        return DTensor.from_local(
            shard.contiguous(),
            self.device_mesh,
            to_placements(spec),
            shape=torch.Size(spec.shape),
            stride=strides,
        )

    def shard_of(self, tensor: Tensor, spec: TensorSpec) -> Tensor:
        """This rank's shard, under a layout, of a plain tensor or a DTensor."""
        shard, given = self.unwrap(tensor)
        return self.move(
            shard.to(getattr(torch, spec.dtype)), given.replace(dtype=spec.dtype), spec
        )

    def laid_out(self, tensor: Tensor, spec: TensorSpec) -> DTensor:
        """A plain tensor or a DTensor in a layout, outside autograd."""
        return self.wrap(self.shard_of(tensor.detach(), spec), spec)

    def whole(self, tensor: Tensor) -> Tensor:
        shard, spec = self.unwrap(tensor.detach())
        return self.move(shard, spec, spec.replicated())

    def broadcast(self, tensor: Tensor) -> Tensor:
        """A copy of what the first device has. The others give only a shape and a dtype."""
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=self.device)
        if self.position == 0:
            copy.copy_(tensor.detach())
        dist.broadcast(_as_bytes(copy), self.mesh.device_ids[0])
        return copy

    def share(self, value: Any) -> list[Any]:
        """Every device's Python value, by position."""
        by_rank = [None] * self.mesh.size
        dist.all_gather_object(by_rank, value)
        return [by_rank[rank] for rank in self.mesh.device_ids]

    def compare(self, numbers: Sequence[int]) -> list[list[int]]:
        """Every device's numbers, by position. It is no part of a plan, and no mode observes it."""
        with _disable_current_modes():
            own = torch.tensor(numbers, device=self.device)
            gathered = own.new_empty(self.mesh.size * len(numbers))
            _all_gather(gathered, own)
            by_rank = gathered.view(self.mesh.size, -1).tolist()
        return [by_rank[rank] for rank in self.mesh.device_ids]

    def move(self, shard: Tensor, source: TensorSpec, target: TensorSpec) -> Tensor:
        return self.perform(reshard(source, target).steps, shard)

    def perform(self, steps: Iterable[Step], shard: Tensor) -> Tensor:
        """The shard after the steps. The given one is left as it was."""
        for step in steps:
            shard = self._PERFORMERS[step.kind](self, step, shard)
        return shard

    def all_reduce(self, shard: Tensor, kind: PartialKind, mesh_axes: Sequence[str]) -> Tensor:
        if all(self.mesh.axes[axis] == 1 for axis in mesh_axes):
            return shard
        group, peers = self._group(mesh_axes)
        total = _prepared(shard, kind, len(peers)).clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, _REDUCE_OPS[kind], group)
        return _finished(total, kind, len(peers))

    def all_to_all(
        self, rows: Tensor, sent: Sequence[int], received: Sequence[int], mesh_axes: Sequence[str]
    ) -> Tensor:
        """The numbers of rows are by peer. `check_rank_order` has made that the group's order."""
        result = rows.new_empty(sum(received), *rows.shape[1:])
        row = prod(rows.shape[1:]) * rows.element_size()
        lengths = [[count * row for count in counts] for counts in (received, sent)]
        group = self._group(mesh_axes)[0]
        dist.all_to_all_single(_as_bytes(result), _as_bytes(rows.contiguous()), *lengths, group)
        return result

    def _all_reduce(self, step: Step, shard: Tensor) -> Tensor:
        return self.all_reduce(shard, step.before.partial[step.mesh_axes[0]], step.mesh_axes)

    def _all_gather(self, step: Step, shard: Tensor) -> Tensor:
        group, peers = self._group(step.mesh_axes)
        length = prod(step.before.local_shape())
        received = shard.new_empty(len(peers), length)
        sent = _joined([shard], length, like=shard)
        _all_gather(_as_bytes(received), _as_bytes(sent), group)
        result = shard.new_empty(step.after.local_shape(self.position))
        for peer, row in zip(peers, received):
            data = _unpadded(row, step.before.local_shape(peer))
            for theirs, mine in _route(step, peer, self.position):
                result[mine] = data[theirs]
        return result

    def _reduce_scatter(self, step: Step, shard: Tensor) -> Tensor:
        group, peers = self._group(step.mesh_axes)
        kind, length = step.before.partial[step.mesh_axes[0]], prod(step.after.local_shape())
        sent, total = shard.new_zeros(len(peers), length), shard.new_empty(length)
        for peer, row in zip(peers, sent):
            data = _unpadded(row, step.after.local_shape(peer))
            for mine, theirs in _route(step, self.position, peer):
                data[theirs] = shard[mine]
        _reduce_scatter(total, _prepared(sent, kind, len(peers)).view(-1), _REDUCE_OPS[kind], group)
        return _finished(_unpadded(total, step.after.local_shape(self.position)), kind, len(peers))

    def _all_to_all(self, step: Step, shard: Tensor) -> Tensor:
        group, peers = self._group(step.mesh_axes)
        result = shard.new_empty(step.after.local_shape(self.position))
        outgoing = [[shard[at] for at, _ in _route(step, self.position, peer)] for peer in peers]
        incoming = [[result[at] for _, at in _route(step, peer, self.position)] for peer in peers]
        sent = _joined(_flattened(outgoing), shard.numel(), like=shard)
        received = shard.new_empty(result.numel())
        lengths = [[sum(b.nbytes for b in blocks) for blocks in s] for s in (incoming, outgoing)]
        dist.all_to_all_single(_as_bytes(received), _as_bytes(sent), *lengths, group)
        blocks = _flattened(incoming)
        for block, data in zip(blocks, received.split([block.numel() for block in blocks])):
            block.copy_(data.view(block.shape))
        return result

    def _slice(self, step: Step, shard: Tensor) -> Tensor:
        result = shard.new_empty(step.after.local_shape(self.position))
        for before, after in _route(step, self.position, self.position):
            result[after] = shard[before]
        return result

    def _make_partial(self, step: Step, shard: Tensor) -> Tensor:
        share = neutral_share(step, self.position)
        return shard if share is None else torch.full_like(shard, share)

    _PERFORMERS: ClassVar[dict[StepKind, Callable[..., Tensor]]] = {
        StepKind.ALL_REDUCE: _all_reduce,
        StepKind.ALL_GATHER: _all_gather,
        StepKind.REDUCE_SCATTER: _reduce_scatter,
        StepKind.ALL_TO_ALL: _all_to_all,
        StepKind.SLICE: _slice,
        StepKind.MAKE_PARTIAL: _make_partial,
    }

    def _group(self, mesh_axes: Sequence[str]) -> tuple[Any, list[int]]:
        """The process group along some mesh axes, and its devices in the group's own order."""
        axes = tuple(axis for axis in mesh_axes if self.mesh.axes[axis] > 1)
        if axes not in self._groups:
            group = self._make_group(axes)
            ranks = dist.get_process_group_ranks(group)
            self._groups[axes] = group, [self.mesh.device_ids.index(rank) for rank in ranks]
        return self._groups[axes]

    def _make_group(self, axes: tuple[str, ...]) -> Any:
        mesh = self.mesh
        if len(axes) == 1:
            return self.device_mesh.get_group(mesh.names.index(axes[0]))
        if prod(mesh.axes[axis] for axis in axes) == mesh.size:
            return dist.group.WORLD
        # Every rank must make every group. All run the same steps, so all get here together.
        groups = sorted({tuple(group_of(mesh, axes, device)) for device in range(mesh.size)})
        ranks = [[mesh.device_ids[device] for device in group] for group in groups]
        return dist.new_subgroups_by_enumeration(ranks)[0]


def _route(step: Step, sender: int, receiver: int) -> list[tuple[Block, Block]]:
    return overlap(step.before.local_ranges(sender), step.after.local_ranges(receiver))


def _joined(blocks: Sequence[Tensor], length: int, like: Tensor) -> Tensor:
    """The blocks' elements in one row, padded to a length."""
    padding = like.new_zeros(length - sum(block.numel() for block in blocks))
    return torch.cat([*[block.reshape(-1) for block in blocks], padding])


def _unpadded(row: Tensor, shape: tuple[int, ...]) -> Tensor:
    return row[: prod(shape)].view(shape)


def _flattened(blocks_by_peer: list[list[Tensor]]) -> list[Tensor]:
    return [block for blocks in blocks_by_peer for block in blocks]


def _as_bytes(buffer: Tensor) -> Tensor:
    """Backends move every dtype as bytes, although they know only some."""
    return buffer.view(-1).view(torch.uint8)


def _prepared(shard: Tensor, kind: PartialKind, count: int) -> Tensor:
    """What the backend reduces in place of floating-point values. `_finished` undoes it.

    An average is divided first, so that its sum cannot overflow. A backend's maximum may drop a
    NaN, so NaN travels as infinity, and every positive number as the one below it.
    """
    if not shard.is_floating_point():
        return shard
    if kind is PartialKind.AVG:
        return shard / count
    if kind in _SIGNS:
        signed = shard * _SIGNS[kind]
        lowered = signed.nextafter(torch.zeros_like(signed)).where(signed > 0, signed)
        return lowered.masked_fill(shard.isnan(), inf) * _SIGNS[kind]
    return shard


def _finished(total: Tensor, kind: PartialKind, count: int) -> Tensor:
    if not total.is_floating_point():
        return (total / count).to(total.dtype) if kind is PartialKind.AVG else total
    if kind in _SIGNS:
        signed = total * _SIGNS[kind]
        raised = signed.nextafter(torch.full_like(signed, inf)).where(signed > 0, signed)
        return raised.masked_fill(signed == inf, nan) * _SIGNS[kind]
    return total
