"""The mix of calls that the benchmarks make, and each system's way to make one."""

from collections.abc import Callable, Sequence
from math import prod
from random import Random
from typing import Any, NamedTuple

from shardwise import Mesh, ops

Prepared = tuple[Callable[..., Any], tuple[Any, ...]]  # a function, and arguments built beforehand
MESH_SHAPE = (2, 4)


class Operand(NamedTuple):
    shape: tuple[int, ...]
    mapping: tuple[int, ...]  # the mesh axis on each axis, or -1
    dtype: str = "float32"


def mix(batch: int = 8) -> dict[str, list[Any]]:
    """Each op's arguments, as in a transformer under data and tensor parallelism."""
    hidden = Operand((batch, 512, 1024), (0, -1, -1))
    wide = Operand((batch, 512, 1024), (0, -1, 1))
    heads = Operand((batch, 16, 512, 512), (0, 1, -1, -1))
    vector = Operand((1024,), (-1,))
    return {
        "matmul": [wide, Operand((1024, 4096), (1, -1)), False, False],
        "add": [wide, hidden],
        "reshape": [wide, [batch, 512, 16, 64]],
        "layer_norm": [hidden, vector, vector, 1e-5, 2],
        "softmax": [heads, -1],
        "sum": [wide, [2]],
        "transpose": [heads, [0, 2, 1, 3]],
        "concat": [[wide, wide], 1],
        "embedding": [Operand((batch, 512), (0, -1), "int64"), Operand((32000, 1024), (-1, 1))],
    }


def _converted(args: Sequence[Any], convert: Callable[[Operand], Any]) -> list[Any]:
    return [
        (
            convert(a)
            if isinstance(a, Operand)
            else _converted(a, convert) if isinstance(a, list) else a
        )
        for a in args
    ]


def shuffled(args: Sequence[Any], random: Random) -> list[Any]:
    """The same shapes, with each mesh axis on any axis of each tensor or on none. Most conflict."""

    def placed(operand: Operand) -> Operand:
        mapping = random.sample([0, 1, *[-1] * len(operand.shape)], len(operand.shape))
        return operand._replace(mapping=tuple(mapping))

    return _converted(args, placed)


def for_shardwise(op: str, args: Sequence[Any], mesh: Mesh | None = None) -> Prepared:
    mesh = mesh or Mesh(dp=MESH_SHAPE[0], tp=MESH_SHAPE[1])

    def convert(operand: Operand) -> Any:
        dims = [None if axis < 0 else mesh.names[axis] for axis in operand.mapping]
        return mesh.tensor(operand.shape, dims, dtype=operand.dtype)

    return getattr(ops, op), tuple(_converted(args, convert))


def for_paddle_api(api: Any, op: str, args: Sequence[Any]) -> Prepared:
    """`api` has Paddle's four names: it is Paddle, or the drop-in."""
    rows, columns = MESH_SHAPE
    mesh = api.ProcessMesh([list(range(row * columns, (row + 1) * columns)) for row in range(rows)])

    def convert(operand: Operand) -> Any:
        attr = api.TensorDistAttr()
        attr.process_mesh, attr.dims_mapping = mesh, list(operand.mapping)
        return api.DistTensorSpec(list(operand.shape), attr)

    defaults = {"sum": [False], "embedding": [-1, False]}.get(op, [])
    return api.get_phi_spmd_rule(op).infer_forward, (*_converted(args, convert), *defaults)


def paddle_api() -> Any:
    from types import SimpleNamespace

    from paddle.distributed.auto_parallel.static import dist_attribute
    from paddle.distributed.fleet import auto
    from paddle.framework import core

    return SimpleNamespace(
        ProcessMesh=auto.ProcessMesh,
        TensorDistAttr=dist_attribute.TensorDistAttr,
        DistTensorSpec=dist_attribute.DistTensorSpec,
        get_phi_spmd_rule=core.get_phi_spmd_rule,
    )


class DTensorCalls:
    """DTensor's propagator on a fake process group, which needs no devices."""

    def __init__(self) -> None:
        import torch.distributed as dist
        from torch.distributed.tensor import DTensor, init_device_mesh
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=prod(MESH_SHAPE))
        self._mesh = init_device_mesh("cpu", MESH_SHAPE)
        self._propagator = DTensor._op_dispatcher.sharding_propagator

    def cached(self, op: str, args: Sequence[Any]) -> Prepared:
        return self._propagator.propagate_op_sharding, (self._schema(op, args),)

    def uncached(self, op: str, args: Sequence[Any]) -> Prepared:
        return self._propagator.propagate_op_sharding_non_cached, (self._schema(op, args),)

    def _schema(self, op: str, args: Sequence[Any]) -> Any:
        import torch
        from torch.distributed.tensor._op_schema import OpSchema

        aten, a = torch.ops.aten, _converted(args, self._spec)
        if op == "matmul":  # DTensor sees a linear layer after its leading axes are flattened
            x = args[0]
            flat = Operand((prod(x.shape[:-1]), x.shape[-1]), (x.mapping[0], x.mapping[-1]))
            overload, a = aten.mm.default, [self._spec(flat), a[1]]
        elif op == "layer_norm":
            overload, a = aten.native_layer_norm.default, [a[0], list(args[1].shape), *a[1:4]]
        else:
            overload, a = {
                "add": (aten.add.Tensor, a),
                "reshape": (aten.view.default, a),
                "softmax": (aten._softmax.default, [*a, False]),
                "sum": (aten.sum.dim_IntList, a),
                "transpose": (aten.permute.default, a),
                "concat": (aten.cat.default, a),
                "embedding": (aten.embedding.default, a[::-1]),
            }[op]
        infos = self._propagator.op_to_schema_info
        single = self._propagator.op_to_schema_info_for_single_dim_strategy
        return OpSchema(overload, tuple(a), {}, infos.get(overload) or single.get(overload))

    def _spec(self, operand: Operand) -> Any:
        import torch
        from torch.distributed.tensor import Replicate, Shard
        from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta

        placements = tuple(
            Shard(operand.mapping.index(axis)) if axis in operand.mapping else Replicate()
            for axis in range(len(MESH_SHAPE))
        )
        meta = torch.empty(operand.shape, dtype=getattr(torch, operand.dtype), device="meta")
        return DTensorSpec(
            self._mesh, placements, TensorMeta(meta.shape, meta.stride(), meta.dtype)
        )
