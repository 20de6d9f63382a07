"""Tensors by label. A label is an argument's or output's name, or `x[1]` within a list."""

from collections.abc import Iterable, Mapping
from typing import Any

from shardwise.engine import Op, Tensors

__all__: list[str] = []


def labelled(named: Tensors | Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The tensors that are present, with lists taken apart."""
    found = {}
    for name, value in named._asdict().items() if isinstance(named, Tensors) else named:
        if type(value) in (list, tuple):
            found.update({f"{name}[{at}]": x for at, x in enumerate(value) if x is not None})
        elif value is not None:
            found[name] = value
    return found


def tensors_of(op: Op, arguments: Mapping[str, Any]) -> dict[str, Any]:
    return labelled([(a.name, arguments[a.name]) for a in op.schema.args if a.is_tensor])


def substituted(named: Mapping[str, Any], tensors: Mapping[str, Any]) -> dict[str, Any]:
    """A copy in which these tensors replace those of the same label."""
    result = dict(named)
    for label, tensor in tensors.items():
        if label in result:
            result[label] = tensor
        else:
            name, _, position = label[:-1].partition("[")
            result[name] = items = list(result[name])
            items[int(position)] = tensor
    return result


def name_of(label: str) -> str:
    return label.partition("[")[0]
