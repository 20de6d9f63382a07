"""Writes out the steps of every instance, with the names, modules and reasons that people read."""

from collections.abc import Callable, Sequence
from itertools import count, repeat, takewhile
from operator import attrgetter, call, itemgetter
from typing import Any, NamedTuple

from shardwise.graph.blocks import Instance, TrainingValue
from shardwise.graph.operation import Form, Operation
from shardwise.graph.training import TrainingGraph
from shardwise.plan.figures import Collective
from shardwise.plan.names import copy_name, gradient_name
from shardwise.plan.propagate.answers import Answers
from shardwise.plan.schedule.fragment import ComputeStep, Fragment, MoveStep, Shared, new_tuple
from shardwise.plan.schedule.memory import Lifetimes, Stretch
from shardwise.plan.steps import Compute, Move, PlanStep
from shardwise.spec import TensorSpec

__all__: list[str] = []

_ABSENT, _GAP = -1, -2  # in an instance's list of names: None, and "" for an item of a list
_Getter = Callable[[list[Any]], Any]
_MODULE, _NAME = attrgetter("module"), attrgetter("name")
_IN_PLACE_OF_A_MOVE = ("", len, None, len, None, None)


class ForwardMove(NamedTuple):
    """A move of the forward phase that needs collectives."""

    move: Move
    name: str  # of the value that it moves
    value: TrainingValue
    reader: Operation | None  # the operation that needs it, if that has no other input


class Listing:
    """The parts of a `Plan` that have an item for each step or tensor."""

    def __init__(self, training: TrainingGraph, answers: Answers, lifetimes: Lifetimes) -> None:
        self._values = training.graph.values
        self.steps: list[PlanStep] = []
        self.releases: list[tuple[str, ...]] = []
        self.collectives: list[Collective] = []
        self.forward_moves: list[ForwardMove] = []
        given = (name for name, value in self._values.items() if value.role != "activation")
        self.specs: dict[str, TensorSpec] = dict.fromkeys(given)  # type: ignore[assignment]
        # By the role of a node, and then by a label or the name of a value.
        self.results: dict[str, dict[str, str]] = {"output": {}, "update": {}, "seed": {}}
        self.gradients: dict[str, str] = {}
        self._copy_counts: dict[str, int] = {}
        self._term_counts: dict[str, int] = {}
        self._shared: Shared = {}
        # A reduction is charged to the module that left it pending, however late it is finished.
        self._left_by: dict[str, str] = {}

        templates: dict[Fragment, _Template] = {}
        forward_names: dict[int, list[Any]] = {}
        for stretch in lifetimes.stretches:
            fragment = stretch.fragment
            if fragment not in templates:
                templates[fragment] = _Template(fragment, answers)
            released = list(map(_getter, lifetimes.releases(stretch)))
            for at in stretch.instances:
                instance, names = training.instances[at], forward_names.setdefault(at, [])
                self._name_tensors(templates[fragment], instance, names)
                self._add_steps(stretch, templates[fragment], instance, names)
                self.releases += map(call, released, repeat(names))

    def _name_tensors(self, template: "_Template", instance: Instance, names: list[Any]) -> None:
        fragment, values = template.fragment, instance.names
        copies, terms = self._copy_counts, self._term_counts
        for value, kind, _ in fragment.tensors[fragment.first_tensor :]:
            name = values[value]
            if kind == "gradient":
                number = terms[name] = terms.get(name, -1) + 1
                name = gradient_name(name, number)
            elif kind == "copy":
                number = copies[name] = copies.get(name, 0) + 1
                name = copy_name(name, number)
            elif kind == "unannotated":
                name = copy_name(name, 0)
            names.append(name)
        fragment.linked(names, instance.ports, self._shared)
        self.specs.update(zip(names[fragment.first_tensor :], template.specs))
        for role, found in self.results.items():
            found.update({label: names[tensor] for label, tensor in fragment.results[role].items()})
        for value, tensor in fragment.results["gradient"].items():
            self.gradients[values[value]] = names[tensor]

    def _add_steps(
        self, stretch: Stretch, template: "_Template", instance: Instance, tensors: list[Any]
    ) -> None:
        """Computations are made a field at a time, which keeps the loops out of Python."""
        fragment, steps, phase = stretch.fragment, self.steps, stretch.fragment.phase
        names: list[Any] = [*tensors, "", None]
        names[-2:-2] = [get(names) for get in template.lists]
        owners = [self._values[instance.names[value]] for value in template.owners]
        modules = template.places([*map(_MODULE, instance.nodes), *map(_MODULE, owners)])
        nodes = template.places([*map(_NAME, instance.nodes), *[""] * len(owners)])
        ops, inputs, attributes, outputs, results, unread = template.fields
        read, written = map(call, inputs, repeat(names)), map(call, outputs, repeat(names))
        rows = zip(repeat(phase), modules, nodes, ops, read, attributes, written, results, unread)
        first = len(steps)
        steps += map(new_tuple, repeat(Compute), rows)
        for at, step, pending in template.irregular:
            if isinstance(step, MoveStep):
                steps[first + at] = self._move(
                    template, step, instance, names, modules[at], nodes[at]
                )
            else:
                terms = [self._left_by[names[t]] for t in step.reads if names[t] in self._left_by]
                owner = _enclosing(terms) if terms else modules[at]
                self._left_by.update({names[tensor]: owner for tensor in pending})
        for at, (kind, axes, _, _, size, _, seconds), payload in fragment.transfers:
            module, tensor = steps[first + at].module, names[fragment.steps[at].writes[0]]
            fields = str(kind), phase, module, axes, size, seconds, tensor, first + at, payload
            self.collectives.append(new_tuple(Collective, fields))

    def _move(
        self,
        template: "_Template",
        step: MoveStep,
        instance: Instance,
        names: list[Any],
        module: str,
        node: str,
    ) -> Move:
        fragment, left_by = template.fragment, self._left_by
        source, target = names[step.reads[0]], names[step.writes[0]]
        value, _, layout = fragment.tensors[step.writes[0]]
        words, reduces, communicates = template.moves[step.writes[0]]
        if source in left_by:
            if step.is_final and module:
                left_by[source] = module
            if layout.pending:
                left_by[target] = left_by[source]
            if reduces:
                module = left_by.pop(source)  # a sum that the source joins later is another's
        name = instance.names[value]
        move = Move(fragment.phase, module, source, target, step.route, name.join(words), node)
        if communicates and fragment.phase == "forward":
            reader = template.sole_readers.get((step.origin, value))
            self.forward_moves.append(ForwardMove(move, name, fragment.block.values[value], reader))
        return move


class _Template:
    """What the instances of a fragment have in common, in the form that is quickest to fill."""

    def __init__(self, fragment: Fragment, answers: Answers) -> None:
        self.fragment = fragment
        self.specs = [sharding.spec for *_, sharding in fragment.tensors[fragment.first_tensor :]]
        nodes = [node for node in fragment.block.forward if len(node.inputs) == 1]
        self.sole_readers = {(node.origin, node.inputs[0]): node.operation for node in nodes}
        self.lists: list[_Getter] = []  # their items go after the tensors, in the list of names
        self.moves: dict[int, tuple[list[str], bool, bool]] = {}  # by target
        # The moves, and the computations that leave reductions pending, with those tensors.
        self.irregular: list[tuple[int, ComputeStep | MoveStep, list[int]]] = []
        # A step is in the module of its node, or else of one of these values.
        self.owners = [step.value for step in fragment.steps if step.origin < 0]
        added = count(-len(self.owners))
        self.places = _getter([next(added) if s.origin < 0 else s.origin for s in fragment.steps])
        rows = []
        for at, step in enumerate(fragment.steps):
            if isinstance(step, ComputeStep):
                rows.append(self._row(step, answers))
                if pending := [each for each in step.writes if fragment.tensors[each][2].pending]:
                    self.irregular.append((at, step, pending))
            else:
                rows.append(_IN_PLACE_OF_A_MOVE)
                self.irregular.append((at, step, []))
                words = [""]
                for part in step.reason:
                    words[-1:] = [words[-1], ""] if part is None else [f"{words[-1]}{part}"]
                collectives = step.route.collectives
                reduces = any(part.reduction for part in collectives)
                self.moves[step.writes[0]] = words, reduces, bool(collectives)
        self.fields = [*zip(*rows)] or [()] * len(_IN_PLACE_OF_A_MOVE)

    def _row(self, step: ComputeStep, answers: Answers) -> tuple[Any, ...]:
        operation = step.operation
        return (
            operation.name,
            self._slots(operation.input_form, step.inputs),
            operation.attributes,
            self._slots(operation.output_form, step.outputs),
            answers.result(operation, step.answer),
            operation.unread,
        )

    def _slots(self, form: Form, tensors: Sequence[int | None]) -> _Getter:
        positions = []
        for at in form.values():
            if type(at) is tuple:
                items = [None if each is None else tensors[each] for each in at]
                positions.append(len(self.fragment.tensors) + len(self.lists))
                self.lists.append(_getter([_GAP if item is None else item for item in items]))
            else:
                tensor = None if at is None else tensors[at]
                positions.append(_ABSENT if tensor is None else tensor)
        return _dict_getter(list(zip(form, positions)))


def _dict_getter(slots: list[tuple[str, int]]) -> _Getter:
    """Gives the item at each position by its key. A display is the quickest way to a dict."""
    match slots:
        case [(a, i)]:
            return lambda items: {a: items[i]}
        case [(a, i), (b, j)]:
            return lambda items: {a: items[i], b: items[j]}
        case [(a, i), (b, j), (c, k)]:
            return lambda items: {a: items[i], b: items[j], c: items[k]}
    return lambda items: {key: items[at] for key, at in slots}


def _getter(positions: Sequence[int]) -> _Getter:
    """Gives the items at these positions, as a tuple."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return (lambda items: (items[positions[0]],)) if positions else (lambda items: ())


def _enclosing(modules: list[str]) -> str:
    """The innermost module that holds all of these."""
    if len(set(modules)) == 1:
        return modules[0]
    levels = zip(*[module.split(".") for module in modules])
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
