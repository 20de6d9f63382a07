"""The ways to run one operation, from the factors of its rule.

Layouts are only proposed here. The solver answers each proposal, so every way is sound.
"""

from collections.abc import Iterator, Sequence

from shardwise.cuts import Cuts, is_strided, leaves_empty_shard, piece_count, simplified
from shardwise.engine.record.rule import REPLICATED, SLICED, WHOLE, Axes, BoundRule
from shardwise.engine.solve.compound import cuts_of, shares
from shardwise.graph.operation import Operation
from shardwise.plan.propagate.answers import Answer, Answers, Given
from shardwise.plan.shardings import Sharding
from shardwise.spec import PartialKind

__all__: list[str] = []

FactorCuts = dict[int, Cuts]

_MOST_FUSED = (
    6  # so short an axis may count tensors, such as q, k and v, that are about to be split
)


class Ways:
    def __init__(self, answers: Answers, sizes: dict[str, int]) -> None:
        self._answers, self._sizes = answers, sizes

    def without(self, operation: Operation, answer: Answer, axes: Sequence[str]) -> Answer:
        """The same, but with every device of these mesh axes doing all the work."""
        return self._answers.forward(operation, tuple([cleared(x, axes) for x in answer.inputs]))

    def sharding(self, operation: Operation, answer: Answer, axis: str) -> Iterator[Answer]:
        """With a further mesh axis on each factor in turn."""
        if operation.rule is None:
            for at in range(len(answer.outputs[0].cuts) * operation.is_elementwise):
                inputs = [self._with_axis(each, at, axis) for each in answer.inputs]
                yield self._answers.forward(operation, tuple(inputs))
            return
        cuts, factors = (
            self._factor_cuts(operation.rule, answer),
            operation.rule.constraints.factors,
        )
        minor = self._needless_strides(operation.rule, cuts, axis)
        for chosen in _shardable(operation.rule):
            if minor.issuperset(chosen):
                continue
            finer = {at: self._inserted(cuts.get(at, ()), axis) for at in chosen}
            if not any(
                [leaves_empty_shard(factors[at].size, finer[at], self._sizes) for at in finer]
            ):
                yield self._answer(operation, answer, cuts | finer)

    def matching(self, operation: Operation, answer: Answer, at: int, layout: Sharding) -> Answer:
        """With one of its inputs and then outputs laid out like this, if the rule allows."""
        if operation.rule is None:
            return answer
        rule = operation.rule
        axes = [each.axes for each in rule.constraints.inputs]
        axes += [each.axes for each in rule.constraints.outputs]
        cuts = self._factor_cuts(rule, answer) | self._shares(rule, axes[at], layout)
        return self._answer(operation, answer, cuts)

    def carrying(self, operation: Operation, answer: Answer, axis: str) -> Iterator[Answer]:
        """With a sum that stays pending on a mesh axis that the answer leaves unused."""
        for inputs, kinds in operation.rule.constraints.linearity if operation.rule else ():
            if PartialKind.SUM in kinds and operation.is_linear_in(inputs):
                given = [
                    summed(x, axis) if at in inputs else x for at, x in enumerate(answer.inputs)
                ]
                yield self._answers.forward(operation, tuple(given))

    def _needless_strides(self, rule: BoundRule, cuts: FactorCuts, axis: str) -> set[int]:
        """The factors after one that could take the mesh axis, such as a head's width."""
        found: set[int] = set()
        for product in rule.constraints.compound_axes:
            for position, at in enumerate(product):
                factor = rule.constraints.factors[at]
                left = factor.size // piece_count(cuts.get(at, ()), self._sizes)
                if factor.kind != WHOLE and left > _MOST_FUSED and left % self._sizes[axis] == 0:
                    found.update(product[position + 1 :])
        return found

    def _answer(self, operation: Operation, like: Answer, cuts: FactorCuts) -> Answer:
        assert operation.rule is not None
        constraints, given = operation.rule.constraints, []
        for tensor, old in zip(constraints.inputs, like.inputs):
            if tensor.use not in (REPLICATED, SLICED) and len(tensor.axes) == len(old.cuts):
                new = [
                    cuts_of(axis, constraints.factors, cuts, self._sizes) for axis in tensor.axes
                ]
                if _repeats_an_axis(dict(enumerate(new))):  # a diagonal
                    return like
                old = old.with_cuts(new)
            given.append(old)
        return self._answers.forward(operation, tuple(given))

    def _factor_cuts(self, rule: BoundRule, answer: Answer) -> FactorCuts:
        cuts: FactorCuts = {}
        for tensor, layout in zip(rule.constraints.inputs, answer.inputs):
            cuts |= self._shares(rule, tensor.axes, layout)
        return cuts

    def _shares(self, rule: BoundRule, axes: Axes, layout: Sharding) -> FactorCuts:
        cuts: FactorCuts = {}
        for axis, own in zip(axes, layout.cuts):
            if own and isinstance(axis, int):
                cuts[axis] = own
            elif own and not isinstance(axis, int):
                cuts.update(shares(axis, own, rule.constraints.factors, self._sizes))
        return cuts

    def _with_axis(self, layout: Sharding, at: int, axis: str) -> Sharding:
        pairs = enumerate(layout.cuts)
        return layout.with_cuts([self._inserted(own, axis) if i == at else own for i, own in pairs])

    def _inserted(self, cuts: Cuts, axis: str) -> Cuts:
        """Mesh axes share a factor in the mesh's order, so that neighbours agree."""
        if is_strided(cuts):
            return simplified((*cuts, axis))
        return tuple([name for name in self._sizes if name == axis or name in cuts])


def _shardable(rule: BoundRule) -> Iterator[tuple[int, ...]]:
    """The factors that one mesh axis can shard together."""
    for at, factor in enumerate(rule.constraints.factors):
        if factor.kind != WHOLE and factor.size > 1:
            yield (at,)
    yield from filter(None, [rule.constraints.alike, rule.constraints.routed])


def _repeats_an_axis(cuts: FactorCuts) -> bool:
    axes = [cut for own in cuts.values() for cut in own if isinstance(cut, str)]
    return len(axes) != len({*axes})


def cleared(layout: Sharding, axes: Sequence[str]) -> Sharding:
    """Neither sharded nor pending on these mesh axes."""
    return layout.without(axes).with_pending(tuple([p for p in layout.pending if p[0] not in axes]))


def summed(layout: Sharding, axis: str) -> Sharding:
    """With a sum pending on a further mesh axis."""
    pending = {**dict(layout.pending), axis: PartialKind.SUM}
    names = layout.spec.mesh.names
    return layout.with_pending(tuple([(name, pending[name]) for name in names if name in pending]))


def axes_of(layouts: Given) -> frozenset[str]:
    return frozenset().union(*[layout.used_axes for layout in layouts])
