"""The steps of a plan, and the tensors that each reads and writes."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from shardwise.engine import Result
from shardwise.graph.nodes import Slot, names_in
from shardwise.resharding import Resharding

__all__ = ["Compute", "Move", "PlanStep"]

Phase = Literal["forward", "backward"]


class Compute(NamedTuple):
    """Each device runs `result.local(device)` on its shards of `inputs`.

    An opaque node has no `result`, and runs on whole tensors. Its backward step reads the lists
    "inputs" and "output_grads", and writes "input_grads"; "" stands for a gradient that is absent.
    """

    phase: Phase
    module: str
    node: str  # the graph's node that this runs, or is the gradient of; "" if the plan added it
    op: str
    inputs: Mapping[str, Slot]  # tensors laid out as `result.inputs` says, but for `unread`
    attributes: Mapping[str, Any]
    outputs: Mapping[str, Slot]  # None, or "" in a list, for an output that nothing needs
    result: Result[Any, Any] | None
    # Arguments that may be gone: use any tensor of the local shape that `result.inputs` has.
    unread: frozenset[str] = frozenset()


class Move(NamedTuple):
    """Makes `target`, a copy of `source` in another layout."""

    phase: Phase
    module: str
    source: str
    target: str
    route: Resharding
    reason: str  # who needs the copy, in words
    node: str = ""  # the graph's node that needs it, if one does


PlanStep = Compute | Move


def reads(step: PlanStep) -> list[str]:
    """The tensors whose data a step needs."""
    if isinstance(step, Move):
        return [step.source]
    slots = step.inputs
    if step.unread:
        slots = {name: slot for name, slot in slots.items() if name not in step.unread}
    return list(filter(None, names_in(slots)))


def writes(step: PlanStep) -> list[str]:
    return [step.target] if isinstance(step, Move) else list(filter(None, names_in(step.outputs)))


def by_tensor(slots: Mapping[str, Slot], given: Mapping[str, Any]) -> dict[str, Any]:
    """What is given by argument or by output, under the names of the tensors in those slots."""
    named = {}
    for key, slot in slots.items():
        if isinstance(slot, str):
            named[slot] = given[key]
        elif slot:
            named.update({name: item for name, item in zip(slot, given[key]) if name})
    return named
