"""Merges the tensors' shardings into one per factor, and resolves conflicts by priority."""

from shardwise.cuts import Cuts, is_strided, mesh_axes, piece_count, simplified
from shardwise.engine.record.rule import FREE, NO_PREFERENCES, READ, UNREAD, WHOLE, meet
from shardwise.engine.solve.compound import cuts_of, misfit, of_groups, shares
from shardwise.engine.solve.limits import limit
from shardwise.engine.solve.policy import Policy
from shardwise.engine.solve.problem import Claim, Problem, Sharding

__all__: list[str] = []

# The kinds of factor that any one mesh axis may shard, unless they need equal shards or a variant.
_UNLIMITED = frozenset({FREE, "sum"})


def merge(problem: Problem, policy: Policy) -> Sharding:
    claims = policy.claims(problem) if policy.claims else _claims(problem)
    sharding = _granted(claims, problem, policy)
    axes = problem.constraints.compound_axes
    while axes and misfit(axes, problem.constraints.factors, sharding, problem.mesh._sizes, False):
        dropped = _line_up(problem, policy, sharding)
        if not dropped:
            break
        # A factor that was granted axes and then dropped may have kept them from another.
        claims = _without(claims, dropped)
        sharding = _granted(claims, problem, policy)
    if problem.constraints.grouped:
        _follow_members(problem, sharding)
    preferences = problem.preferences
    if preferences is NO_PREFERENCES:
        return sharding
    if preferences.runs and sharding and _unused(problem, sharding):
        _move_to_leading_factors(problem, sharding)
    if preferences.relocates and problem.direction == "forward" and not policy.claims:
        _relocate(problem, sharding)
    return sharding


def _without(claims: list[Claim], factors: list[int]) -> list[Claim]:
    return [claim for claim in claims if claim[0] not in factors]


def _claims(problem: Problem) -> list[Claim]:
    """How each tensor has each factor cut, highest priority first."""
    constraints = problem.constraints
    claims: list[Claim] = []
    for tensor, spec in problem.sources:
        use = tensor.use
        if use is READ or use is UNREAD:
            axes, at = tensor.axes, 0
            for cuts in spec._key[1].cuts:
                if cuts:
                    axis = axes[at]
                    if isinstance(axis, int):
                        claims.append((axis, cuts))
                    else:
                        claims += shares(axis, cuts, constraints.factors, problem.mesh._sizes)
                at += 1  # noqa: SIM113
    if constraints.alike:
        claims = _on_alike(claims, constraints.alike)
    if constraints.grouped:
        claims = _on_members(claims, problem)
    if problem.factor_priority and not _agree(claims):
        _sort_by_factor(claims, problem)
    return claims


def _on_alike(claims: list[Claim], alike: tuple[int, ...]) -> list[Claim]:
    return [(each, cuts) for f, cuts in claims for each in (alike if f in alike else [f])]


def _on_members(claims: list[Claim], problem: Problem) -> list[Claim]:
    """A claim on groups is one on their members."""
    (members, groups), moved = problem.constraints.grouped, []
    for factor, cuts in claims:
        if factor != groups:
            moved.append((factor, cuts))
        elif cuts := _of_groups(problem, cuts):
            moved.append((members, cuts))
    return moved


def _follow_members(problem: Problem, sharding: Sharding) -> None:
    members, groups = problem.constraints.grouped
    sharding.pop(groups, None)
    if cuts := _of_groups(problem, sharding.get(members, ())):
        sharding[groups] = cuts


def _of_groups(problem: Problem, cuts: Cuts) -> Cuts:
    constraints = problem.constraints
    return of_groups(constraints.grouped, cuts, constraints.factors, problem.mesh._sizes)


def _sort_by_factor(claims: list[Claim], problem: Problem) -> None:
    ranked, sizes = problem.factor_priority, problem.mesh._sizes
    finest_first = -1 if problem.preferences.stacks else 0
    rank, last = dict(zip(ranked, range(len(ranked)))), len(ranked)
    claims.sort(key=lambda c: (rank.get(c[0], last), finest_first * piece_count(c[1], sizes)))


def _agree(claims: list[Claim]) -> bool:
    """Whether no two claims conflict, so that their order does not matter."""
    sharding: Sharding = {}
    taken: Cuts = ()
    for factor, cuts in claims:
        if factor in sharding:
            if cuts != sharding[factor]:
                return False
            continue
        for cut in cuts:
            if cut in taken:
                return False
        sharding[factor] = cuts
        taken += cuts
    return True


def _granted(claims: list[Claim], problem: Problem, policy: Policy) -> Sharding:
    """The first claim on a factor wins, and a mesh axis goes to one factor."""
    factors, blocked = problem.constraints.factors, problem.blocked
    sharding: Sharding = {}
    taken: Cuts = ()
    for factor, claimed in claims:
        if factor in sharding:
            if claimed != sharding[factor]:
                taken += _extend(factor, claimed, problem, policy, sharding)
            continue
        record = factors[factor]
        kind = record.kind
        if kind is WHOLE or factor in blocked:
            continue
        if len(claimed) == 1 and claimed[0] not in taken:
            is_unlimited = kind in _UNLIMITED and not record.even and policy.variants
            if is_unlimited or not limit(factor, claimed, problem, policy):
                sharding[factor] = claimed
                taken += claimed
        else:
            taken += _extend(factor, claimed, problem, policy, sharding)
    return sharding


def _extend(
    factor: int, claimed: Cuts, problem: Problem, policy: Policy, sharding: Sharding
) -> Cuts:
    """Grant as much of a claim as earlier ones and the factor's limits allow. Gives the cuts."""
    held = sharding.get(factor, ())
    stacked = bool(held) and claimed[: len(held)] != held
    if stacked and (not problem.preferences.stacks or is_strided(held + claimed)):
        return ()
    added = claimed if stacked else claimed[len(held) :]
    cuts = _untaken(factor, held, added, problem, sharding) if sharding else claimed
    while len(cuts) > len(held):
        # Two inputs' mesh axes are stacked only as far as that leaves equal shards.
        size = problem.constraints.factors[factor].size
        is_uneven = stacked and size % piece_count(cuts, problem.mesh._sizes)
        if not is_uneven and not limit(factor, cuts, problem, policy):
            sharding[factor] = cuts
            return cuts
        cuts = simplified(cuts[:-1])
    return ()


def _untaken(factor: int, held: Cuts, claimed: Cuts, problem: Problem, sharding: Sharding) -> Cuts:
    """The factor's cuts so far, and after them those of a claim that no factor has taken."""
    factors = problem.constraints.factors
    taken: Cuts = ()
    for other, cuts in sharding.items():
        if meet(factors[factor], factors[other]):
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


def _line_up(problem: Problem, policy: Policy, sharding: Sharding) -> list[int]:
    """Drop the cuts that some compound axis cannot express. Gives the factors that lose all."""
    constraints, sizes = problem.constraints, problem.mesh._sizes
    axes, factors = constraints.compound_axes, constraints.factors
    dropped: list[int] = []
    is_given_strides = any(is_strided(sum(spec.cuts, ())) for _, spec in problem.sources)
    for strides in (True, False) if policy.strides or is_given_strides else (False,):
        while found := misfit(axes, factors, sharding, sizes, strides):
            factor, sharding[factor] = found
            if not sharding[factor]:
                del sharding[factor]
                dropped.append(factor)
        # Unless they are asked for, strides come out only where an input keeps some.
        inputs = (axis for tensor in constraints.inputs for axis in tensor.axes)
        if not strides or policy.strides:
            break
        if any(is_strided(cuts_of(axis, factors, sharding, sizes)) for axis in inputs):
            break
    return dropped


def _unused(problem: Problem, sharding: Sharding) -> list[str]:
    """The mesh axes that shard no factor."""
    used: Cuts = ()
    for cuts in sharding.values():
        used += cuts
    return [name for name in problem.mesh._sizes if name not in used]


def _move_to_leading_factors(problem: Problem, sharding: Sharding) -> None:
    """Put the mesh axes that the later axes of a run have lost on its leading factor."""
    sizes = problem.mesh._sizes
    for run in problem.preferences.runs:
        if not run or run[0] not in sharding or not sharding.keys().isdisjoint(run[1:]):
            continue
        lead, size = run[0], problem.constraints.factors[run[0]].size
        for tensor, spec in problem.sources:
            given = []
            for axis, cuts in zip(tensor.axes, spec._key[1].cuts):
                if axis != () and (axis if isinstance(axis, int) else axis[0]) in run:
                    given.append(cuts)
            if len(given) < 2 or given[0] != sharding[lead] or is_strided(given[0]):
                continue
            for name in _until_unsharded(given[1:]):
                longer = (*sharding[lead], name)
                if any(name in cuts for cuts in sharding.values()):
                    break
                if size < 0 or size % piece_count(longer, sizes) or sizes[name] == 1:
                    break
                sharding[lead] = longer


def _until_unsharded(given: list[Cuts]) -> list[str]:
    sharded = given[: given.index(())] if () in given else given
    return [axis for cuts in sharded for axis in mesh_axes(cuts)]


def _relocate(problem: Problem, sharding: Sharding) -> None:
    """Moving a mesh axis to another tensor axis is an all-to-all, which beats gathering."""
    constraints = problem.constraints
    for name in _unused(problem, sharding):
        count = problem.mesh._sizes[name]
        holders = [name in sum(spec._key[1].cuts, ()) for _, spec in problem.sources]
        if all(holders) or not any(holders):
            continue
        for axis in constraints.outputs[0].axes:
            if isinstance(axis, int) and axis not in sharding:
                factor = constraints.factors[axis]
                if factor.kind is not WHOLE and factor.size >= count:
                    sharding[axis] = (name,)
                    break
