"""One rank's part of a call on DTensors: moves the inputs, runs the kernel, wraps the outputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

from shardwise.engine import LocalCall
from shardwise.engine.record.rule import factors_in
from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import to_placements
from shardwise.spec import TensorSpec
from shardwise.targets.dtensor.move import moved, waited
from shardwise.targets.strategy import Strategy, labels, relabelled

__all__: list[str] = []

Kernel = Callable[[dict[str, Tensor]], dict[str, Any]]  # from shards by label to outputs by name

_REDUCE_OPS = {"prod": "product", "any": "max", "all": "min"}  # the others have our names
_IDENTITIES = {"sum": 0, "prod": 1}  # the reductions that allow an empty shard


class RankCall:
    """Without a strategy, every tensor is replicated. `whole` has the outputs' metas, by name."""

    def __init__(
        self,
        name: str,
        strategy: Strategy | None,
        given: Mapping[str, DTensorSpec],
        whole: Mapping[str, Any],
        mesh: Any,
    ) -> None:
        self._name, self._strategy, self._given, self._mesh = name, strategy, given, mesh
        self._whole, self._is_member = whole, mesh.get_coordinate() is not None
        layouts = strategy.outputs if strategy else {}
        metas = labels(whole.items())
        self._outputs = {k: self._spec(layouts.get(k), meta) for k, meta in metas.items()}
        self._moves = {}
        for label, spec in given.items():
            if strategy is None or label not in strategy.unread:
                layout = strategy.arriving(label) if strategy else None
                target = self._spec(layout, spec.tensor_meta)
                if (target.placements, target.shard_order) != (spec.placements, spec.shard_order):
                    is_described = bool(strategy and any(strategy.given[label].cuts))
                    self._moves[label] = spec, target, is_described

        self.local = LocalCall(name, {})
        self._zeroed: list[str] = []  # addends that another rank adds
        self._shapes: dict[str, tuple[int, ...]] = {}  # of the outputs' shards, if they are known
        self._fills: dict[str, int] | None = None  # of all outputs, if the kernel need not run
        if strategy and self._is_member:
            at = dict(zip(strategy.mesh.names, mesh.get_coordinate()))
            self.local = strategy.local(at)
            self._zeroed = [
                k for k in strategy.addends if any(map(at.get, strategy.counted_once(k)))
            ]
            if all(-1 not in spec.shape for spec in strategy.inputs.values()):
                self._shapes = {
                    k: (
                        layouts[k].replace(shape=meta.shape).local_shape(at)
                        if k in layouts
                        else tuple(meta.shape)
                    )
                    for k, meta in metas.items()
                    if all(isinstance(size, int) for size in meta.shape)
                }
                if len(self._shapes) == len(metas):
                    self._fills = self._of_empty_shards(strategy, at)

    def __call__(self, shards: dict[str, Tensor], kernel: Kernel, device: Any) -> list[Any]:
        """The op's outputs in order, from this rank's shards by label."""
        if self._is_member:
            made = self._computed(shards, kernel, device)
        else:  # DTensor's convention for a rank outside the mesh
            made = {
                k: self._full(k, (0,) if s.ndim else (), 0, device)
                for k, s in self._outputs.items()
            }
        wrapped = {
            label: DTensor(made[label], spec, requires_grad=False) if label in made else None
            for label, spec in self._outputs.items()
        }
        return [relabelled(name, meta, wrapped) for name, meta in self._whole.items()]

    def variant_keywords(self) -> dict[str, Any]:
        strategy = self._strategy
        assert strategy is not None

        def all_reduce(part: Tensor, kind: str, axes: Sequence[str]) -> Tensor:
            for axis in axes:
                group = self._mesh, strategy.mesh.names.index(axis)
                part = collectives.all_reduce(
                    part.contiguous(), _REDUCE_OPS.get(kind, str(kind)), group
                )
                part = waited(part)
            return part

        return {**self.local.parameters, **strategy.exchanging(all_reduce)}

    def _computed(
        self, shards: dict[str, Tensor], kernel: Kernel, device: Any
    ) -> dict[str, Tensor]:
        for label, move in self._moves.items():
            shards[label] = moved(shards[label], *move)
        if self._fills is not None:
            return {
                k: self._full(k, self._shapes[k], fill, device) for k, fill in self._fills.items()
            }
        for label in self._zeroed:
            # DTensor would divide it by the number of ranks, which rounds.
            shards[label] = torch.zeros_like(shards[label])
        for label, shape in self.local.stand_ins.items():
            if shards[label].shape != shape:
                shards[label] = shards[label].new_empty(shape)
        for label, index in self.local.slices.items():
            shards[label] = shards[label][index]
        made = labels(kernel(shards).items())
        for label, index in self.local.pads.items():
            if label in made:
                part, made[label] = made[label], made[label].new_zeros(self._shapes[label])
                made[label][index] = part
        for label, shape in self._shapes.items():
            if label in made and made[label].shape != shape:
                raise ShardingError(
                    f"{self._name}: a shard of {label} has the shape {list(made[label].shape)}, "
                    f"where its rule promises {list(shape)}; correct the spmd_rule or the kernel"
                )
        return made

    def _of_empty_shards(self, strategy: Strategy, at: Mapping[str, int]) -> dict[str, int] | None:
        """Many kernels refuse an empty shard. It mostly leaves every output empty, or zero."""
        constraints = strategy.rule.constraints
        empty = []  # the factors and the mesh axes of each axis of which this rank has nothing
        for tensor in constraints.inputs:
            spec = strategy.inputs[tensor.name]
            axes = zip(tensor.axes, spec.dims, spec.shape, spec.local_shape(at))
            empty += [
                (factors_in([axis]), on) for axis, on, size, held in axes if size and not held
            ]
        if not empty or strategy.result.exchanges:
            return None
        fills = dict.fromkeys(self._shapes, 0)
        for output in constraints.outputs:
            if 0 in self._shapes.get(output.name, [0]):
                continue
            pending = strategy.outputs[output.name].partial
            kinds = [
                pending[on[0]]
                for factors, on in empty
                if set(factors) & set(output.reduces) and pending.keys() >= set(on)
            ]
            adds = (
                output.plus is not None and constraints.inputs[output.plus].name not in self._zeroed
            )
            if adds or not kinds or kinds[0] not in _IDENTITIES:
                return None
            fills[output.name] = _IDENTITIES[kinds[0]]
        return fills

    def _full(self, label: str, shape: tuple[int, ...], fill: int, device: Any) -> Tensor:
        dtype = self._outputs[label].tensor_meta.dtype
        return torch.full(shape, fill, dtype=dtype, device=device)

    def _spec(self, layout: TensorSpec | None, meta: TensorMeta) -> DTensorSpec:
        placements = to_placements(layout) if layout else (Replicate(),) * self._mesh.ndim
        if not any(isinstance(placement, _StridedShard) for placement in placements):
            return DTensorSpec(self._mesh, placements, meta)
        # DTensor has two readings of strides, and passes on that of the inputs.
        as_order = any(spec.use_strided_shard_as_shard_order for spec in self._given.values())
        return DTensorSpec(self._mesh, placements, meta, use_strided_shard_as_shard_order=as_order)
