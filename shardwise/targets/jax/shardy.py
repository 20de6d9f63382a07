"""A bound rule in Shardy's terms, and XLA's shardings in ours."""

from collections.abc import Collection, Sequence
from math import prod
from typing import Any

import jax
import numpy as np
from jax.experimental.custom_partitioning import ArrayMapping, CompoundFactor, SdyShardingRule

from shardwise.engine import Constraints
from shardwise.engine.record.rule import READ, UNREAD, factors_in
from shardwise.mesh import Mesh

__all__: list[str] = []

Named = Sequence[tuple[str, Sequence[int]]]  # the label and the shape of each tensor


def shardy_rule(
    constraints: Constraints, shardable: Collection[int], operands: Named, results: Named
) -> SdyShardingRule:
    """Operands and results may each be the op's inputs or its outputs, as in a gradient.

    Shardy propagates even along a factor that needs replication, which makes the op's neighbours
    shard what must then be gathered. So each use of such a factor has a name of its own.
    """
    axes_of = {t.name: t.axes for t in constraints.inputs if t.use in (READ, UNREAD)}
    axes_of |= {f"-> {t.name}": t.axes for t in constraints.outputs if not t.sliced}
    sizes = [factor.size for factor in constraints.factors]
    whole: list[str] = []
    sized: dict[str, int] = {}
    plain: set[str] = set()  # the names that are a whole axis somewhere, and so need no size

    def own_name() -> str:
        whole.append(f"w{len(whole)}")
        return whole[-1]

    def mapping(label: str, shape: Sequence[int]) -> ArrayMapping:
        dims, free = [], set(shardable)
        for axis, size in zip(axes_of.get(label) or [()] * len(shape), shape):
            factors = [factor for factor in factors_in([axis]) if sizes[factor] != 1]
            if prod(sizes[factor] for factor in factors) != size or free.isdisjoint(factors):
                factors = []
            names = [f"f{factor}" if factor in free else own_name() for factor in factors]
            free.difference_update(factors)
            sized.update(zip(names, (sizes[factor] for factor in factors)))
            if len(names) > 1:
                dims.append(CompoundFactor(*names))
            else:
                dims.append(names[0] if names else own_name())
                plain.add(dims[-1])
        return ArrayMapping(*dims)

    taken, given = (tuple(mapping(*tensor) for tensor in side) for side in (operands, results))
    kept = {
        name for dims in given for dim in dims for name in ([dim] if isinstance(dim, str) else dim)
    }
    return SdyShardingRule(
        taken,
        given,
        reduction_factors=tuple(name for name in sized if name not in kept and name not in whole),
        need_replication_factors=tuple(whole),
        **{name: size for name, size in sized.items() if name not in plain},
    )


def dims_of(sharding: Any, ndim: int, devices: np.ndarray[Any, Any], mesh: Mesh) -> list[list[str]]:
    """The mesh axes on each tensor axis, major first.

    XLA may shard on a part of a mesh axis, for which JAX has no words and raises. That part counts
    as gathered here, and XLA then gathers it.
    """
    dims: list[list[tuple[int, str]]] = [[] for _ in range(ndim)]
    if ndim and isinstance(sharding, jax.sharding.Sharding):
        held = sharding.devices_indices_map((mesh.size,) * ndim)
        for at, name in enumerate(mesh.names):
            line = np.moveaxis(devices, at, 0).reshape(mesh.shape[at], -1)[:, 0]
            starts = np.array([[part.start or 0 for part in held[device]] for device in line])
            steps = np.unique(np.diff(starts, axis=0), axis=0)
            if len(steps) == 1 and np.count_nonzero(steps[0]) == 1 and steps[0].max() > 0:
                dims[steps[0].argmax()].append((steps[0].max(), name))
    return [[name for _, name in sorted(on, reverse=True)] for on in dims]
