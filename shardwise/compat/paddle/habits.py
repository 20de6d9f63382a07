"""How Paddle's rules choose among sound answers, where `ops` chooses to move less data."""

from typing import NamedTuple

from shardwise.compat.paddle.contests import Contest, first_seen
from shardwise.engine import Carry, Policy
from shardwise.engine.factors import factors_of
from shardwise.engine.problem import READ, UNREAD, Operand, Problem, Product
from shardwise.spec import trusted_spec

__all__: list[str] = []


class Habits(NamedTuple):
    """The defaults are those of most of Paddle's rules. Names are separated by spaces."""

    contest: Contest = first_seen
    hears: str = ""  # the only tensors whose shardings count, in order; without any, all do
    whole: str = ""  # factors that it never shards
    shards_ones: bool = True  # an axis of size 1 may stay sharded
    carries: bool = False  # pending reductions pass through
    variants: bool = False  # Paddle's runtime has the op's local variant

    def policy(self) -> Policy:
        return Policy(
            carries=self.carries, variants=self.variants, narrow=self._narrow, claims=self.contest
        )

    def _narrow(self, problem: Problem) -> None:
        tensors: list[Operand | Product] = [*problem.operands, *problem.products]
        problem.blocked = [
            *problem.blocked,
            *[
                factor
                for tensor in tensors
                for factor in factors_of(tensor.dims)
                if factor.name in self.whole.split() or (not self.shards_ones and factor.size == 1)
            ],
        ]
        # Paddle hears a gradient op's tensors in the order of its arguments.
        voters = problem.operands if problem.direction == "gradient" else problem.voters
        heard = [v for name in self.hears.split() for v in voters if v.name.split("[")[0] == name]
        problem.voters = [voter for voter in heard or voters if voter.use in (READ, UNREAD)]
        if self.carries and problem.direction == "reverse":
            _carry_back(problem)
        problem.carries = [carry for carry in problem.carries if _are_alike(carry, problem)]


def _are_alike(carry: Carry, problem: Problem) -> bool:
    """Paddle carries several operands' pending reductions only if they have no others."""
    return len({o.given._key[1].pending for o in problem.operands if o.key in carry.operands}) == 1


def _carry_back(problem: Problem) -> None:
    """Offer the inputs the pending reductions that are wanted of the output."""
    pending = problem.voters[0].given._key[1].pending
    problem.carries = problem.description.carries
    for operand in problem.operands:
        shape, layout = operand.given._key
        operand.given = trusted_spec(problem.mesh, shape, layout.cuts, pending, layout.dtype)
