"""When each tensor is no longer needed."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

__all__: list[str] = []

Tensor = TypeVar("Tensor", bound=Hashable)


def last_uses(
    flows: Sequence[tuple[Sequence[Tensor], Sequence[Tensor]]], kept: Iterable[Tensor]
) -> tuple[tuple[Tensor, ...], ...]:
    """For each step's reads and writes: those that no later step reads, and that are not kept."""
    live, releases = set(kept), []
    for read, written in reversed(flows):
        last: tuple[Tensor, ...] = ()
        for tensor in *read, *written:
            if tensor not in live:
                live.add(tensor)
                last += (tensor,)
        releases.append(last)
    return tuple(reversed(releases))
