"""How Paddle's rules choose among sound answers, where `ops` chooses to move less data."""

from typing import NamedTuple

from shardwise.engine import Policy
from shardwise.engine.factors import factors_of
from shardwise.engine.problem import Operand, Problem, Product

__all__: list[str] = []


class Habits(NamedTuple):
    """The defaults are those of most of Paddle's rules. Factors are given by name."""

    carries: bool = False  # pending reductions pass through
    several_axes: bool = False  # a tensor axis keeps more than one mesh axis
    variants: bool = False  # Paddle's runtime has the local variant
    whole: tuple[str, ...] = ()  # factors that it never shards
    even: tuple[str, ...] = ()  # factors that it shards only evenly
    hears: tuple[str, ...] = ()  # the only tensors whose shardings count, in order
    in_order: bool = False  # the first factor seen wins, whatever the rule's priority

    def policy(self) -> Policy:
        return Policy(False, self.carries, self.variants, self.several_axes, self.narrow)

    def narrow(self, problem: Problem) -> None:
        tensors: list[Operand | Product] = [*problem.operands, *problem.products]
        for factor in {factor for tensor in tensors for factor in factors_of(tensor.dims)}:
            factor.is_whole |= factor.name in self.whole
            factor.even |= factor.name in self.even
        if self.in_order:
            problem.priority = ()
        if problem.direction == "gradient":
            # Paddle hears a gradient op's tensors in the order of its arguments.
            problem.voters = problem.operands
        if self.hears:
            voters = problem.voters
            problem.voters = [v for n in self.hears for v in voters if v.name.split("[")[0] == n]
