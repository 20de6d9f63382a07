"""Refuses a read that would miss a write, where autograd cannot see a view of a sharded tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor
from torch.distributed.tensor import DTensor

from shardwise.errors import ShardingError

__all__: list[str] = []

_ATTRIBUTE = "_shardwise_alias"
_VIEW_NAMES = (
    "view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze transpose swapaxes "
    "swapdims permute movedim moveaxis t expand expand_as broadcast_to narrow select diagonal "
    "unfold as_strided __getitem__ view_as_real view_as_complex"
)
_VIEWS = frozenset(_VIEW_NAMES.split())


@dataclass
class _Memory:
    """What some tensors would share in plain PyTorch."""

    writes: int = 0
    writer: str = ""  # the function that made the last


@dataclass
class _Alias:
    memory: _Memory
    writes: int = 0  # those that this tensor has seen


def linked(name: str, args: Sequence[Any], made: Any) -> Any:
    """What a call returned, now linked to its source if it stands for a view of that."""
    source = args[0] if args else None
    if name not in _VIEWS or not isinstance(source, DTensor) or not isinstance(made, Tensor):
        return made
    if name == "__getitem__" and _has_indices(args[1]):
        return made
    if not isinstance(made, DTensor) and made._base is not None:
        made = made.clone()  # others may read the gathered copy
    link(source, made)
    return made


def link(source: Tensor, copy: Tensor) -> None:
    if _root(source) is not _root(copy):
        alias = vars(_root(source)).setdefault(_ATTRIBUTE, _Alias(_Memory()))
        setattr(_root(copy), _ATTRIBUTE, replace(alias))


class Writes:
    def __init__(self) -> None:
        self._has_any = False  # until then, no read need be looked at

    def check(self, reader: str, tensors: Sequence[Tensor], targets: Sequence[Tensor] = ()) -> None:
        """`targets` are those of the tensors that the reader changes."""
        if self._has_any and reader == "__setitem__":
            # `x[i] += 1` ends by writing the changed copy back.
            own, given = _alias(tensors[0]), _alias(tensors[-1])
            if own and given and own.memory is given.memory and given.writes == own.writes + 1:
                own.writes = given.writes
        for alias in map(_alias, tensors) if self._has_any else ():
            if alias and alias.writes != alias.memory.writes:
                raise ShardingError(
                    f"{reader} reads a tensor that {alias.memory.writer} has changed through a "
                    "view, which is a copy when the tensor is sharded; use the form that returns "
                    "a new tensor, or assign with x[...] = value"
                )
        for alias in filter(None, map(_alias, targets)):
            alias.writes = alias.memory.writes = alias.writes + 1
            alias.memory.writer, self._has_any = reader, True


def _has_indices(key: Any) -> bool:
    items = key if type(key) is tuple else [key]
    return any(isinstance(item, list) or getattr(item, "ndim", 0) for item in items)


def _root(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


def _alias(x: Tensor) -> _Alias | None:
    return getattr(_root(x), _ATTRIBUTE, None)
