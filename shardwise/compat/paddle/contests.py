"""The ways in which Paddle's rules settle a contest for mesh axes.

Each turns the voters' shardings into claims. None can make an answer wrong, since the engine grants
a claim only as far as the op allows.
"""

from collections.abc import Callable, Iterable, Sequence

from shardwise.cuts import Cuts, largest_length, piece_count
from shardwise.engine.factors import Factor, factors_of, product, shape_of
from shardwise.engine.merge import Claim
from shardwise.engine.problem import Operand, Problem

__all__: list[str] = []

Contest = Callable[[Problem], list[Claim]]


def first_seen(problem: Problem) -> list[Claim]:
    """The older rules: the first factor seen on a mesh axis wins it, and no factor has two."""
    alike = problem.description.alike
    return [
        (each, _widest(cuts, problem))
        for factor, cuts in _held(problem.voters)
        for each in (alike if factor in alike else [factor])
    ]


def first_seen_even_if_whole(problem: Problem) -> list[Claim]:
    """The same, but a mesh axis that a whole or broadcast tensor axis wins is lost to all."""
    winners: dict[Cuts, Sequence[Factor]] = {}
    for voter in problem.voters:
        for dim, cuts in zip(voter.dims, voter.given.cuts):
            winners.setdefault(_widest(cuts, problem), factors_of([dim]))
    return [(factor, cuts) for factor, cuts in first_seen(problem) if factor in winners[cuts]]


def as_given(problem: Problem) -> list[Claim]:
    """The first factor seen wins, and keeps all its mesh axes."""
    return _held(problem.voters)


def evenly(problem: Problem) -> list[Claim]:
    """The same, but only as many as leave equal shards."""
    return [(factor, _even(factor, cuts, problem)) for factor, cuts in _held(problem.voters)]


def batch_first(problem: Problem) -> list[Claim]:
    """A matrix product: its batch, then its rows and columns, larger first, then the sum."""
    held = _held(problem.voters)
    batch = _batch(problem)
    sides = [(f, cuts) for f, cuts in held if f.name != "b" and not f.reduction]
    sides.sort(key=lambda claim: -claim[0].size)
    taken = {axis for _, cuts in (*batch, *sides) for axis in cuts}
    inner = [(f, tuple(a for a in cuts if a not in taken)) for f, cuts in held if f.reduction]
    return [*batch, *sides, *[(k, _stacked(k, inner, problem)) for k in dict(inner)]]


def _batch(problem: Problem) -> list[Claim]:
    """The operand with more of its batch sharded leads, and the other adds what it can."""
    sizes = problem.mesh._sizes
    ballots = [[claim for claim in _held([v]) if claim[0].name == "b"] for v in problem.voters]
    stacks = [sum(len(cuts) > 1 for _, cuts in ballot) for ballot in ballots]
    shards = [product(piece_count(cuts, sizes) for _, cuts in ballot) for ballot in ballots]
    ranks = [len(voter.dims) for voter in problem.voters]
    if stacks[-1] > stacks[0] or (shards[-1], ranks[-1]) > (shards[0], ranks[0]):
        ballots.reverse()
    won, added = dict(ballots[0]), dict(ballots[-1])
    for factor in factors_of(problem.products[0].dims):
        taken = {axis for cuts in won.values() for axis in cuts}
        vacant = [axis for axis in added.get(factor, ()) if axis not in taken]
        won[factor] = _even(factor, (*won.get(factor, ()), *vacant), problem)
    return list(won.items())


def leading_factor(problem: Problem) -> list[Claim]:
    """A reshape: of the axes that it merges or splits, only the first is sharded, and evenly."""
    claims, sizes = [], problem.mesh._sizes
    for factor, cuts in _held(problem.voters):
        run = next((run for run in problem.description.runs if factor in run), None)
        if run is None or (factor is run[0] and factor.size % piece_count(cuts, sizes) == 0):
            claims.append((factor, cuts))
    return claims


def cheapest_factor(problem: Problem) -> list[Claim]:
    """A join: a mesh axis that the tensors disagree on goes wherever they have least to move."""
    voters = problem.voters
    factors = factors_of(voters[0].dims)
    shared = [factor for factor in factors if not (factor.is_whole or factor in problem.blocked)]
    claims: dict[Factor, Cuts] = {}
    disputed = []
    for axis in problem.mesh.names:
        places = [_place(axis, voter, problem) for voter in voters]
        if any(place != places[0] for place in places):
            disputed.append(axis)
        else:
            claims |= {f: (axis,) for f in shared if voters[0].dims.index(f) == places[0]}
    for axis in disputed:
        vacant = [f for f in shared if f not in claims and f.size >= problem.mesh._sizes[axis]]
        if vacant:
            claims[min(vacant, key=lambda factor: _cost(factor, voters, problem))] = (axis,)
    return list(claims.items())


def _place(axis: str, voter: Operand, problem: Problem) -> object:
    """The tensor axis that a mesh axis shards, or else its pending reduction, if it has one."""
    sharded = [at for at, cuts in enumerate(voter.given.cuts) if axis in _widest(cuts, problem)]
    return sharded[0] if sharded else voter.given.partial.get(axis)


def _cost(factor: Factor, voters: Sequence[Operand], problem: Problem) -> int:
    """The elements in the shards of the tensors that do not have the factor sharded yet."""
    sizes = problem.mesh._sizes
    return sum(
        product(largest_length(n, c, sizes) for n, c in zip(shape_of(v.dims), v.given.cuts))
        for v in voters
        if not v.given.cuts[v.dims.index(factor)]
    )


def _held(voters: Iterable[Operand]) -> list[Claim]:
    """An axis that is a product of factors speaks for the first of them."""
    return [
        (dim if isinstance(dim, Factor) else dim[0], cuts)
        for voter in voters
        for dim, cuts in zip(voter.dims, voter.given.cuts)
        if dim and cuts
    ]


def _widest(cuts: Cuts, problem: Problem) -> Cuts:
    """Of several mesh axes on one tensor axis, the older rules see only the largest."""
    return cuts and (max(cuts, key=lambda cut: piece_count((cut,), problem.mesh._sizes)),)


def _stacked(factor: Factor, claims: list[Claim], problem: Problem) -> Cuts:
    """All the mesh axes that are claimed for a factor, the finest claim's first."""
    sizes = problem.mesh._sizes
    offers = [cuts for claimant, cuts in claims if claimant is factor]
    offers.sort(key=lambda cuts: -piece_count(cuts, sizes))
    return _even(factor, tuple(dict.fromkeys(axis for cuts in offers for axis in cuts)), problem)


def _even(factor: Factor, cuts: Cuts, problem: Problem) -> Cuts:
    """Without the last mesh axes, as far as they make unequal shards; none of an unknown size."""
    while factor.size % piece_count(cuts, problem.mesh._sizes):
        cuts = cuts[:-1]
    return cuts
