"""Puts an answer into words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from string import ascii_lowercase

from shardwise.cuts import Cuts, mesh_axes
from shardwise.engine.compound import Sharding, shares
from shardwise.engine.factors import Dim, Dims, Factor, factors_of
from shardwise.engine.local import active_variant, exchanges
from shardwise.engine.merge import limit
from shardwise.engine.policy import Policy
from shardwise.engine.problem import READ, REPLICATED, SLICED, Operand, Problem, Product
from shardwise.spec import TensorSpec

__all__: list[str] = []


def change_line(name: str, given: TensorSpec, required: TensorSpec) -> str:
    if given == required:
        return f"  {name}: {given}, as given"
    return f"  {name}: given {given}, required {required}"


class Explanation:
    def __init__(self, problem: Problem, sharding: Sharding, policy: Policy) -> None:
        self._problem, self._sharding, self._policy = problem, sharding, policy
        tensors: list[Operand | Product] = [*problem.operands, *problem.products]
        self._names = _names([factor for t in tensors for factor in factors_of(t.dims)])

    def lines(self, op: str) -> Iterator[str]:
        problem = self._problem
        inputs = ", ".join(self._axes(operand.dims) for operand in problem.operands)
        outputs = ", ".join(self._axes(product.dims) for product in problem.products)
        direction = " (reverse)" if problem.direction == "reverse" else ""
        yield f"{op}{direction}: {inputs} -> {outputs}"
        yield from self._factor_notes()
        yield "inputs"
        for operand in problem.operands:
            yield change_line(operand.name, operand.given, operand.required)
            yield from self._indented(self._reasons(operand, operand.required))
        yield "outputs"
        wanted = {voter.name: voter for voter in problem.voters if direction}
        for product in problem.products:
            voter = wanted.get(product.name)
            if voter and voter.given != product.spec:
                yield f"  {product.name}: wanted {voter.given}, comes out {product.spec}"
                yield from self._indented(self._reasons(voter, product.spec))
            else:
                yield f"  {product.name}: {product.spec}"
            yield from self._indented(self._origins(product))
        if variant := active_variant(problem, self._sharding):
            yield f"each device runs the variant {variant.name!r}"
        for kind, axes, spec in exchanges(problem, self._sharding):
            yield f"  inside it: an all-reduce ({kind}) of {spec} over {', '.join(axes)}"

    def _factor_notes(self) -> Iterator[str]:
        notes = [
            f"{name} is whole" if factor.is_whole else f"{name} is reduced ({factor.reduction})"
            for factor, name in self._names.items()
            if factor.is_whole or (factor.reduction and self._problem.direction != "gradient")
        ]
        if notes:
            yield f"  {'; '.join(notes)}"

    def _reasons(self, operand: Operand, required: TensorSpec) -> Iterator[str]:
        if operand.given == required:
            return
        if operand.use is SLICED:
            yield "it stays replicated, and each device reads its slice"
        elif operand.use is REPLICATED:
            yield "every device needs all of it"
        elif self._problem.direction == "reverse" and operand not in self._problem.voters:
            yield "reverse inference listens to the outputs only"
        else:
            for dim, given, needed in zip(operand.dims, operand.given.cuts, required.cuts):
                if given != needed:
                    yield from self._axis_reasons(operand, dim, given, needed)
            yield from self._partial_reasons(operand, required)

    def _axis_reasons(self, operand: Operand, dim: Dim, given: Cuts, needed: Cuts) -> Iterator[str]:
        name = self._axes([dim])
        for axis in mesh_axes(given):
            if axis not in needed:
                yield f"{name} loses {axis}: {self._why_lost(dim, given, axis)}"
        for axis in mesh_axes(needed):
            if axis not in given:
                yield f"{name} is sharded on {axis}, to match {self._holder(axis, operand)}"
        if set(mesh_axes(given)) == set(mesh_axes(needed)):
            yield f"{name} is cut in another order, to line up with the other tensors"

    def _why_lost(self, dim: Dim, given: Cuts, axis: str) -> str:
        if not dim:
            return "an axis of size 1 is broadcast or dropped, so every device needs it"
        sizes = self._problem.mesh.axes
        claims = [(dim, given)] if isinstance(dim, Factor) else shares(dim, given, sizes)
        for factor, cuts in claims:
            if axis not in cuts:
                continue
            name = self._names[factor]
            if factor.is_whole:
                return f"the op needs all of {name} on each device"
            if factor in self._problem.blocked:
                return f"{name} cannot be sharded in the {self._problem.direction} direction"
            for other, taken in self._sharding.items():
                if axis in taken and other is not factor:
                    return f"{axis} goes to {self._names[other]}, and can shard one factor only"
            if reason := limit(factor, cuts, self._problem, self._policy):
                return f"{name} {reason}"
            if factor in self._sharding and cuts[0] not in self._sharding[factor]:
                return (
                    f"{name} is already sharded on {', '.join(mesh_axes(self._sharding[factor]))}"
                )
        return "its shards would not line up with those of the other tensors"

    def _holder(self, axis: str, operand: Operand) -> str:
        voters = sorted(self._problem.voters, key=lambda voter: voter is operand)
        holders = [v.name for v in voters if any(axis in cuts for cuts in v.given.cuts)]
        return holders[0] if holders else "the other tensors"

    def _partial_reasons(self, operand: Operand, required: TensorSpec) -> Iterator[str]:
        in_use = {cut for cuts in self._sharding.values() for cut in cuts}
        for axis, kind in operand.given.partial.items():
            if required.partial.get(axis) == kind:
                continue
            carries = [c for c in self._problem.carries if operand.key in c.operands]
            if self._problem.direction == "reverse":
                reason = "it does not say which factor would cause it"
            elif axis in in_use:
                reason = f"{axis} is needed for sharding"
            elif operand.use is READ and any(kind in carry.kinds for carry in carries):
                reason = "it cannot pass with the other inputs as they are"
            else:
                reason = f"it does not pass through this op in {operand.name}"
            yield f"the pending {kind} on {axis} is resolved: {reason}"
        for axis in required.partial:
            if axis not in operand.given.partial:
                yield f"it is made partial on {axis}, so that it is added only once"

    def _origins(self, product: Product) -> Iterator[str]:
        for axis, kind in product.spec.partial.items():
            factors = [self._names[f] for f, cuts in self._sharding.items() if axis in cuts]
            cause = f"{factors[0]} is sharded there" if factors else "carried from the inputs"
            yield f"pending {kind} on {axis}: {cause}"

    def _axes(self, dims: Dims) -> str:
        words = [" ".join(self._names[f] for f in factors_of([dim])) or "1" for dim in dims]
        return " ".join(f"({word})" if " " in word else word for word in words) or "()"

    @staticmethod
    def _indented(lines: Iterator[str]) -> Iterator[str]:
        return (f"    {line}" for line in lines)


def _names(factors: Sequence[Factor]) -> dict[Factor, str]:
    """A name for each factor: its own, numbered if several share it, or else a spare letter."""
    distinct = list(dict.fromkeys(factors))
    uses = Counter(factor.name for factor in distinct)
    spare = (
        name
        for round_ in count()
        for letter in ascii_lowercase
        if (name := f"{letter}{round_ or ''}") not in uses
    )
    numbers: Counter[str] = Counter()
    names = {}
    for factor in distinct:
        number = numbers[factor.name] if uses[factor.name] > 1 else ""
        names[factor] = f"{factor.name}{number}" if factor.name else next(spare)
        numbers[factor.name] += 1
    return names
