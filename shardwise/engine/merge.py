"""Merges the voters' shardings into one sharding per factor."""

from shardwise.cuts import (
    Cuts,
    block_count,
    is_strided,
    leaves_empty_shard,
    mesh_axes,
    piece_count,
    simplified,
)
from shardwise.engine.compound import Sharding, Sizes, cuts_of, line_up, shares
from shardwise.engine.factors import Factor, factors_of
from shardwise.engine.policy import Policy
from shardwise.engine.problem import READ, SLICED, UNREAD, Problem
from shardwise.spec import PartialKind

__all__: list[str] = []

Claim = tuple[Factor, Cuts]


def merge(problem: Problem, policy: Policy) -> Sharding:
    sizes = problem.mesh._sizes
    claims = (policy.claims or claims_of)(problem)
    sharding = _granted(claims, problem, policy)
    while sharding and problem.compounds:
        granted = list(sharding)
        _line_up_compounds(problem, policy, sharding, sizes)
        if len(sharding) == len(granted):
            break
        # A factor that was granted axes and then dropped may have kept them from another.
        claims = [claim for claim in claims if claim[0] in sharding or claim[0] not in granted]
        sharding = _granted(claims, problem, policy)
    if sharding and problem.description.runs:
        _gather_on_leads(problem, sharding, sizes)
    if problem.description.relocates and problem.direction == "forward" and not policy.claims:
        _relocate(problem, sharding, sizes)
    return sharding


def _granted(claims: list[Claim], problem: Problem, policy: Policy) -> Sharding:
    sharding: Sharding = {}
    for factor, claimed in claims:
        held = sharding.get(factor, ())
        if claimed == held or factor.is_whole or factor in problem.blocked:
            continue
        stacked = bool(held) and claimed[: len(held)] != held
        if stacked and (not problem.description.stacks or is_strided(held + claimed)):
            continue
        cuts = _untaken(factor, held, claimed if stacked else claimed[len(held) :], sharding)
        while len(cuts) > len(held):
            # Two operands' axes are stacked only as far as that leaves equal shards.
            is_uneven_stack = stacked and factor.size % piece_count(cuts, problem.mesh._sizes)
            if not is_uneven_stack and not limit(factor, cuts, problem, policy):
                sharding[factor] = cuts
                break
            cuts = simplified(cuts[:-1])
    return sharding


def claims_of(problem: Problem) -> list[Claim]:
    """What each voter has on each factor, in the order in which they are heard."""
    sizes = problem.mesh._sizes
    claims: list[Claim] = []
    for voter in problem.voters:
        if voter.use is READ or voter.use is UNREAD:
            for dim, cuts in zip(voter.dims, voter.given._key[1].cuts):
                if not cuts:
                    continue
                if isinstance(dim, Factor):
                    claims.append((dim, cuts))
                else:
                    claims += shares(dim, cuts, sizes)
    if alike := problem.description.alike:
        claims = [(each, cuts) for f, cuts in claims for each in (alike if f in alike else [f])]
    if problem.priority and len(claims) > 1:
        rank = {dim: position for position, dim in enumerate(problem.priority)}
        finest_first = -1 if problem.description.stacks else 0
        claims.sort(
            key=lambda c: (rank.get(c[0], len(rank)), finest_first * piece_count(c[1], sizes))
        )
    return claims


def _untaken(factor: Factor, held: Cuts, claimed: Cuts, sharding: Sharding) -> Cuts:
    """The factor's cuts so far, and after them those of a claim that nobody has taken."""
    taken: Cuts = ()
    for other, cuts in sharding.items():
        if factor.meets(other):
            taken += cuts
    if not taken or set(taken).isdisjoint(claimed):
        return held + claimed
    granted = list(held)
    for cut in claimed:
        if not isinstance(cut, str) or cut not in taken:
            granted.append(cut)
        elif is_strided(claimed):
            break  # the blocks after it would be other blocks
    return simplified(granted)


def limit(factor: Factor, cuts: Cuts, problem: Problem, policy: Policy) -> str:
    """Why a factor that is not whole cannot be cut in this way; empty if it can."""
    if len(cuts) > 1 and is_strided(cuts) and not _takes_strides(factor, cuts, problem):
        return "cannot be sharded in strides"
    if not policy.variants and problem.variant and factor in problem.variant.over:
        return "cannot be sharded if each device runs the plain op"
    reduction = None if problem.direction == "gradient" else factor.reduction
    size, sizes = factor.size, problem.mesh._sizes
    if factor.even or reduction is PartialKind.AVG:
        return "needs shards of equal size" if size < 0 or size % piece_count(cuts, sizes) else ""
    if reduction in ("max", "min") and leaves_empty_shard(size, cuts, sizes):
        return f"must leave no device empty, since an empty shard has no {reduction}"
    return ""


def _takes_strides(factor: Factor, cuts: Cuts, problem: Problem) -> bool:
    """Blocks must be equal, and a device that needs to know where its piece starts has only one."""
    if factor.size < 0 or factor.size % block_count(cuts, problem.mesh._sizes):
        return False
    for operand in problem.operands:
        if (-1, factor) in zip(operand.given.shape or (), operand.dims):
            return False
    sliced = [operand.dims for operand in problem.operands if operand.use is SLICED]
    sliced += [product.dims for product in problem.products if product.sliced]
    located = [*problem.description.located, *(problem.variant.over if problem.variant else ())]
    return factor not in located and not any(factor in factors_of(dims) for dims in sliced)


def _line_up_compounds(problem: Problem, policy: Policy, sharding: Sharding, sizes: Sizes) -> None:
    """Drop the cuts that some compound axis cannot express."""

    def line_all_up(strides: bool) -> None:
        while any(line_up(dim, sharding, sizes, strides) for dim in problem.compounds):
            pass

    if policy.strides or any(is_strided(sum(voter.given.cuts, ())) for voter in problem.voters):
        line_all_up(strides=True)
        # Unless they are asked for, strides come out only where an input keeps some.
        inputs = [dim for operand in problem.operands for dim in operand.dims]
        if policy.strides or any(is_strided(cuts_of(dim, sharding, sizes)) for dim in inputs):
            return
    line_all_up(strides=False)


def _gather_on_leads(problem: Problem, sharding: Sharding, sizes: Sizes) -> None:
    """Put the mesh axes that the later axes of a run have lost on its leading factor."""
    for run in problem.description.runs:
        lead = run[0]
        if lead not in sharding or not sharding.keys().isdisjoint(run[1:]):
            continue
        for voter in problem.voters:
            given = [
                cuts
                for dim, cuts in zip(voter.dims, voter.given.cuts)
                if dim and factors_of([dim])[0] in run
            ]
            if len(given) < 2 or given[0] != sharding[lead] or is_strided(given[0]):
                continue
            for axis in _until_unsharded(given[1:]):
                longer = (*sharding[lead], axis)
                if any(axis in cuts for cuts in sharding.values()):
                    break
                if lead.size < 0 or lead.size % piece_count(longer, sizes) or sizes[axis] == 1:
                    break
                sharding[lead] = longer


def _relocate(problem: Problem, sharding: Sharding, sizes: Sizes) -> None:
    """Moving a mesh axis to another tensor axis is an all-to-all, which beats gathering."""
    held = [sum(voter.given.cuts, ()) for voter in problem.voters]
    kept = sum(sharding.values(), ())
    for axis, count in sizes.items():
        if axis in kept or not 0 < sum(axis in cuts for cuts in held) < len(held):
            continue
        for dim in problem.products[0].dims:
            if isinstance(dim, Factor) and not (
                dim.is_whole or dim in sharding or dim.size < count
            ):
                sharding[dim] = (axis,)
                break


def _until_unsharded(given: list[Cuts]) -> list[str]:
    sharded = given[: given.index(())] if () in given else given
    return [axis for cuts in sharded for axis in mesh_axes(cuts)]
