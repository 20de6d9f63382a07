"""Writes out the cache keys for a list of argument types: a loop would cost more than a hit.

Arguments are named a0, a1 and so on. Building a key raises for most values of a wrong type, and
the rest give a key that is never stored.
"""

import marshal
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from shardwise.mesh import Mesh
from shardwise.schema import Argument
from shardwise.spec import TensorSpec

__all__: list[str] = []

# What a key holds of each tensor.
SPEC = "{0}._key"
LAYOUT = "{0}._key[1]"
SHAPE = "{0}._key[0], {0}._key[1].dtype"

NAMES: dict[str, Any] = {"key_of": attrgetter("_key"), "dumps": marshal.dumps, "Mesh": Mesh}

_CLASSES = {"int": "int", "int64_t": "int", "bool": "bool", "str": "str"}
_PLAIN = frozenset({TensorSpec, Mesh, type(None), bool, int, float, complex, str})


def types_of(arguments: Sequence[Argument]) -> tuple[str, ...]:
    return tuple([argument.type + "?" * argument.optional for argument in arguments])


def parameters_text(types: Sequence[str]) -> str:
    return "".join([f"a{at}, " for at in range(len(types))])


def key_text(types: Sequence[str], of_tensor: str, left_out: str = "", known: str = "") -> str:
    """The attributes come last. `known` names a key of the same call, to take them from."""
    tensors, attributes, marshalled = [], [], []
    for at, kind in enumerate(types):
        name = f"a{at}"
        if kind == "Tensor":
            tensors.append(of_tensor.format(name))
        elif kind == "Tensor?":
            tensors.append(f"{name} and ({of_tensor.format(name)})")
        elif kind.startswith("Tensor[]"):
            items = f"[({of_tensor.format('t')}) for t in {name}]"
            items = f"map(key_of, {name})" if of_tensor is SPEC else items
            tensors.append(f"{name}.__class__, tuple({items}) if {name} else None")
        elif kind == "Mesh":
            tensors.append(f"{name}._key if type({name}) is Mesh else ...")
        elif kind in _CLASSES:  # 1, 1.0 and True are equal
            attributes.append(f"{name} if type({name}) is {_CLASSES[kind]} else ...")
        elif kind != left_out:
            marshalled.append(name)
    # Marshalling tells types apart, and copies lists so that a later change cannot reach the key.
    # Format 2 has no back references, so equal values give equal bytes.
    attributes += [f"dumps(({', '.join(marshalled)}), 2)"] if marshalled else []
    if known and left_out not in types:
        attributes = [f"{known}[{at}]" for at in range(-len(attributes), 0)]
    return ", ".join(tensors + attributes)


def is_plain(values: Sequence[Any]) -> bool:
    """Whether a key tells these values from all others. It cannot for NumPy's numbers, say."""
    for value in values:
        kind = type(value)
        if kind not in _PLAIN and not ((kind is list or kind is tuple) and is_plain(value)):
            return False
    return True
