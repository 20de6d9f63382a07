"""The memory that each tensor of a finished plan takes, and for how long."""

from collections.abc import Collection, Iterable
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from shardwise.graph.operation import flat
from shardwise.plan.contents import PlanContents
from shardwise.plan.propagate.inner import load_of
from shardwise.plan.saved_result import SavedResult
from shardwise.plan.specs import local_bytes
from shardwise.plan.steps import Compute, PlanStep, reads, writes

__all__: list[str] = []


class Allocation(NamedTuple):
    """On the fullest device. It lasts as long as any view of it does."""

    name: str  # its parameter's, for a finished gradient
    role: str  # a value's, or "gradient" for a parameter's finished one
    bytes: int
    first: int  # an index into `Plan.steps`
    last: int


def allocations_of(plan: PlanContents) -> list[Allocation]:
    values, end = plan.graph.values, max(len(plan.steps) - 1, 0)
    turn = sum([step.phase == "forward" for step in plan.steps])
    last = {name: at for at, names in enumerate(plan.releases) for name in names}
    starts = {name: 0 for name, value in values.items() if value.role != "activation"}
    starts |= dict.fromkeys(plan.seeds.values(), min(turn, end))
    sizes = {name: local_bytes(plan.specs[name]) for name in starts}
    bases: dict[str, str] = {}
    for at, step in enumerate(plan.steps):
        made = writes(step)
        if _is_view(step):
            base = bases[made[0]] = bases.get(source := reads(step)[0], source)
            last[base] = max(last.get(base, end), last.get(made.pop(0), end))
        ragged, load = _ragged(step, plan.imbalance)
        for name in made:
            size = local_bytes(plan.specs[name])
            starts[name], sizes[name] = at, ceil(size * load) if name in ragged else size
    roles = {name: value.role for name, value in values.items() if value.role != "activation"}
    gradients = {
        bases.get(gradient, gradient): name
        for name, gradient in plan.gradients.items()
        if values[name].role == "parameter"
    }
    return [
        Allocation(
            gradients.get(name, name),
            roles.get(name, "gradient" if name in gradients else "activation"),
            sizes[name],
            first,
            last.get(name, end),
        )
        for name, first in starts.items()
    ]


def held_bytes(allocations: Iterable[Allocation], steps: int) -> list[int]:
    """During each step."""
    changes = [0] * (max(steps, 1) + 1)
    for allocation in allocations:
        changes[allocation.first] += allocation.bytes
        changes[allocation.last + 1] -= allocation.bytes
    return list(accumulate(changes[:-1]))


def _is_view(step: PlanStep) -> bool:
    if not isinstance(step, Compute) or isinstance(step.result, SavedResult | None):
        return False
    is_single = len(reads(step)) == 1 and isinstance(next(iter(step.outputs.values())), str)
    return is_single and any([output == 0 for _, output in step.result.bound_rule.views])


def _ragged(step: PlanStep, imbalance: float) -> tuple[Collection[str], float]:
    """The outputs whose rows depend on the routing, and how many times their spec they hold."""
    if not isinstance(step, Compute) or isinstance(step.result, SavedResult | None):
        return (), 1.0
    if not (positions := step.result.bound_rule.local.ragged):
        return (), 1.0
    names = flat(step.outputs.values())
    ragged = [name for at, name in enumerate(names) if at in positions]
    return ragged, load_of(step.result.routing, imbalance)
