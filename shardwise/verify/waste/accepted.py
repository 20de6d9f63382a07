"""Records why a rule reshards inputs that could have stayed."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from shardwise.spec import PartialKind, TensorSpec

__all__ = ["Move", "accept_waste"]


class Move(NamedTuple):
    """An input that a rule reshards, although the op would have been right without that."""

    op: str
    name: str  # of the argument
    given: TensorSpec
    required: TensorSpec
    call: Any  # every argument as an attribute, with specs for tensors

    @property
    def resolved(self) -> dict[str, PartialKind]:
        """The pending reductions that the move carries out, by mesh axis."""
        return dict(self.given.partial.items() - self.required.partial.items())


class AcceptedWaste(NamedTuple):
    reason: str
    when: Callable[[Move], bool] | None


_accepted: defaultdict[str, list[AcceptedWaste]] = defaultdict(list)


def accept_waste(*ops: str, reason: str, when: Callable[[Move], bool] | None = None) -> None:
    """Record why these ops reshard inputs that could have stayed: all, or those `when` picks."""
    for op in ops:
        _accepted[op].append(AcceptedWaste(reason, when))


def accepted_waste(op: str) -> list[AcceptedWaste]:
    return _accepted.get(op, [])
