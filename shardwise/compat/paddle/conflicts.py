"""The ways in which Paddle's rules resolve a conflict over mesh axes.

Each turns the given shardings into claims. None can make an answer wrong, since the engine grants
a claim only as far as the op allows.
"""

from collections.abc import Callable, Iterable, Sequence

from shardwise.cuts import Cuts, largest_length, piece_count
from shardwise.engine import product
from shardwise.engine.record.rule import WHOLE, factors_in, shape_in
from shardwise.engine.solve.problem import Claim, Operand, Problem
from shardwise.spec import TensorSpec

__all__: list[str] = []

Resolution = Callable[[Problem], list[Claim]]


def first_seen(problem: Problem) -> list[Claim]:
    """The older rules: the first factor seen on a mesh axis wins it, and no factor has two."""
    alike = problem.constraints.alike
    return [
        (each, _widest(cuts, problem))
        for factor, cuts in _held(problem.sources)
        for each in (alike if factor in alike else [factor])
    ]


def first_seen_even_if_whole(problem: Problem) -> list[Claim]:
    """The same, but a mesh axis that a whole or broadcast tensor axis wins is lost to all."""
    winners: dict[Cuts, Sequence[int]] = {}
    for tensor, spec in problem.sources:
        for axis, cuts in zip(tensor.axes, spec.cuts):
            winners.setdefault(_widest(cuts, problem), factors_in([axis]))
    return [(factor, cuts) for factor, cuts in first_seen(problem) if factor in winners[cuts]]


def as_given(problem: Problem) -> list[Claim]:
    """The first factor seen wins, and keeps all its mesh axes."""
    return _held(problem.sources)


def evenly(problem: Problem) -> list[Claim]:
    """The same, but only as many as leave equal shards."""
    return [(factor, _even(factor, cuts, problem)) for factor, cuts in _held(problem.sources)]


def batch_first(problem: Problem) -> list[Claim]:
    """A matrix product: its batch, then its rows and columns, larger first, then the sum."""
    factors, inputs, outputs, *_ = problem.constraints
    # The product is the first output, and its gradient is a backward op's last input.
    kept = factors_in((inputs[-1] if problem.direction == "gradient" else outputs[0]).axes)
    held, batch = _held(problem.sources), _batch(problem)
    sides = [(f, cuts) for f, cuts in held if factors[f].name != "b" and f in kept]
    sides.sort(key=lambda claim: -factors[claim[0]].size)
    taken = {axis for _, cuts in (*batch, *sides) for axis in cuts}
    inner = [(f, tuple(a for a in cuts if a not in taken)) for f, cuts in held if f not in kept]
    return [*batch, *sides, *[(k, _stacked(k, inner, problem)) for k in dict(inner)]]


def _batch(problem: Problem) -> list[Claim]:
    """The operand with more of its batch sharded goes first, and the other adds what it can."""
    sizes, factors = problem.mesh._sizes, problem.constraints.factors
    batches = [[c for c in _held([each]) if factors[c[0]].name == "b"] for each in problem.sources]
    stacks = [sum(len(cuts) > 1 for _, cuts in batch) for batch in batches]
    shards = [product(piece_count(cuts, sizes) for _, cuts in batch) for batch in batches]
    ranks = [len(tensor.axes) for tensor, _ in problem.sources]
    if stacks[-1] > stacks[0] or (shards[-1], ranks[-1]) > (shards[0], ranks[0]):
        batches.reverse()
    won, added = dict(batches[0]), dict(batches[-1])
    for factor in factors_in(problem.constraints.outputs[0].axes):
        taken = {axis for cuts in won.values() for axis in cuts}
        vacant = [axis for axis in added.get(factor, ()) if axis not in taken]
        won[factor] = _even(factor, (*won.get(factor, ()), *vacant), problem)
    return list(won.items())


def leading_factor(problem: Problem) -> list[Claim]:
    """A reshape: of the axes that it merges or splits, only the first is sharded, and evenly."""
    claims = []
    for factor, cuts in _held(problem.sources):
        run = next((run for run in problem.preferences.runs if factor in run), None)
        if run is None or (factor == run[0] and _even(factor, cuts, problem) == cuts):
            claims.append((factor, cuts))
    return claims


def cheapest_factor(problem: Problem) -> list[Claim]:
    """A join: a mesh axis that the tensors disagree on goes wherever they have least to move."""
    factors, axes = problem.constraints.factors, problem.sources[0][0].axes
    shared = [f for f in factors_in(axes) if factors[f].kind != WHOLE and f not in problem.blocked]
    claims: dict[int, Cuts] = {}
    in_conflict = []
    for axis in problem.mesh.names:
        places = [_place(axis, spec, problem) for _, spec in problem.sources]
        if any(place != places[0] for place in places):
            in_conflict.append(axis)
        else:
            claims |= {f: (axis,) for f in shared if axes.index(f) == places[0]}
    for axis in in_conflict:
        count = problem.mesh._sizes[axis]
        if vacant := [f for f in shared if f not in claims and factors[f].size >= count]:
            claims[min(vacant, key=lambda factor: _cost(factor, problem))] = (axis,)
    return list(claims.items())


def _place(axis: str, spec: TensorSpec, problem: Problem) -> object:
    """The tensor axis that a mesh axis shards, or else its pending reduction, if it has one."""
    sharded = [at for at, cuts in enumerate(spec.cuts) if axis in _widest(cuts, problem)]
    return sharded[0] if sharded else spec.partial.get(axis)


def _cost(factor: int, problem: Problem) -> int:
    """The elements in the shards of the tensors that do not have the factor sharded yet."""
    sizes, lengths = problem.mesh._sizes, [each.size for each in problem.constraints.factors]
    return sum(
        product(largest_length(n, c, sizes) for n, c in zip(shape_in(t.axes, lengths), spec.cuts))
        for t, spec in problem.sources
        if not spec.cuts[t.axes.index(factor)]
    )


def _held(sources: Iterable[Operand]) -> list[Claim]:
    """The cuts of an axis that is a product of factors go to the first of them."""
    return [
        (axis if isinstance(axis, int) else axis[0], cuts)
        for tensor, spec in sources
        for axis, cuts in zip(tensor.axes, spec.cuts)
        if cuts and axis != ()
    ]


def _widest(cuts: Cuts, problem: Problem) -> Cuts:
    """Of several mesh axes on one tensor axis, the older rules see only the largest."""
    return cuts and (max(cuts, key=lambda cut: piece_count((cut,), problem.mesh._sizes)),)


def _stacked(factor: int, claims: list[Claim], problem: Problem) -> Cuts:
    """All the mesh axes that are claimed for a factor, the finest claim's first."""
    sizes = problem.mesh._sizes
    offers = [cuts for claimed, cuts in claims if claimed == factor]
    offers.sort(key=lambda cuts: -piece_count(cuts, sizes))
    return _even(factor, tuple(dict.fromkeys(axis for cuts in offers for axis in cuts)), problem)


def _even(factor: int, cuts: Cuts, problem: Problem) -> Cuts:
    """Without the last mesh axes, as far as they make unequal shards; none of an unknown size."""
    while problem.constraints.factors[factor].size % piece_count(cuts, problem.mesh._sizes):
        cuts = cuts[:-1]
    return cuts
