"""A rule as Paddle's Python API offers it."""

from functools import cache
from typing import Any

from shardwise.compat.paddle.attributes import DistTensorSpec, TensorDistAttr
from shardwise.compat.paddle.entries import find_entry, names
from shardwise.compat.paddle.translation import Convention, translate
from shardwise.errors import ShardingError, did_you_mean
from shardwise.memo import Memo

__all__ = ["SpmdRule", "contains_spmd_rule", "get_phi_spmd_rule"]

Answer = tuple[list[Any], list[Any]]

_new = object.__new__
_answers: Memo[Answer] = Memo()  # of placements, since the caller may change an attribute
_IMMUTABLE = frozenset({bool, int, float, str, type(None)})


class _Refusal(ShardingError, RuntimeError):
    """Paddle refuses some calls with a ValueError and others with a RuntimeError."""


class SpmdRule:
    """Both methods take Paddle's positional arguments, and return (inputs, outputs)."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._forward, self._backward = find_entry(name)

    def infer_forward(self, *args: object) -> Answer:
        return self._infer(self._forward, args)

    def infer_backward(self, *args: object) -> Answer:
        """The reverse rule or, where Paddle has it in this place, the gradient rule."""
        if self._backward is None:
            raise _Refusal(f"{self._name}: a gradient op has no reverse; call infer_forward")
        return self._infer(self._backward, args)

    def _infer(self, convention: Convention, args: tuple[object, ...]) -> Answer:
        key = (convention, _frozen(args))
        answer = _answers.get(key) or _answers.keep(key, self._translated(convention, args))
        return _attrs(answer[0]), _attrs(answer[1])

    def _translated(self, convention: Convention, args: tuple[object, ...]) -> Answer:
        try:
            return translate(convention, args)
        except (ShardingError, TypeError) as error:
            # The op behind a rule may have another name, which would mean nothing to the caller.
            reason = str(error).removeprefix(f"{convention.op.name}: ")
            kind = TypeError if isinstance(error, TypeError) else _Refusal
            raise kind(f"{self._name}: {reason}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return get_phi_spmd_rule, (self._name,)

    def __repr__(self) -> str:
        return f"<SpmdRule {self._name}>"


def _frozen(values: Any) -> tuple[object, ...]:
    """A key that no later change to the arguments reaches, and that tells 1 from 1.0 and True."""
    key: list[object] = []
    for value in values:
        kind = type(value)
        if kind is DistTensorSpec:
            attr = value._attr
            mesh = attr._mesh
            key += kind, value._shape, attr._dims, attr._partial, mesh and mesh._key
        elif kind in _IMMUTABLE:
            key += kind, value
        elif kind is list or kind is tuple:
            key += kind, _frozen(value)
        elif hasattr(kind, "__members__"):  # a dtype or a ReduceType
            key += kind, value.name
        else:
            key.append(object())  # its value may change unseen, so the call is never recalled
    return tuple(key)


def _attrs(placements: list[Any]) -> list[Any]:
    attrs: list[Any] = []
    for placed in placements:
        if type(placed) is list:
            attrs.append(_attrs(placed))
        else:
            attr = _new(TensorDistAttr)
            attr._mesh, attr._dims, attr._partial = placed
            attrs.append(attr)
    return attrs


def contains_spmd_rule(name: str) -> bool:
    if not isinstance(name, str):
        raise TypeError(f"a rule's name must be a string, not {name!r}")
    return name in names()


def get_phi_spmd_rule(name: str) -> SpmdRule:
    if not contains_spmd_rule(name):
        raise _Refusal(f"there is no SPMD rule named {name!r}.{did_you_mean(name, names())}")
    return _rule(name)


_rule = cache(SpmdRule)
