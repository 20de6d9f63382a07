"""Picks the strategy for a call on DTensors, whose sizes may be symbols."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch.distributed.tensor import Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard

from shardwise.engine import Op
from shardwise.engine.notation import notation_of
from shardwise.errors import ShardingError
from shardwise.exchange.dtensor import from_placements, to_placements
from shardwise.mesh import Mesh
from shardwise.spec import LINEAR_KINDS, TensorSpec, has_empty_shard
from shardwise.targets.dtensor.move import has_strides
from shardwise.targets.strategy import Strategy, choose, known_dtype, numbered_mesh, relabelled

__all__: list[str] = []


def strategy_for(
    op: Op, args: Sequence[Any], specs: Mapping[str, DTensorSpec], device_mesh: Any, variants: bool
) -> Strategy:
    """`args` hold DTensor's specs, which `specs` has by label."""
    mesh = numbered_mesh(device_mesh.shape)

    def chosen(shapes: Mapping[str, list[int]]) -> Strategy:
        given = {label: _read(spec, shapes[label], mesh) for label, spec in specs.items()}
        values = [relabelled(a.name, value, given) for a, value in zip(op.schema.args, args)]
        return choose(op, values, _is_expressible, variants=variants)

    shapes = {k: [n if isinstance(n, int) else -1 for n in spec.shape] for k, spec in specs.items()}
    is_strided = any(map(has_strides, specs.values()))
    if any(-1 in shape for shape in shapes.values()) and not is_strided:
        try:
            if _holds_for_all_sizes(strategy := chosen(shapes)):
                return strategy
        except ShardingError:
            pass  # the rule needs the sizes
    # `int` makes the compiler guard on a symbol's value.
    return chosen({label: [*map(int, spec.shape)] for label, spec in specs.items()})


def _read(spec: DTensorSpec, shape: list[int], mesh: Mesh) -> TensorSpec:
    """What we cannot describe, such as a masked partial, counts as resolved: DTensor does that."""
    dtype = known_dtype(spec.tensor_meta.dtype)
    plain = (Shard, _StridedShard, Partial)
    placements = [each if type(each) in plain else Replicate() for each in spec.placements]
    try:
        if spec.shard_order is None or DTensorSpec.is_default_device_order(spec.shard_order):
            return from_placements(mesh, placements, shape, dtype)
    except ShardingError:
        pass
    return mesh.tensor(shape, dtype=dtype)


def _is_expressible(strategy: Strategy) -> bool:
    try:
        for spec in strategy.moving():
            to_placements(spec)
    except ShardingError:
        return False
    return True


def _holds_for_all_sizes(strategy: Strategy) -> bool:
    """Whether it is right whatever the unknown sizes are, and gathers none that it could keep."""
    local, kernel = strategy.rule.local, strategy.op.kernel
    # Notation makes an attribute local only for a factor of that attribute's size, which is known.
    if strategy.unread or local.variant or (local.attributes != () and not notation_of(kernel)):
        return False
    if any(output.sliced for output in strategy.rule.constraints.outputs):
        return False
    for label, given in strategy.given.items():
        needed = strategy.inputs[label]
        sizes = zip(given.shape, given.cuts, needed.cuts)
        if has_empty_shard(needed) or any(n < 0 and had and had != has for n, had, has in sizes):
            return False
    return all(k in LINEAR_KINDS for s in strategy.outputs.values() for k in s.partial.values())
