"""Cuts as DTensor writes them.

DTensor applies mesh axes in mesh order. Each divides what the device holds so far into
`split_factor` blocks, and keeps its chunk of every block.
"""

from collections.abc import Mapping
from itertools import product
from math import prod

from shardwise.cuts import Cuts, piece_count, pieces, simplified

SplitFactors = dict[str, int]  # of the mesh axes on one tensor axis, in mesh order


def split_factors(cuts: Cuts, mesh_sizes: Mapping[str, int]) -> SplitFactors:
    factors: SplitFactors = {}
    for axis in mesh_sizes:
        if axis in cuts:
            not_yet_applied = [cut for cut in cuts[: cuts.index(axis)] if cut not in factors]
            factors[axis] = piece_count(tuple(not_yet_applied), mesh_sizes)
    return factors


def cuts_of(factors: SplitFactors, mesh_sizes: Mapping[str, int]) -> Cuts | None:
    """None if a mesh axis's chunks straddle the blocks of an earlier one."""
    cuts: list[str | int] = []
    for axis, blocks in factors.items():
        for at, cut in enumerate(cuts):
            if isinstance(cut, str):
                continue
            if cut % (blocks * mesh_sizes[axis]) == 0:
                cuts[at : at + 1] = [blocks, axis, cut // (blocks * mesh_sizes[axis])]
                break
            if blocks % cut:
                return None
            blocks //= cut
        else:
            cuts += [blocks, axis]
        cuts = list(simplified(cuts))
    return tuple(cuts)


def same_slices(
    size: int, cuts: Cuts, factors: SplitFactors, mesh_sizes: Mapping[str, int]
) -> bool:
    """Whether the two conventions agree on an axis of this size: uneven ones may not."""
    if prod(factors.values()) == 1:
        return True
    if size < 0 or size % piece_count(cuts, mesh_sizes) == 0:
        return size >= 0
    for indices in product(*[range(mesh_sizes[axis]) for axis in factors]):
        at = dict(zip(factors, indices))
        theirs = list(range(size))
        for axis, blocks in factors.items():
            kept = pieces(len(theirs), (blocks, axis), mesh_sizes, at)
            theirs = [theirs[position] for piece in kept for position in piece]
        if theirs != [index for piece in pieces(size, cuts, mesh_sizes, at) for index in piece]:
            return False
    return True
