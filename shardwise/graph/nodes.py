"""What a graph is made of: values, nodes, and the slots in which a node names its values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec, trusted_spec

__all__ = ["Node", "Slot", "Value"]

ONE_DEVICE = Mesh(device=1)

ValueRole = Literal["input", "parameter", "buffer", "constant", "activation"]
Slot = str | tuple[str, ...] | None  # what one argument or output holds: a name, a list, nothing


class Value(NamedTuple):
    """A tensor of the model, whole."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: ValueRole = "activation"
    module: str = ""
    trainable: bool = False  # whether a training step gives its gradient
    data: Any = None  # a small constant's elements, as nested lists


class Node(NamedTuple):
    """One call. An opaque node's op is not in the registry, so it runs on whole tensors."""

    name: str
    op: str
    inputs: Mapping[str, Slot]  # by argument; an opaque node has the one list "inputs"
    attributes: Mapping[str, Any]
    outputs: Mapping[str, Slot]  # by output; an opaque node has the one list "outputs"
    module: str = ""
    origin: str = ""  # what the node was imported from, such as an FX node's name
    is_opaque: bool = False


def names_in(slots: Mapping[str, Slot]) -> list[str]:
    """Every name in some arguments or outputs, in order."""
    names: list[str] = []
    for slot in slots.values():
        if isinstance(slot, str):
            names.append(slot)
        elif slot:
            names += slot
    return names


def map_slot(change: Callable[[Any], Any], slot: Any) -> Any:
    """Apply a function to what a slot holds, and keep its form."""
    if type(slot) is tuple or type(slot) is list:
        return tuple([change(item) for item in slot])
    return None if slot is None else change(slot)


def whole(value: Value) -> TensorSpec:
    return trusted_spec(ONE_DEVICE, value.shape, ((),) * len(value.shape), (), value.dtype)


def fits_shape(shape: Sequence[int], known: Sequence[int] | None) -> bool:
    if known is None:
        return True
    return len(shape) == len(known) and all(size in (own, -1) for own, size in zip(shape, known))


def frozen(attribute: Any) -> Any:
    """An attribute with its lists as tuples."""
    if isinstance(attribute, list | tuple | range):
        return tuple([frozen(item) for item in attribute])
    return attribute
