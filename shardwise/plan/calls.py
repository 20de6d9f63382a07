"""Op calls with their tensors in one flat list. A model repeats few of them, many times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count
from math import prod
from typing import Any, NamedTuple

from shardwise import dtypes
from shardwise.engine import Op, Policy, Result
from shardwise.errors import ShardingError
from shardwise.graph.graph import map_slot
from shardwise.mesh import Mesh
from shardwise.plan.specs import with_cuts
from shardwise.spec import TensorSpec

__all__: list[str] = []

POLICY = Policy(strides=True)
_PROBE = Mesh(probe=2)
_MOST_ROUNDS = 8

Specs = tuple[TensorSpec, ...]
# Where each argument or output is in the flat list: a position, a tuple of them, or None.
Form = Mapping[str, Any]


class Answer(NamedTuple):
    """A way to run a call. Given `inputs`, the op needs nothing moved."""

    inputs: Specs
    outputs: Specs
    result: Result[Any, Any] | None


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


def flat(slots: Mapping[str, Any]) -> list[Any]:
    items = [item for slot in slots.values() for item in (slot if type(slot) is tuple else [slot])]
    return [item for item in items if item is not None]


class Call:
    """An op with fixed attributes, shapes and dtypes. An opaque one has no `op`."""

    def __init__(
        self,
        name: str,
        op: Op | None,
        attributes: Mapping[str, Any],
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        mesh: Mesh,
    ) -> None:
        """`inputs` and `outputs` hold replicated specs."""
        self.name, self.op, self.attributes, self.mesh = name, op, attributes, mesh
        self.input_form, self.output_form = form_of(inputs), form_of(outputs)
        self.inputs: Specs = tuple(flat(inputs))
        self.outputs: Specs = tuple(flat(outputs))
        self.arguments = [key for key, slot in inputs.items() for _ in flat({key: slot})]
        self.is_elementwise = op is None and bool(attributes.get("elementwise"))
        self._answers: dict[Specs, Answer] = {}
        self._linear: dict[tuple[int, ...], bool] = {}

    @cached_property
    def unread(self) -> frozenset[str]:
        """The arguments of which only the shape counts."""
        result = self.answer(self.inputs).result
        return frozenset() if result is None else result.unread

    def answer(self, given: Specs) -> Answer:
        """What the rule makes of these inputs."""
        answer = self._answers.get(given)
        if answer is None:
            answer = self._answers[given] = self._settled(given)
        return answer

    def reverse(self, given: Specs, wanted: Specs) -> Specs | None:
        """The inputs that give these outputs, if the op can tell."""
        if self.op is None or not self.op.has_reverse or not given:
            return None
        known = self.answer(given).result
        assert known is not None
        # The graph may know sizes that the rule cannot, and the rule is not asked about those.
        pairs = zip(wanted, flat(known.outputs._asdict()))
        asked = [spec if spec.shape == own.shape else None for spec, own in pairs]
        if not any(asked):
            return None
        outputs = list(filled(self.output_form, asked).values())
        result = self.op.infer_reverse(self._arguments(given), outputs, POLICY)
        return tuple(flat(result.inputs._asdict()))

    def is_linear_in(self, positions: tuple[int, ...]) -> bool:
        """Whether a sum that is pending on just these inputs passes through."""
        if positions not in self._linear:
            self._linear[positions] = self._passes_a_sum(positions)
        return self._linear[positions]

    def _passes_a_sum(self, positions: tuple[int, ...]) -> bool:
        if self.op is None or not all(
            dtypes.is_floating(self.inputs[at].dtype) for at in positions
        ):
            return False
        given = [
            _PROBE.tensor(spec.shape, partial=_PROBE.names * (at in positions), dtype=spec.dtype)
            for at, spec in enumerate(self.inputs)
        ]
        result = self.op.infer(self._arguments(given), _PROBE, POLICY)
        required = flat(result.inputs._asdict())
        passed = any(spec.partial for spec in flat(result.outputs._asdict()))
        return passed and all(required[at].partial for at in positions)

    def _settled(self, given: Specs) -> Answer:
        if self.op is None:
            return (
                self._elementwise(given)
                if self.is_elementwise
                else Answer(self.inputs, self.outputs, None)
            )
        for _ in range(_MOST_ROUNDS):
            result = self.op.infer(self._arguments(given), self.mesh, POLICY)
            required = tuple(flat(result.inputs._asdict()))
            if required == given:
                return Answer(given, self._outputs_of(result), result)
            if required in self._answers:
                return self._answers[required]
            given = required
        raise ShardingError(f"{self.name}: its rule never accepts the inputs that it asks for")

    def _elementwise(self, given: Specs) -> Answer:
        """Every tensor but the 0-d ones is cut as the forward input with the smallest shards."""
        forward_inputs = [given[at] for at in self.input_form["inputs"]]
        cuts = min(forward_inputs, key=lambda spec: (not spec.ndim, prod(spec.local_shape()))).cuts
        inputs, outputs = (
            tuple([with_cuts(spec, cuts) if spec.ndim else spec for spec in whole])
            for whole in (self.inputs, self.outputs)
        )
        return Answer(inputs, outputs, None)

    def _arguments(self, specs: Sequence[TensorSpec]) -> list[Any]:
        assert self.op is not None
        named = {**self.attributes, **filled(self.input_form, specs)}
        return [named[argument.name] for argument in self.op.schema.args]

    def _outputs_of(self, result: Result[Any, Any]) -> Specs:
        if self.op is not None and self.op.is_default:
            return self.outputs
        slots = {key: result.outputs[key] for key, at in self.output_form.items() if at is not None}
        # The graph may know a size or a dtype better than the rule does.
        return tuple(
            (
                spec
                if (spec.shape, spec.dtype) == (whole.shape, whole.dtype)
                else spec.replace(shape=whole.shape, dtype=whole.dtype)
            )
            for spec, whole in zip(flat(slots), self.outputs, strict=True)
        )
