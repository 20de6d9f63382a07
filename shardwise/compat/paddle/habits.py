"""How Paddle's rules choose among sound answers, where `ops` chooses to move less data."""

from typing import NamedTuple

from shardwise.compat.paddle.contests import Contest, first_seen
from shardwise.engine import Policy
from shardwise.engine.factors import factors_of
from shardwise.engine.problem import READ, UNREAD, Operand, Problem, Product
from shardwise.spec import trusted_spec

__all__: list[str] = []


class Habits(NamedTuple):
    """The defaults are those of most of Paddle's rules. Names are separated by spaces."""

    contest: Contest = first_seen
    hears: str = ""  # the only tensors whose shardings count, in order; by default all of them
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
        if self.hears:
            names = self.hears.split()
            voters = [v for name in names for v in voters if v.name.partition("[")[0] == name]
        problem.voters = [voter for voter in voters if voter.use in (READ, UNREAD)]
        if self.carries and problem.direction == "reverse":
            _carry_back(problem)


def _carry_back(problem: Problem) -> None:
    """Offer the inputs the pending reductions that are wanted of the output."""
    pending = problem.voters[0].given._key[1].pending
    problem.carries = problem.description.carries
    for operand in problem.operands:
        shape, layout = operand.given._key
        operand.given = trusted_spec(problem.mesh, shape, layout.cuts, pending, layout.dtype)
