"""Tensor axes that are products of factors, as either side of a reshape has."""

from collections.abc import Mapping, Sequence
from math import gcd

from shardwise.cuts import Cuts, is_strided, piece_count, simplified
from shardwise.engine.describe.factors import product
from shardwise.engine.record.rule import Axis, BoundFactor
from shardwise.engine.solve.problem import Claim, Sharding

__all__: list[str] = []

Factors = Sequence[BoundFactor]
Sizes = Mapping[str, int]  # of the mesh axes


def cuts_of(axis: Axis, factors: Factors, sharding: Sharding, sizes: Sizes) -> Cuts:
    """How an axis is cut, given how its factors are."""
    if isinstance(axis, int):
        return sharding.get(axis, ())
    last = len(axis) - 1
    while last >= 0 and axis[last] not in sharding:
        last -= 1
    if last <= 0:
        return () if last else sharding[axis[0]]
    cuts: list[str | int] = []
    for factor in axis[:last]:
        own = sharding.get(factor, ())
        cuts += (*own, int(factors[factor].size // piece_count(own, sizes)))
    return simplified((*cuts, *sharding[axis[last]]))


def shares(axis: tuple[int, ...], cuts: Cuts, factors: Factors, sizes: Sizes) -> list[Claim]:
    """How the factors of an axis are cut, given how the axis is. A cut across two is lost."""
    if len(cuts) == 1 and axis and factors[axis[0]].size != 1:
        return [(axis[0], cuts)]
    found = []
    unplaced = list(reversed(cuts))
    loops = [factor for factor in axis if factors[factor].size != 1]
    for factor in loops:
        own: list[str | int] = []
        left = factors[factor].size
        while unplaced and (left != 1 or factor == loops[-1]):
            cut = unplaced.pop()
            if isinstance(cut, str):
                # After an uneven cut, the lengths differ and no later factor can be cut.
                left = left // sizes[cut] if left > 0 and left % sizes[cut] == 0 else -1
                own.append(cut)
                continue
            blocks = gcd(cut, int(left)) if left > 0 else 1
            own.append(blocks)
            left //= blocks
            if blocks != cut:
                unplaced.append(cut // blocks)
                break
        if own_cuts := simplified(own):
            found.append((factor, own_cuts))
        if not unplaced or left != 1:
            break
    return found


def misfit(
    axes: Sequence[tuple[int, ...]],
    factors: Factors,
    sharding: Sharding,
    sizes: Sizes,
    strides: bool,
) -> Claim | None:
    """The first factor whose cuts one of these axes cannot express, and what to try instead."""
    for axis in axes:
        position = -1
        for factor in axis:
            position += 1
            if factor not in sharding:
                continue
            cuts, size = sharding[factor], factors[factor].size
            if size == 1:
                return factor, ()
            for major in axis[:position] if position else ():
                count = piece_count(sharding.get(major, ()), sizes)
                if not _lets_through(factors[major].size, count, strides):
                    return factor, ()
            if len(cuts) == 1 and size >= 0 and size % piece_count(cuts, sizes) == 0:
                continue
            inner = product([factors[minor].size for minor in axis[position + 1 :]])
            # A cut after the factor is used up would be read back as the next factor's.
            overruns = inner != 1 and len(cuts) > 1 and piece_count(cuts[:-1], sizes) == size
            if overruns or not _same_chunks(size, inner, cuts, sizes):
                return factor, simplified(cuts[:-1])
    return None


def of_groups(grouped: tuple[int, ...], cuts: Cuts, factors: Factors, sizes: Sizes) -> Cuts:
    """The first cuts of a factor, as far as they leave its groups whole."""
    members, groups = factors[grouped[0]].size, factors[grouped[1]].size
    while groups % piece_count(cuts, sizes):
        if not is_strided(cuts) and _same_chunks(groups, members // groups, cuts, sizes):
            break
        cuts = simplified(cuts[:-1])
    return cuts


def _lets_through(size: int, count: int, strides: bool) -> bool:
    """Whether a later factor may be cut: each device has one index of this one, or strides do."""
    return size == count or (strides and size > 0 and size % count == 0)


def _same_chunks(size: int, inner: int, cuts: Cuts, sizes: Sizes) -> bool:
    """Whether cutting `size` rows gives each device what cutting all their items does."""
    if inner == 1 or (size >= 0 and size % piece_count(cuts, sizes) == 0):
        return True
    if size < 0 or inner < 0:
        return False
    count = piece_count(cuts[:1], sizes)
    rows = -(-size // count)
    if rows * inner != -(-size * inner // count):
        return False
    return all(_same_chunks(length, inner, cuts[1:], sizes) for length in (rows, size % rows))
