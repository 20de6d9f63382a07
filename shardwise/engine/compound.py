"""Tensor axes that are products of factors, as either side of a reshape has."""

from collections.abc import Mapping
from math import gcd

from shardwise.cuts import Cuts, piece_count, simplified
from shardwise.engine.factors import Dim, Factor, size_of

__all__: list[str] = []

Sharding = dict[Factor, Cuts]
Sizes = Mapping[str, int]


def cuts_of(dim: Dim, sharding: Sharding, sizes: Sizes) -> Cuts:
    """How an axis is cut, given how its factors are."""
    if isinstance(dim, Factor):
        return sharding.get(dim, ())
    sharded = [position for position, factor in enumerate(dim) if factor in sharding]
    if not sharded:
        return ()
    cuts: list[str | int] = []
    for factor in dim[: sharded[-1]]:
        own = sharding.get(factor, ())
        cuts += (*own, int(factor.size // piece_count(own, sizes)))
    return simplified((*cuts, *sharding[dim[sharded[-1]]]))


def shares(dim: tuple[Factor, ...], cuts: Cuts, sizes: Sizes) -> list[tuple[Factor, Cuts]]:
    """How the factors of an axis are cut, given how the axis is. A cut across two is lost."""
    found = []
    unplaced = list(reversed(cuts))
    factors = [factor for factor in dim if factor.size != 1]
    for factor in factors:
        own: list[str | int] = []
        left = factor.size
        while unplaced and (left != 1 or factor is factors[-1]):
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


def line_up(dim: tuple[Factor, ...], sharding: Sharding, sizes: Sizes, strides: bool) -> bool:
    """Drop one cut that the axis cannot express, if there is one, and say whether there was."""
    for position, factor in enumerate(dim):
        cuts = sharding.get(factor)
        if not cuts:
            continue
        if factor.size == 1 or (
            position and not all(_lets_through(f, sharding, sizes, strides) for f in dim[:position])
        ):
            del sharding[factor]
            return True
        inner = size_of(dim[position + 1 :])
        # A cut after the factor is used up would be read back as the next factor's.
        overruns = inner != 1 and len(cuts) > 1 and piece_count(cuts[:-1], sizes) == factor.size
        if overruns or not _same_chunks(factor.size, inner, cuts, sizes):
            sharding[factor] = simplified(cuts[:-1])
            if not sharding[factor]:
                del sharding[factor]
            return True
    return False


def _lets_through(major: Factor, sharding: Sharding, sizes: Sizes, strides: bool) -> bool:
    """Whether a later factor may be cut: each device has one index of this one, or strides do."""
    count = piece_count(sharding.get(major, ()), sizes)
    return major.size == count or (strides and major.size > 0 and major.size % count == 0)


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
