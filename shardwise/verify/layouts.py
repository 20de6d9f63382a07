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
Role = int | str | None  # what a mesh axis does: shards this tensor axis, is partial, or nothing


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
    roles: list[Role] = [None, *range(spec.ndim), *kinds]
    for choice in product(roles, repeat=len(mesh.names)):
        role_of = dict(zip(mesh.names, choice))
        dims = [[axis for axis in mesh.names if role_of[axis] == dim] for dim in range(spec.ndim)]
        partial = {axis: role for axis, role in role_of.items() if isinstance(role, str)}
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
        for (label, spec), role in zip(specs.items(), _roles(list(specs.values()), random)):
            if isinstance(role, str):
                partial[label][axis] = role
            elif role is not None:
                cuts, size = dims[label][role], spec.shape[role]
                pieces = prod(mesh.axis_size(c) if isinstance(c, str) else c for c in cuts)
                cuts += [blocks, axis] if size > 0 and size % (pieces * blocks) == 0 else [axis]
    return {k: spec.replace(dims=dims[k], partial=partial[k]) for k, spec in specs.items()}


def _roles(specs: Sequence[TensorSpec], random: Random) -> list[Role]:
    """What one mesh axis does to each tensor."""
    leader = random.choice(specs)
    role, share = _any_role(leader, random), random.choice((1.0, 1.0, 0.5, 0.0))
    roles = []
    for spec in specs:
        if spec is leader:
            roles.append(role)
        elif random.random() < share:
            roles.append(_following(spec, leader, role, random))
        else:
            roles.append(_any_role(spec, random) if random.random() < 0.4 else None)
    return roles


def _any_role(spec: TensorSpec, random: Random) -> Role:
    if spec.ndim and random.random() < 0.7:
        return random.randrange(spec.ndim)
    kinds = partial_kinds(spec.dtype)
    return random.choice((None, kinds[0], kinds[0], random.choice(kinds), random.choice(kinds)))


def _following(spec: TensorSpec, leader: TensorSpec, role: Role, random: Random) -> Role:
    if not isinstance(role, int):
        return role if role in partial_kinds(spec.dtype) else None
    alike = [dim for dim, size in enumerate(spec.shape) if size == leader.shape[role]]
    if spec.shape == leader.shape:
        return role
    return random.choice(alike) if alike else None
