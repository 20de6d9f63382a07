"""What a trace changed in Python, in a form that every call can do again with its own tensors."""

import io
import pickle
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn

from shardwise.errors import ShardingError
from shardwise.frontend.modules import summary
from shardwise.torch.tracing.state import State
from shardwise.torch.tracing.watch import Change

__all__: list[str] = []

_NEVER_COPIED = Tensor, nn.Module, FunctionType, type, weakref.ref
_NUMBERS_OF_TENSORS = torch.SymInt, torch.SymFloat, torch.SymBool


class Effects:
    """Objects that the trace made are pickled, so that each call gets its own. Others are named."""

    def __init__(self, changes: Sequence[Change], before: State) -> None:
        self.named: list[Any] = []
        self._places: list[tuple[str, Any]] = []

        def name_of(value: Any) -> int | None:
            if isinstance(value, _NUMBERS_OF_TENSORS):
                raise ShardingError(
                    "it stores a number that it reads from a tensor, which a trace does not have; "
                    "store the tensor, and call item() outside the module"
                )
            if not isinstance(value, _NEVER_COPIED) and id(value) not in before.positions:
                return None
            self.named.append(value)
            return len(self.named) - 1

        file = io.BytesIO()
        pickler = pickle.Pickler(file)
        pickler.persistent_id = name_of  # type: ignore[method-assign]
        try:
            pickler.dump(list(changes))
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise ShardingError(
                f"it stores an object that cannot be made again for each call ({summary(error)}); "
                "store that outside the module"
            ) from error
        self._pickled = file.getvalue()

    def locate(self, state: State, tensors: Mapping[int, str]) -> None:
        """Say where later calls find the named objects. `tensors` has labels by `id`."""
        for value in self.named:
            if id(value) in tensors:
                self._places.append(("label", tensors[id(value)]))
            elif id(value) in state.positions:
                self._places.append(("position", state.positions[id(value)]))
            else:
                self._places.append(("itself", value))
        self.named = []

    def apply(self, state: State, tensor_of: Callable[[str], Tensor]) -> None:
        def find(number: int) -> Any:
            kind, place = self._places[number]
            if kind == "itself":
                return place
            return tensor_of(place) if kind == "label" else state.objects[place]

        unpickler = pickle.Unpickler(io.BytesIO(self._pickled))
        unpickler.persistent_load = find  # type: ignore[method-assign]
        for action, *arguments in unpickler.load():
            action(*arguments)
