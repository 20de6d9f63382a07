"""An op with fixed attributes, shapes and dtypes. A model repeats few of them, many times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.engine import BoundRule, Op, Policy
from shardwise.engine.record.rule import IGNORED, UNREAD
from shardwise.graph.nodes import ONE_DEVICE, map_slot
from shardwise.spec import PartialKind, TensorSpec, trusted_spec

__all__: list[str] = []

POLICY = Policy(strides=True)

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
        named = [argument.name for argument in op.schema.args] if op else []
        self._without_tensors = [*map(attributes.get, named)]
        slots = enumerate(map(self.input_form.get, named))
        self._tensor_arguments = [(position, at) for position, at in slots if at is not None]
        self.is_elementwise = op is None and bool(attributes.get("elementwise"))
        self.has_rule = self.is_elementwise if op is None else not op.is_default

    @cached_property
    def rule(self) -> BoundRule | None:
        """It has the same inputs, and the same outputs but for gradients that nothing needs."""
        if self.op is None:
            return None
        specs = [trusted_spec(ONE_DEVICE, s, ((),) * len(s), (), dtype) for s, dtype in self.inputs]
        return self.op.describe(*self.bound(specs))

    @cached_property
    def rule_outputs(self) -> tuple[int, ...]:
        """For each output: its position among the rule's."""
        described = self.rule.constraints.outputs if self.rule else ()
        slots = [self.output_form[output.name.partition("[")[0]] for output in described]
        return tuple([at for at, slot in enumerate(slots) if slot is not None])

    @cached_property
    def unread(self) -> frozenset[str]:
        """The arguments of which only the shape counts."""
        if self.op is None or self.rule is None:
            return frozenset()
        names = map(self.arguments.__getitem__, self.rule.unread)
        return frozenset([*self.op.schema.no_need_buffer, *names])

    @cached_property
    def reads(self) -> tuple[bool, ...]:
        """For each input: whether its data is needed."""
        return tuple([name not in self.unread for name in self.arguments])

    @cached_property
    def is_view(self) -> bool:
        """Whether the first output shares the memory of the one input that is read."""
        if self.rule is None or sum(self.reads) != 1 or next(iter(self.output_form.values())) != 0:
            return False
        return (self.reads.index(True), 0) in self.rule.views

    def is_linear_in(self, positions: tuple[int, ...]) -> bool:
        """Whether a sum that is pending on just these inputs passes through."""
        if self.rule is None or not self.rule.constraints.linearity:
            return False
        pending, constraints = set(positions), self.rule.constraints
        reached = [output for output in constraints.outputs if not output.never_partial]
        if not reached or not all([dtypes.is_floating(self.inputs[at].dtype) for at in pending]):
            return False
        for inputs, kinds in constraints.linearity:
            if PartialKind.SUM in kinds and pending.issuperset(inputs):
                others = pending.difference(inputs, [output.plus for output in reached])
                return all([constraints.inputs[at].use in (UNREAD, IGNORED) for at in others])
        return False

    def bound(self, specs: Sequence[TensorSpec]) -> list[Any]:
        """Every argument of the op, in order, with these specs as its tensors."""
        arguments = self._without_tensors.copy()
        for position, at in self._tensor_arguments:
            arguments[position] = specs[at] if type(at) is int else tuple([specs[i] for i in at])
        return arguments

    def __repr__(self) -> str:
        return f"<Operation {self.name}>"
