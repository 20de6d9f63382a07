"""Decides which pending reductions pass through an op, and which the op leaves."""

from shardwise.engine.compound import Sharding
from shardwise.engine.factors import factors_of
from shardwise.engine.problem import READ, Operand, Problem, Product
from shardwise.spec import PartialKind, commute

__all__: list[str] = []

Kinds = dict[str, PartialKind]  # by mesh axis


def carried(problem: Problem, sharding: Sharding) -> tuple[list[Operand], Kinds]:
    """The operands that keep pending reductions, and those reductions."""
    in_use = {cut for cuts in sharding.values() for cut in cuts}
    made = {factor.reduction for factor in sharding if factor.reduction}
    if problem.direction == "gradient":
        made = {PartialKind.SUM}
    for carry in problem.carries:
        members = [operand for operand in problem.operands if operand.key in carry.operands]
        if not members or any(member.use is not READ for member in members):
            continue
        first, *others = [member.given._key[1].pending for member in members]
        kinds = {
            axis: kind
            for axis, kind in first
            if kind in carry.kinds
            and all((axis, kind) in pending for pending in others)
            and all(commute(kind, other) for other in made)
        }
        if carry.all_or_none and not in_use.isdisjoint(kinds):
            break
        kinds = {axis: kind for axis, kind in kinds.items() if axis not in in_use}
        if kinds:
            return members, kinds
    return [], {}


def left_on(product: Product, problem: Problem, sharding: Sharding) -> Kinds:
    """The reductions that the sharded factors which a product lacks leave on it."""
    kinds: Kinds = {}
    is_gradient = problem.direction == "gradient"
    own = None
    for factor, cuts in sharding.items():
        kind = PartialKind.SUM if is_gradient else factor.reduction
        if kind is None or factor in product.spared:
            continue
        if own is None:
            own = [] if product.sliced else factors_of(product.dims)
        if factor not in own and all(factor.meets(other) for other in own):
            kinds.update({cut: kind for cut in cuts if isinstance(cut, str)})
    return kinds
