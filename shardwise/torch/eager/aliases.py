"""Refuses a read that would miss a write, where a view of a sharded tensor had to be a copy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError

__all__: list[str] = []

_LINKS = "_shardwise_links"
_VIEW_NAMES = (
    "view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze transpose swapaxes "
    "swapdims permute movedim moveaxis t expand expand_as broadcast_to narrow select diagonal "
    "unfold as_strided __getitem__ detach view_as_real view_as_complex"
)
_VIEWS = frozenset(_VIEW_NAMES.split())


@dataclass(eq=False)
class _Link:
    """One side of a pair of tensors that would share memory in plain PyTorch."""

    other: Any = None
    missed: str = ""  # the function that has changed the other side


class Aliases:
    def __init__(self) -> None:
        self._has_missed_writes = False

    def noted(self, name: str, args: Sequence[Any], made: Any) -> Any:
        """What a call returned, now linked to its source if it only looks like a view of it."""
        source = args[0] if args else None
        if name not in _VIEWS or not isinstance(source, DTensor) or not isinstance(made, Tensor):
            return made
        if not isinstance(made, DTensor):
            if name == "__getitem__" and made._base is None and _has_indices(args[1]):
                return made
            made = made if made._base is None else made.clone()  # others may read that base
        if name != "detach" or not isinstance(made, DTensor):
            self.join(source, made)
        return made

    def join(self, source: Tensor, copy: Tensor) -> None:
        if _root(source) is not _root(copy):
            first = _Link()
            first.other = _Link(first)
            vars(_root(source)).setdefault(_LINKS, []).append(first)
            vars(_root(copy)).setdefault(_LINKS, []).append(first.other)

    def check(self, name: str, tensors: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
        if self._has_missed_writes:
            if name == "__setitem__":  # as in `x[i] += 1`, which ends by writing the copy back
                for link in _links(tensors[-1]):
                    if link.other in _links(tensors[0]):
                        link.other.missed = ""
            for missed in [link.missed for x in tensors for link in _links(x) if link.missed]:
                raise ShardingError(
                    f"{name} reads a tensor that {missed} has changed through a view, but they are "
                    "sharded differently, so the view was a copy; use the form of "
                    f"{missed} that returns a new tensor, or assign with x[...] = value"
                )
        for link in [link for x in targets for link in _links(x)]:
            link.other.missed, self._has_missed_writes = name, True


def _has_indices(key: Any) -> bool:
    return any(isinstance(item, Tensor | list) for item in (key if type(key) is tuple else [key]))


def _root(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


def _links(x: Tensor) -> Sequence[_Link]:
    return getattr(_root(x), _LINKS, ())
