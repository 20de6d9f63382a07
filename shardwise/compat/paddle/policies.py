"""How Paddle's rules choose among sound answers, where `ops` chooses to move less data."""

from typing import NamedTuple

from shardwise.compat.paddle.conflicts import Resolution, first_seen
from shardwise.engine import Policy
from shardwise.engine.record.rule import READ, UNREAD, Linearity
from shardwise.engine.solve.problem import Problem
from shardwise.spec import trusted_spec

__all__: list[str] = []


class RulePolicy(NamedTuple):
    """The defaults are those of most of Paddle's rules. Names are separated by spaces."""

    resolution: Resolution = first_seen
    sources: str = ""  # the only tensors whose shardings count, by priority; without any, all do
    whole: str = ""  # factors that it never shards
    shards_ones: bool = True  # an axis of size 1 may stay sharded
    carries: bool = False  # pending reductions pass through
    variants: bool = False  # Paddle's runtime has the op's local variant

    def policy(self) -> Policy:
        return Policy(False, self.carries, self.variants, self._narrow, self.resolution)

    def _narrow(self, problem: Problem) -> None:
        problem.blocked = [
            *problem.blocked,
            *[
                number
                for number, factor in enumerate(problem.constraints.factors)
                if factor.name in self.whole.split() or (not self.shards_ones and factor.size == 1)
            ],
        ]
        if self.carries and problem.direction == "reverse":
            _carry_back(problem)
        # In Paddle, a gradient op's tensors take priority in the order of its arguments.
        offered = problem.operands if problem.direction == "gradient" else problem.sources
        named = [o for n in self.sources.split() for o in offered if o[0].name.split("[")[0] == n]
        problem.sources = [o for o in named or offered if o[0].use in (READ, UNREAD)]
        problem.linearity = [each for each in problem.linearity if _are_alike(each, problem)]


def _are_alike(linearity: Linearity, problem: Problem) -> bool:
    """Paddle carries several inputs' pending reductions only if they have no others."""
    return len({problem.operands[at][1]._key[1].pending for at in linearity.inputs}) == 1


def _carry_back(problem: Problem) -> None:
    """Offer the inputs the pending reductions that are wanted of the output."""
    pending = problem.sources[0][1]._key[1].pending
    problem.linearity = problem.constraints.linearity
    problem.operands = [
        (tensor, trusted_spec(problem.mesh, spec.shape, spec.cuts, pending, spec.dtype))
        for tensor, spec in problem.operands
    ]
