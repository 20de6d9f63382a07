"""An op's answer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from shardwise.engine.dispatch.call import CheckedCall
from shardwise.engine.record.rule import BoundRule
from shardwise.engine.solve.local import Exchange, LocalCall, Routing
from shardwise.mesh import Device
from shardwise.spec import TensorSpec

__all__ = ["Result", "Tensors"]


class Tensors:
    """Specs by name, in the op's order. Each is a TensorSpec, a tuple of them, or None. Immutable.

    Read one as an attribute, or by name or position in brackets. As on a named tuple, the
    methods start with an underscore only to leave every name free for tensors.
    """

    def __init__(self, named: Iterable[tuple[str, Any]]) -> None:
        self.__dict__.update(named)

    @property
    def _fields(self) -> tuple[str, ...]:
        return tuple(self.__dict__)

    def _asdict(self) -> dict[str, Any]:
        return dict(self.__dict__)

    def __getitem__(self, key: str | int) -> Any:
        return self.__dict__[key] if isinstance(key, str) else tuple(self)[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.__dict__.values())

    def __len__(self) -> int:
        return len(self.__dict__)

    def __eq__(self, other: object) -> bool:
        return self.__dict__ == other.__dict__ if isinstance(other, Tensors) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self.__dict__.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensors, (tuple(self.__dict__.items()),)

    def __repr__(self) -> str:
        return f"({', '.join(f'{name}={_text(value)}' for name, value in self.__dict__.items())})"

    def _refuse_change(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError(f"cannot change {name}: results are immutable")

    if not TYPE_CHECKING:  # a type checker that sees __setattr__ accepts any assignment
        __setattr__ = __delattr__ = _refuse_change


def _text(value: Any) -> str:
    return f"[{', '.join(map(str, value))}]" if isinstance(value, tuple) else str(value)


Inputs = TypeVar("Inputs", bound=Tensors, covariant=True)
Outputs = TypeVar("Outputs", bound=Tensors, covariant=True)


class Result(Generic[Inputs, Outputs]):
    """How the inputs must be laid out, and how the outputs then are. Immutable.

    All else is worked out from the call when it is asked for.
    """

    __slots__ = ("_call", "_inputs", "_outputs")

    def __init__(self, inputs: Inputs, outputs: Outputs, call: CheckedCall) -> None:
        self._inputs = inputs
        self._outputs = outputs
        self._call = call

    @property
    def inputs(self) -> Inputs:
        return self._inputs

    @property
    def outputs(self) -> Outputs:
        return self._outputs

    @property
    def bound_rule(self) -> BoundRule:
        """The rule that gave this answer, as `Op.describe` gives it."""
        return self._call.bound_rule()

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        """The all-reduces inside the local call, in order. Most ops have none."""
        return self._call.exchanges()

    @property
    def routing(self) -> Routing | None:
        """The all-to-alls inside the local call, if it has any."""
        return self._call.routing()

    @property
    def noise(self) -> TensorSpec | None:
        """How the random numbers that the op draws are laid out, if it draws any."""
        return self._call.noise()

    @property
    def unread(self) -> frozenset[str]:
        """The inputs of which only the shape is read: their data need not move."""
        return self._call.unread()

    def local(self, device: Device = 0) -> LocalCall:
        """What a device runs. Give its row-major position in the mesh, or its coordinates."""
        return self._call.local(device)

    def explain(self) -> str:
        """The op's notation, each tensor as given and as required, and why it changed."""
        return self._call.explain()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Result):
            return NotImplemented
        return self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def _compared(self) -> tuple[object, ...]:
        return self._call.op.name, self._inputs, self._outputs

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self._inputs, self._outputs, self._call)

    def __repr__(self) -> str:
        return f"{self._call.op.name}{self._inputs} -> {self._outputs}"
