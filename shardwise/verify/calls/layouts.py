"""The layouts that a tensor can have on a mesh: all of them, or random ones."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import permutations, product
from math import prod
from random import Random

from shardwise import dtypes
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

__all__: list[str] = []

Layouts = dict[str, TensorSpec]  # by label
Placement = (
    int | str | None
)  # what a mesh axis does: shards this tensor axis, is partial, or nothing


@lru_cache(maxsize=1 << 10)
def on_mesh(spec: TensorSpec, mesh: Mesh) -> TensorSpec:
    """The same tensor, replicated on another mesh."""
    return mesh.tensor(spec.shape, dtype=spec.dtype)


def partial_kinds(dtype: str) -> tuple[str, ...]:
    """The pending reductions that a tensor of this type can have."""
    if dtype == "bool":
        return ("any", "all")
    if dtype.startswith("complex"):
        return ("sum", "avg", "prod")
    return ("sum", "max", "min", "prod") + ("avg",) * dtypes.is_floating(dtype)


@lru_cache(maxsize=1 << 10)
def all_layouts(spec: TensorSpec, kinds: tuple[str, ...]) -> tuple[TensorSpec, ...]:
    """Every layout without strides that has only these kinds pending. The first is replicated."""
    mesh, found = spec.mesh, []
    placements: list[Placement] = [None, *range(spec.ndim), *kinds]
    for choice in product(placements, repeat=len(mesh.names)):
        placement_of = dict(zip(mesh.names, choice))
        dims = [
            [axis for axis in mesh.names if placement_of[axis] == dim] for dim in range(spec.ndim)
        ]
        partial = {
            axis: placement
            for axis, placement in placement_of.items()
            if isinstance(placement, str)
        }
        found += [
            spec.replace(dims=order, partial=partial) for order in product(*map(permutations, dims))
        ]
    return tuple(found)


def random_layouts(specs: Mapping[str, TensorSpec], random: Random, strides: bool) -> Layouts:
    """Layouts that tend to agree, since independent ones would nearly always just conflict."""
    if not specs:
        return {}
    mesh = next(iter(specs.values())).mesh
    dims: dict[str, list[list[str | int]]] = {k: [[] for _ in s.dims] for k, s in specs.items()}
    partial: dict[str, dict[str, str]] = {label: {} for label in specs}
    for axis in random.sample(mesh.names, len(mesh.names)):
        blocks = random.choice((1, 2, 2, 3, 4)) if strides else 1
        for (label, spec), placement in zip(
            specs.items(), _placements(list(specs.values()), random)
        ):
            if isinstance(placement, str):
                partial[label][axis] = placement
            elif placement is not None:
                cuts, size = dims[label][placement], spec.shape[placement]
                pieces = prod(mesh.axis_size(c) if isinstance(c, str) else c for c in cuts)
                cuts += [blocks, axis] if size > 0 and size % (pieces * blocks) == 0 else [axis]
    return {k: spec.replace(dims=dims[k], partial=partial[k]) for k, spec in specs.items()}


def _placements(specs: Sequence[TensorSpec], random: Random) -> list[Placement]:
    """What one mesh axis does to each tensor."""
    anchor = random.choice(specs)
    placement, share = _any_placement(anchor, random), random.choice((1.0, 1.0, 0.5, 0.0))
    placements = []
    for spec in specs:
        if spec is anchor:
            placements.append(placement)
        elif random.random() < share:
            placements.append(_aligned(spec, anchor, placement, random))
        else:
            placements.append(_any_placement(spec, random) if random.random() < 0.4 else None)
    return placements


def _any_placement(spec: TensorSpec, random: Random) -> Placement:
    if spec.ndim and random.random() < 0.7:
        return random.randrange(spec.ndim)
    kinds = partial_kinds(spec.dtype)
    return random.choice((None, kinds[0], kinds[0], random.choice(kinds), random.choice(kinds)))


def _aligned(
    spec: TensorSpec, anchor: TensorSpec, placement: Placement, random: Random
) -> Placement:
    if not isinstance(placement, int):
        return placement if placement in partial_kinds(spec.dtype) else None
    alike = [dim for dim, size in enumerate(spec.shape) if size == anchor.shape[placement]]
    if spec.shape == anchor.shape:
        return placement
    return random.choice(alike) if alike else None
