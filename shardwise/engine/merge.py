"""Merges the voters' shardings into one sharding per factor."""

from shardwise.cuts import Cuts, is_strided, mesh_axes, piece_count, simplified
from shardwise.engine.compound import Sharding, Sizes, cuts_of, line_up, shares
from shardwise.engine.factors import Factor, factors_of
from shardwise.engine.policy import Policy
from shardwise.engine.problem import READ, SLICED, UNREAD, Problem
from shardwise.spec import PartialKind

__all__: list[str] = []

Claim = tuple[Factor, Cuts]


def merge(problem: Problem, policy: Policy) -> Sharding:
    sizes = problem.mesh._sizes
    claims = _claims(problem, sizes)
    while True:
        sharding = _granted(claims, problem, policy, sizes)
        granted = len(sharding)
        if not sharding or not _line_up_compounds(problem, policy, sharding, sizes):
            return sharding
        if len(sharding) == granted or len(claims) == granted:
            break
        # A factor that was granted axes and then dropped may have kept them from another.
        first_try = _granted(claims, problem, policy, sizes)
        claims = [claim for claim in claims if claim[0] in sharding or claim[0] not in first_try]
    if policy.several_axes:
        _gather_on_leads(problem, sharding, sizes)
    return sharding


def _granted(claims: list[Claim], problem: Problem, policy: Policy, sizes: Sizes) -> Sharding:
    sharding: Sharding = {}
    for factor, claimed in claims:
        if factor.is_whole or factor in problem.blocked:
            continue
        held = sharding.get(factor, ())
        if claimed == held:
            continue
        # Two operands' axes are stacked only as far as that leaves equal shards.
        stacked = claimed[: len(held)] != held
        if stacked and (not problem.description.stacks or is_strided(held + claimed)):
            continue
        cuts = _untaken(factor, held, claimed if stacked else claimed[len(held) :], sharding)
        while len(cuts) > len(held) and (
            limit(factor, cuts, problem, policy)
            or (stacked and factor.size % piece_count(cuts, sizes))
        ):
            cuts = simplified(cuts[:-1])
        if len(cuts) > len(held):
            sharding[factor] = cuts
    return sharding


def _claims(problem: Problem, sizes: Sizes) -> list[Claim]:
    """What each voter has on each factor, in the order in which they are heard."""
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
    if not sharding:
        return claimed
    taken = [cut for other, cuts in sharding.items() if factor.meets(other) for cut in cuts]
    cuts = list(held)
    for cut in claimed:
        if not isinstance(cut, str) or cut not in taken:
            cuts.append(cut)
        elif is_strided(claimed):
            break  # the blocks after it would be other blocks
    return simplified(cuts)


def limit(factor: Factor, cuts: Cuts, problem: Problem, policy: Policy) -> str:
    """Why a factor that is not whole cannot be cut in this way; empty if it can."""
    if len(cuts) > 1:
        if not policy.several_axes:
            return "may be sharded on one mesh axis only"
        if is_strided(cuts) and (factor.size < 0 or factor in _located(problem)):
            return "cannot be sharded in strides"
    if not policy.variants and problem.variant and factor in problem.variant.over:
        return "cannot be sharded if each device runs the plain op"
    reduction = None if problem.direction == "gradient" else factor.reduction
    size, sizes = factor.size, problem.mesh._sizes
    if factor.even or reduction is PartialKind.AVG:
        return "needs shards of equal size" if size < 0 or size % piece_count(cuts, sizes) else ""
    if reduction in ("max", "min") and _smallest_shard(size, cuts, sizes) == 0:
        return f"must leave no device empty, since an empty shard has no {reduction}"
    return ""


def _located(problem: Problem) -> list[Factor]:
    """Factors of which a device must know where its one piece starts."""
    sliced = [operand.dims for operand in problem.operands if operand.use is SLICED]
    sliced += [product.dims for product in problem.products if product.sliced]
    over = problem.variant.over if problem.variant else ()
    return [
        *over,
        *problem.description.located,
        *(factor for dims in sliced for factor in factors_of(dims)),
    ]


def _smallest_shard(size: int, cuts: Cuts, sizes: Sizes) -> int:
    if size < 0:
        return size
    for cut in cuts:
        count = piece_count((cut,), sizes)
        size = max(size - (count - 1) * -(-size // count), 0)
    return size


def _line_up_compounds(problem: Problem, policy: Policy, sharding: Sharding, sizes: Sizes) -> bool:
    """Drop the cuts that some compound axis cannot express. False if there is no such axis."""
    compounds = [
        dim
        for tensors in (problem.operands, problem.products)
        for tensor in tensors
        for dim in tensor.dims
        if dim and not isinstance(dim, Factor)
    ]
    if not compounds:
        return False
    if policy.strides or any(is_strided(cuts) for v in problem.voters for cuts in v.given.cuts):
        while any(line_up(dim, sharding, sizes, True) for dim in compounds):
            pass
        kept = [cuts_of(dim, sharding, sizes) for voter in problem.voters for dim in voter.dims]
        if policy.strides or any(map(is_strided, kept)):
            return True
    while any(line_up(dim, sharding, sizes, False) for dim in compounds):
        pass
    return True


def _gather_on_leads(problem: Problem, sharding: Sharding, sizes: Sizes) -> None:
    """Put the mesh axes that the later axes of a run have lost on its leading factor."""
    for run in problem.description.runs:
        lead = run[0]
        if any(factor in sharding for factor in run[1:]):
            continue
        for voter in problem.voters:
            given = [
                cuts
                for dim, cuts in zip(voter.dims, voter.given.cuts)
                if dim and factors_of([dim])[0] in run
            ]
            if (
                not given
                or lead not in sharding
                or given[0] != sharding[lead]
                or is_strided(given[0])
            ):
                continue
            for axis in _until_unsharded(given[1:]):
                longer = (*sharding[lead], axis)
                if any(axis in cuts for cuts in sharding.values()):
                    break
                if lead.size < 0 or lead.size % piece_count(longer, sizes):
                    break
                sharding[lead] = longer


def _until_unsharded(given: list[Cuts]) -> list[str]:
    sharded = given[: given.index(())] if () in given else given
    return [axis for cuts in sharded for axis in mesh_axes(cuts)]
