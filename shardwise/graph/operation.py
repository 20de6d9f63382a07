"""An op with fixed attributes, shapes and dtypes. A model repeats few of them, many times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.engine import Op, Policy, Result
from shardwise.graph.nodes import map_slot
from shardwise.mesh import Mesh
from shardwise.spec import PartialKind, TensorSpec, trusted_spec

__all__: list[str] = []

POLICY = Policy(strides=True)
_PROBE = Mesh(probe=2)
_PENDING_SUM = (("probe", PartialKind.SUM),)
# Ops whose output is another view of the memory of the tensor that they read.
_VIEWS = frozenset(
    name + suffix
    for name in ("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "share_data")
    for suffix in ("", "_grad")
)

# Where each argument or output is in a flat list: a position, a tuple of them, or None.
Form = Mapping[str, Any]


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


def form_of(slots: Mapping[str, Any]) -> Form:
    """Number what the slots hold, in order. An absent item of a list stays None."""
    positions = count()
    return {
        name: map_slot(lambda item: None if item is None else next(positions), slot)
        for name, slot in slots.items()
    }


def filled(form: Form, items: Sequence[Any], absent: Any = None) -> dict[str, Any]:
    """The slots of a form, holding these items. `absent` fills the gaps of a list."""
    slots: dict[str, Any] = {}
    for name, at in form.items():
        if type(at) is tuple:
            slots[name] = tuple([absent if each is None else items[each] for each in at])
        else:
            slots[name] = None if at is None else items[at]
    return slots


def flat(slots: Any) -> list[Any]:
    """What some slots hold, in order."""
    items: list[Any] = []
    for slot in slots:
        if type(slot) is tuple:
            items += [item for item in slot if item is not None]
        elif slot is not None:
            items.append(slot)
    return items


class Operation:
    """Its tensors are in two flat lists, `inputs` and `outputs`. An opaque one has no `op`."""

    def __init__(
        self,
        name: str,
        op: Op | None,
        attributes: Mapping[str, Any],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
    ) -> None:
        """`inputs` and `outputs` are slots that hold `TensorType`s."""
        self.name, self.op, self.attributes = name, op, attributes
        self.input_form, self.output_form = form_of(inputs), form_of(outputs)
        self.inputs: tuple[TensorType, ...] = tuple(flat(inputs.values()))
        self.outputs: tuple[TensorType, ...] = tuple(flat(outputs.values()))
        self.arguments = [key for key, slot in inputs.items() for _ in flat([slot])]
        self.is_elementwise = op is None and bool(attributes.get("elementwise"))
        self.has_rule = self.is_elementwise if op is None else not op.is_default
        self._linear: dict[tuple[int, ...], bool] = {}

    @cached_property
    def unread(self) -> frozenset[str]:
        """The arguments of which only the shape counts."""
        return frozenset() if self.op is None else self._probe(()).unread

    @cached_property
    def reads(self) -> tuple[bool, ...]:
        """For each input: whether its data is needed."""
        return tuple([name not in self.unread for name in self.arguments])

    @cached_property
    def is_view(self) -> bool:
        """Whether the first output shares the memory of the one input that is read."""
        return self.name in _VIEWS and sum(self.reads) == 1

    def is_linear_in(self, positions: tuple[int, ...]) -> bool:
        """Whether a sum that is pending on just these inputs passes through."""
        if positions not in self._linear:
            self._linear[positions] = self._passes_a_sum(positions)
        return self._linear[positions]

    def bound(self, specs: Sequence[TensorSpec]) -> list[Any]:
        """Every argument of the op, in order, with these specs as its tensors."""
        assert self.op is not None
        named = {**self.attributes, **filled(self.input_form, specs)}
        return [named[argument.name] for argument in self.op.schema.args]

    def _passes_a_sum(self, positions: tuple[int, ...]) -> bool:
        are_floating = all(dtypes.is_floating(self.inputs[at].dtype) for at in positions)
        if self.op is None or not are_floating:
            return False
        result = self._probe(positions)
        required = flat(result.inputs)
        passed = any(spec.partial for spec in flat(result.outputs))
        return passed and all(required[at].partial for at in positions)

    def _probe(self, pending: tuple[int, ...]) -> Result[Any, Any]:
        assert self.op is not None
        given = [
            trusted_spec(_PROBE, shape, ((),) * len(shape), _PENDING_SUM * (at in pending), dtype)
            for at, (shape, dtype) in enumerate(self.inputs)
        ]
        return self.op.infer(self.bound(given), None if given else _PROBE, POLICY)

    def __repr__(self) -> str:
        return f"<Operation {self.name}>"
