"""Puts an answer into words."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from string import ascii_lowercase

from shardwise.cuts import Cuts, mesh_axes
from shardwise.engine.record.rule import (
    FREE,
    READ,
    REPLICATED,
    SLICED,
    WHOLE,
    Axes,
    Axis,
    BoundFactor,
    BoundInput,
    LocalRule,
    factors_in,
)
from shardwise.engine.solve.compound import shares
from shardwise.engine.solve.limits import limit
from shardwise.engine.solve.local import exchanges, runs_variant
from shardwise.engine.solve.policy import Policy
from shardwise.engine.solve.problem import Operand, Problem
from shardwise.engine.solve.solver import solve
from shardwise.spec import TensorSpec

__all__: list[str] = []


def change_line(name: str, given: TensorSpec, required: TensorSpec) -> str:
    if given == required:
        return f"  {name}: {given}, as given"
    return f"  {name}: given {given}, required {required}"


class Explanation:
    def __init__(self, problem: Problem, policy: Policy, gradient_whole: Collection[int]) -> None:
        """`gradient_whole` are the factors that are whole only because this is a backward op."""
        self._sharding, self._required, self._outputs = solve(problem, policy)
        self._problem, self._policy = problem, policy
        self._factors, inputs, outputs, *_ = problem.constraints
        used = factors_in([axis for side in (inputs, outputs) for t in side for axis in t.axes])
        self._names = _names(used, self._factors)
        self._blocked = {*problem.blocked, *gradient_whole}
        self._whole = {f for f in used if self._factors[f].kind == WHOLE} - {*gradient_whole}

    def lines(self, op: str, local: LocalRule) -> Iterator[str]:
        problem, constraints = self._problem, self._problem.constraints
        inputs = ", ".join(self._axes(tensor.axes) for tensor in constraints.inputs)
        outputs = ", ".join(self._axes(tensor.axes) for tensor in constraints.outputs)
        direction = " (reverse)" if problem.direction == "reverse" else ""
        yield f"{op}{direction}: {inputs} -> {outputs}"
        yield from self._factor_notes()
        yield "inputs"
        for operand, required in zip(problem.operands, self._required):
            yield change_line(operand[0].name, operand[1], required)
            yield from self._indented(self._reasons(operand, required, is_input=True))
        yield "outputs"
        targets = {source[0].name: source for source in problem.sources if direction}
        for (name, *_), spec in zip(constraints.outputs, self._outputs):
            if name in targets and targets[name][1] != spec:
                yield f"  {name}: wanted {targets[name][1]}, comes out {spec}"
                yield from self._indented(self._reasons(targets[name], spec, is_input=False))
            else:
                yield f"  {name}: {spec}"
            yield from self._indented(self._origins(spec))
        if runs_variant(problem, self._sharding):
            yield f"each device runs the variant {local.variant!r}"
        for kind, axes, spec in exchanges(local, problem, self._sharding):
            yield f"  inside it: an all-reduce ({kind}) of {spec} over {', '.join(axes)}"

    def _factor_notes(self) -> Iterator[str]:
        notes = []
        for factor, name in self._names.items():
            kind = self._factors[factor].kind
            if name.isdecimal():
                continue
            if factor in self._whole:
                notes.append(f"{name} is whole")
            elif kind != FREE and self._problem.direction != "gradient":
                notes.append(f"{name} is reduced ({kind})")
        if notes:
            yield f"  {'; '.join(notes)}"

    def _reasons(self, operand: Operand, required: TensorSpec, is_input: bool) -> Iterator[str]:
        tensor, given = operand
        if given == required:
            return
        if tensor.use == SLICED:
            yield "it stays replicated, and each device reads its slice"
        elif tensor.use == REPLICATED:
            yield "every device needs all of it"
        elif self._problem.direction == "reverse" and is_input:
            yield "reverse inference listens to the outputs only"
        else:
            for axis, cuts, needed in zip(tensor.axes, given.cuts, required.cuts):
                if cuts != needed:
                    yield from self._axis_reasons(tensor, axis, cuts, needed)
            yield from self._partial_reasons(operand, required)

    def _axis_reasons(
        self, tensor: BoundInput, dim: Axis, given: Cuts, needed: Cuts
    ) -> Iterator[str]:
        name = self._axes((dim,))
        for axis in mesh_axes(given):
            if axis not in needed:
                yield f"{name} loses {axis}: {self._why_lost(dim, given, axis)}"
        for axis in mesh_axes(needed):
            if axis not in given:
                yield f"{name} is sharded on {axis}, to match {self._holder(axis, tensor)}"
        if set(mesh_axes(given)) == set(mesh_axes(needed)):
            yield f"{name} is cut in another order, to line up with the other tensors"

    def _why_lost(self, dim: Axis, given: Cuts, axis: str) -> str:
        if dim == ():
            return "an axis of size 1 is broadcast or dropped, so every device needs it"
        sizes, grouped = self._problem.mesh.axes, self._problem.constraints.grouped
        claims = (
            [(dim, given)] if isinstance(dim, int) else shares(dim, given, self._factors, sizes)
        )
        for factor, cuts in claims:
            if axis not in cuts:
                continue
            name = self._names[factor]
            if factor in self._whole:
                return f"the op needs all of {name} on each device"
            if factor in self._blocked:
                return f"{name} cannot be sharded in the {self._problem.direction} direction"
            for other, taken in self._sharding.items():
                if axis in taken and other != factor and {other, factor} != {*grouped}:
                    return f"{axis} goes to {self._names[other]}, and can shard one factor only"
            if reason := limit(factor, cuts, self._problem, self._policy):
                return f"{name} {reason}"
            if factor in self._sharding and cuts[0] not in self._sharding[factor]:
                return (
                    f"{name} is already sharded on {', '.join(mesh_axes(self._sharding[factor]))}"
                )
        return "its shards would not line up with those of the other tensors"

    def _holder(self, axis: str, tensor: BoundInput) -> str:
        sources = sorted(self._problem.sources, key=lambda source: source[0] is tensor)
        holders = [t.name for t, spec in sources if any(axis in cuts for cuts in spec.cuts)]
        return holders[0] if holders else "the other tensors"

    def _partial_reasons(self, operand: Operand, required: TensorSpec) -> Iterator[str]:
        (tensor, given), inputs = operand, self._problem.constraints.inputs
        in_use = {cut for cuts in self._sharding.values() for cut in cuts}
        own = [c for c in self._problem.linearity if any(inputs[at] is tensor for at in c.inputs)]
        for axis, kind in given.partial.items():
            if required.partial.get(axis) == kind:
                continue
            if self._problem.direction == "reverse":
                reason = "it does not say which factor would cause it"
            elif axis in in_use:
                reason = f"{axis} is needed for sharding"
            elif tensor.use == READ and any(kind in linearity.kinds for linearity in own):
                reason = "it cannot pass with the other inputs as they are"
            else:
                reason = f"it does not pass through this op in {tensor.name}"
            yield f"the pending {kind} on {axis} is resolved: {reason}"
        for axis in required.partial:
            if axis not in given.partial:
                yield f"it is made partial on {axis}, so that it is added only once"

    def _origins(self, output: TensorSpec) -> Iterator[str]:
        for axis, kind in output.partial.items():
            factors = [self._names[f] for f, cuts in self._sharding.items() if axis in cuts]
            cause = f"{factors[0]} is sharded there" if factors else "carried from the inputs"
            yield f"pending {kind} on {axis}: {cause}"

    def _axes(self, axes: Axes) -> str:
        words = [" ".join(self._names[f] for f in factors_in([axis])) or "1" for axis in axes]
        return " ".join(f"({word})" if " " in word else word for word in words) or "()"

    @staticmethod
    def _indented(lines: Iterator[str]) -> Iterator[str]:
        return (f"    {line}" for line in lines)


def _names(used: Sequence[int], factors: Sequence[BoundFactor]) -> dict[int, str]:
    """A name for each factor: its own, numbered if several share it, or else a spare letter."""
    given = {factor: factors[factor].name for factor in used}
    uses = Counter(given.values())
    spare = (
        name
        for round_ in count()
        for letter in ascii_lowercase
        if (name := f"{letter}{round_ or ''}") not in uses
    )
    numbers: Counter[str] = Counter()
    names = {}
    for factor, own in given.items():
        is_shared = uses[own] > 1 and not own.isdecimal()  # a fixed size is named by its number
        names[factor] = f"{own}{numbers[own] if is_shared else ''}" if own else next(spare)
        numbers[own] += 1
    return names
