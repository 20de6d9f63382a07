"""The steps of one block in one phase. They number their tensors, and so serve many instances."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from math import ceil
from typing import Any, Literal, NamedTuple

from shardwise.graph.blocks import Block, TrainingNode
from shardwise.graph.operation import Operation
from shardwise.plan.liveness import last_uses
from shardwise.plan.propagate.answers import Answer
from shardwise.plan.propagate.choice import Chooser
from shardwise.plan.shardings import Sharding
from shardwise.plan.steps import Phase
from shardwise.resharding import Resharding, Step

__all__: list[str] = []

# A tensor is the value itself, the same before its annotation applies, a copy in another layout,
# a gradient or a term of one, or else whichever of these another fragment has made.
Kind = Literal["value", "unannotated", "copy", "gradient", "imported"]
Copies = dict[Sharding, int]  # the tensors that hold one value, its own first
# Names a tensor across fragments, beside its value: whether it is a gradient, and its layout.
Key = tuple[bool, Sharding]
Shared = dict[tuple[str, Key], Any]  # by a port's name and a key: a tensor's number or name
# What the caller gives or gets. The first two are by value, and the others by label.
_RESULTS = ("source", "gradient", "output", "update", "seed")

new_tuple = tuple.__new__  # a named tuple's own constructor takes three times as long


class ComputeStep(NamedTuple):
    reads: Sequence[int]
    writes: Sequence[int]
    origin: int  # a position in `Instance.nodes`; -1 if the plan adds the step
    value: int  # if it does, the value in whose module it is
    operation: Operation
    answer: Answer
    inputs: Sequence[int]
    outputs: Sequence[int | None]


class MoveStep(NamedTuple):
    reads: tuple[int]
    writes: tuple[int]
    origin: int
    value: int
    route: Resharding
    reason: tuple[Any, ...]  # its parts in order, with None for the name of the value
    is_final: bool = False  # it gives a trainable value its gradient


class Transfer(NamedTuple):
    """A collective of a fragment."""

    step: int
    collective: Step
    payload: str


class Fragment:
    """A backward fragment goes on from the tensors of its forward one."""

    def __init__(self, block: Block, chooser: Chooser, forward: "Fragment | None" = None) -> None:
        self.block, self._chooser = block, chooser
        self.phase: Phase = "backward" if forward else "forward"
        self.steps: list[ComputeStep | MoveStep] = []
        self.transfers: list[Transfer] = []
        # For each tensor: its position in `block.values`, its kind and its layout.
        self.tensors: list[tuple[int, Kind, Sharding]] = list(forward.tensors) if forward else []
        self.first_tensor = len(self.tensors)
        self.copies: list[Copies] = list(forward.copies) if forward else [{}] * len(block.values)
        # Each has a tensor, a position in `block.ports` and a key.
        self.imports: list[tuple[int, int, Key]] = []
        self.exports: list[tuple[int, int, Key]] = []
        self.results: dict[str, dict[Any, int]] = {role: {} for role in _RESULTS}
        self.state_bytes: Counter[str] = Counter()  # by the role of the value

    def add(self, value: int, kind: Kind, sharding: Sharding) -> int:
        self.tensors.append((value, kind, sharding))
        return len(self.tensors) - 1

    def imported(self, port: int, key: Key, value: int, sharding: Sharding) -> int:
        self.imports.append((len(self.tensors), port, key))
        return self.add(value, "imported", sharding)

    def import_copies(self, port: int, layouts: Sequence[Sharding]) -> None:
        value = self.block.ports[port]
        self.copies[value] = {
            each: self.imported(port, (False, each), value, each) for each in layouts
        }

    def export_copies(self) -> None:
        for port, value in enumerate(self.block.ports):
            self.exports += [
                (tensor, port, (False, own)) for own, tensor in self.copies[value].items()
            ]

    def layout_of(self, value: int) -> Sharding:
        """That of the value itself, whatever copies it has."""
        return next(iter(self.copies[value]))

    def fetch(
        self,
        value: int,
        target: Sharding,
        reason: tuple[Any, ...],
        origin: int = -1,
        owner: int = -1,
    ) -> int:
        """A copy of a value in this layout. If there is none, the cheapest source gives one."""
        copies = self.copies[value]
        if target not in copies:
            source = next(iter(copies))
            if len(copies) > 1:
                source = min(copies, key=lambda held: self._chooser.cost(held, target))
            copy = self.move(copies[source], "copy", target, reason, origin, owner)
            copies = self.copies[value] = {**copies, target: copy}
        return copies[target]

    def move(
        self,
        source: int,
        kind: Kind,
        target: Sharding,
        reason: tuple[Any, ...],
        origin: int = -1,
        owner: int = -1,
        is_final: bool = False,
    ) -> int:
        """With no `origin`, the step is in the module of `owner`, or else of the moved value."""
        value, _, layout = self.tensors[source]
        made, route = self.add(value, kind, target), self._chooser.route(layout, target)
        owner = value if owner < 0 else owner
        if collectives := route.collectives:
            is_parameter = self.block.values[value].role == "parameter"
            self._send(collectives, made, "parameter" if is_parameter else "activation")
        step = (source,), (made,), origin, owner, route, reason, is_final
        self.steps.append(new_tuple(MoveStep, step))
        return made

    def operands(self, node: TrainingNode, answer: Answer, gradients: dict[int, int]) -> list[int]:
        """The node's inputs as the answer needs them. `gradients` has tensors, by position."""
        operation, copies = node.operation, self.copies
        inputs: list[int] = []
        for value, required, is_read in zip(node.inputs, answer.inputs, operation.reads):
            at = len(inputs)
            if at in gradients:
                tensor = gradients[at]
                if self.tensors[tensor][2] is not required:
                    tensor = self.gradient_for(operation, at, tensor, required, node.origin)
            elif not is_read:
                tensor = next(iter(copies[value].values()))
            elif (tensor := copies[value].get(required, -1)) < 0:
                tensor = self.fetch(value, required, _need(operation, at), node.origin)
            inputs.append(tensor)
        return inputs

    def gradient_for(
        self, operation: Operation, at: int, tensor: int, required: Sharding, origin: int = -1
    ) -> int:
        if self.tensors[tensor][2] is required or not operation.reads[at]:
            return tensor
        return self.move(tensor, "gradient", required, _need(operation, at), origin)

    def compute(
        self,
        operation: Operation,
        answer: Answer,
        inputs: Sequence[int],
        outputs: Sequence[int | None],
        origin: int = -1,
        owner: int = -1,
    ) -> None:
        reads = tuple(compress(inputs, operation.reads)) if operation.unread else inputs
        writes: Any = [each for each in outputs if each is not None] if None in outputs else outputs
        if answer.exchanges:
            for exchange, payload in zip(answer.exchanges, answer.payloads, strict=True):
                self._send([exchange], writes[0], payload)
        step = reads, writes, origin, owner, operation, answer, inputs, outputs
        self.steps.append(new_tuple(ComputeStep, step))

    def linked(self, tensors: list[Any], ports: Sequence[str], shared: Shared) -> None:
        """Give the imported tensors of an instance their numbers or names, and share its own."""
        for tensor, port, key in self.imports:
            tensors[tensor] = shared[ports[port], key]
        for tensor, port, key in self.exports:
            shared[ports[port], key] = tensors[tensor]

    @cached_property
    def last_uses(self) -> tuple[tuple[int, ...], ...]:
        """For each step, the tensors that no later step of the fragment reads."""
        return last_uses([step[:2] for step in self.steps], ())

    @cached_property
    def allocations(self) -> tuple[list[tuple[int, int, int]], list[tuple[int, int]]]:
        """Each tensor that takes memory, with its step and bytes; each view, with its source."""
        tensors, views = self.tensors, []
        made = [(seed, 0, tensors[seed][2].bytes) for seed in self.results["seed"].values()]
        for at, step in enumerate(self.steps):
            written = step.writes
            if type(step) is ComputeStep and step.operation.is_view:
                views.append((written[0], step.reads[0]))
                written = written[1:]
            for tensor in written:
                made.append((tensor, at, tensors[tensor][2].bytes))
            if type(step) is ComputeStep and step.answer.load != 1:
                made[-len(written) :] = _with_load(step, made[-len(written) :])
        return made, views

    def _send(self, collectives: Sequence[Step], made: int, payload: str) -> None:
        """Note the collectives of the step that is about to be added."""
        payload += "_gradient" * (self.tensors[made][1] == "gradient")
        for each in collectives:
            self.transfers.append(new_tuple(Transfer, (len(self.steps), each, payload)))


class Scheduled(NamedTuple):
    """A block's steps."""

    forward: Fragment
    backward: Fragment
    in_use: tuple[Sharding, ...]  # how each of its sources is laid out when it is used


def _with_load(step: ComputeStep, made: list[tuple[int, int, int]]) -> list[tuple[int, int, int]]:
    assert step.operation.rule is not None
    ragged = [step.outputs[at] for at in step.operation.rule.local.ragged]
    load = step.answer.load
    return [(each, at, ceil(size * load) if each in ragged else size) for each, at, size in made]


def _need(operation: Operation, at: int) -> tuple[str]:
    return (f"{operation.name} needs it as {operation.arguments[at]}",)
