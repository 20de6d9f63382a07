"""A rule as Paddle's Python API offers it."""

from functools import cache
from typing import Any

from shardwise.compat.paddle.attributes import DistTensorSpec, TensorDistAttr
from shardwise.compat.paddle.process_mesh import ProcessMesh
from shardwise.compat.paddle.table import find_entry, names
from shardwise.compat.paddle.translation import Entry, Signature, translate
from shardwise.engine.memo import Memo
from shardwise.errors import ShardingError, did_you_mean

__all__ = ["SpmdRule", "contains_spmd_rule", "get_phi_spmd_rule"]

Answer = tuple[list[Any], list[Any]]

_new = object.__new__
_answers: Memo[tuple[ProcessMesh, list[Any], list[Any]]] = Memo()


class SpmdRule:
    """Both methods take Paddle's positional arguments, and return (inputs, outputs)."""

    def __init__(self, name: str, entry: Entry) -> None:
        self._name, self._entry = name, entry

    def infer_forward(self, *args: object) -> Answer:
        return self._infer(self._entry.forward, args)

    def infer_backward(self, *args: object) -> Answer:
        """The reverse rule or, where Paddle has it in this place, the gradient rule."""
        return self._infer(self._entry.backward, args)

    def _infer(self, signature: Signature, args: tuple[object, ...]) -> Answer:
        key = (signature, _frozen(args))
        try:
            answer = _answers.get(key)
        except TypeError:  # an argument that cannot be hashed, which `translate` will name
            return _thawed(*translate(self._name, signature, args))
        if answer is None:
            answer = _answers.keep(key, translate(self._name, signature, args))
        return _thawed(*answer)


def _frozen(values: Any) -> tuple[object, ...]:
    key: list[object] = []
    for value in values:
        kind = type(value)
        if kind is DistTensorSpec:
            attr = value._attr
            mesh = attr.process_mesh
            key += value._shape, attr._dims, attr._partial, getattr(mesh, "_key", mesh)
        elif kind is list or kind is tuple:
            key.append(_frozen(value))
        else:
            key += kind, value
    return tuple(key)


def _thawed(mesh: ProcessMesh, inputs: list[Any], outputs: list[Any]) -> Answer:
    return _attrs(inputs, mesh), _attrs(outputs, mesh)


def _attrs(placements: list[Any], mesh: ProcessMesh) -> list[Any]:
    attrs: list[Any] = []
    for placed in placements:
        if type(placed) is list:
            attrs.append(_attrs(placed, mesh))
        else:
            attr = _new(TensorDistAttr)
            attr.process_mesh = mesh
            attr._dims, attr._partial = placed
            attrs.append(attr)
    return attrs


def contains_spmd_rule(name: str) -> bool:
    return find_entry(name) is not None


@cache
def get_phi_spmd_rule(name: str) -> SpmdRule:
    entry = find_entry(name)
    if entry is None:
        raise ShardingError(f"there is no SPMD rule named {name!r}.{did_you_mean(name, names())}")
    return SpmdRule(name, entry)
