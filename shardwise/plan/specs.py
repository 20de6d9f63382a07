"""Arithmetic on specs, for the planner."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import takewhile
from math import prod

from shardwise import dtypes
from shardwise.cuts import Cuts, is_strided, simplified
from shardwise.spec import TensorSpec, trusted_spec

__all__: list[str] = []

_remembered = lru_cache(maxsize=1 << 12)


def sharding_axes(spec: TensorSpec) -> frozenset[str]:
    return frozenset([axis for axes in spec.dims for axis in axes])


def used_axes(spec: TensorSpec) -> frozenset[str]:
    return sharding_axes(spec).union(spec.partial)


def has_strides(spec: TensorSpec) -> bool:
    return any(map(is_strided, spec.cuts))


@_remembered
def local_bytes(spec: TensorSpec) -> int:
    """What the fullest device holds."""
    return prod(spec.local_shape()) * dtypes.itemsize(spec.dtype)


def with_cuts(spec: TensorSpec, cuts: Iterable[Cuts]) -> TensorSpec:
    """The spec with other cuts. It keeps the pending reductions whose axes these leave free."""
    new = tuple(cuts)
    pending = tuple(item for item in spec.partial.items() if not any(item[0] in own for own in new))
    return trusted_spec(spec.mesh, spec.shape, new, pending, spec.dtype)


@_remembered
def resolved(spec: TensorSpec) -> TensorSpec:
    """The spec with no reduction pending."""
    return trusted_spec(spec.mesh, spec.shape, spec.cuts, (), spec.dtype) if spec.partial else spec


def without(spec: TensorSpec, axes: Collection[str]) -> TensorSpec:
    """The spec, not sharded on these mesh axes."""

    def kept(cuts: Cuts) -> Iterator[str | int]:
        for at, cut in enumerate(cuts):
            if isinstance(cut, int) or cut not in axes:
                yield cut
            elif is_strided(cuts[at:]):  # its pieces become blocks, so later strides stay put
                yield spec.mesh.axes[cut]

    return with_cuts(spec, (simplified(kept(cuts)) for cuts in spec.cuts))


@_remembered
def refined(spec: TensorSpec, other: TensorSpec) -> TensorSpec:
    """The spec, cut further wherever the other is and nothing conflicts."""
    taken = sharding_axes(spec)
    cuts = [
        (
            simplified((*own, *takewhile(lambda cut: cut not in taken, more[len(own) :])))
            if more[: len(own)] == own
            else own
        )
        for own, more in zip(spec.cuts, other.cuts)
    ]
    return spec if tuple(cuts) == spec.cuts else with_cuts(spec, cuts)


@_remembered
def common(spec: TensorSpec, other: TensorSpec) -> TensorSpec:
    """The finest layout from which both are only a slice away."""
    shared = (
        takewhile(lambda pair: pair[0] == pair[1], zip(*both))
        for both in zip(spec.cuts, other.cuts)
    )
    return with_cuts(spec, (simplified(cut for cut, _ in pairs) for pairs in shared))


@_remembered
def fully_sharded(spec: TensorSpec, axes: tuple[str, ...]) -> TensorSpec:
    """The spec with these mesh axes added, each on the tensor axis that takes it best.

    An axis in strides takes none: DTensor could not hold the result, for a checkpoint.
    """
    for axis in axes:
        count, cuts = spec.mesh.axes[axis], list(spec.cuts)
        # Best: it divides evenly, and has no other mesh axis. Of those, the first.
        faults = [
            (length < count, length % count != 0, bool(own), at)
            for at, (length, own) in enumerate(zip(spec.local_shape(), cuts))
            if not is_strided(own)
        ]
        if faults and axis not in sharding_axes(spec):
            cuts[min(faults)[-1]] += (axis,)
            spec = with_cuts(spec, cuts)
    return spec
