"""A plan as JSON.

A plan is read as it was saved, with its own collectives and memory, whatever the rules and the
accounting say now. Loading checks only that the file agrees with itself.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from shardwise.engine import Result, Tensors
from shardwise.errors import ShardingError
from shardwise.files import FilePath, decoded, encoded, reading, typed, write_document
from shardwise.graph.graph import Graph
from shardwise.graph.graph_file import slots_from
from shardwise.graph.nodes import map_slot
from shardwise.graph.own_ops import RegistryLike
from shardwise.graph.training import OPTIMIZER_STATES
from shardwise.mesh import Mesh
from shardwise.plan.contents import PlanContents
from shardwise.plan.figures import Collective, Memory, PlanWarning
from shardwise.plan.liveness import last_uses
from shardwise.plan.names import value_of
from shardwise.plan.propagate.inner import checked_imbalance
from shardwise.plan.saved_result import layout_of, result_of
from shardwise.plan.steps import Compute, Move, PlanStep, by_tensor, reads, writes
from shardwise.resharding import Link, Resharding, make_step
from shardwise.spec import TensorSpec

__all__: list[str] = []

VERSION = 1
_NAME_MAPS = ("outputs", "updates", "seeds", "gradients")
_PAYLOADS = ("activation", "parameter", "activation_gradient", "parameter_gradient", "routing")

_Flows = Sequence[tuple[list[str], list[str]]]  # what each step reads and writes


class _Outline(NamedTuple):
    """The fields against which the others are checked."""

    graph: Graph
    mesh: Mesh
    train: bool
    optimizer: str
    links: Mapping[str, Link]
    steps: tuple[PlanStep, ...]
    specs: Mapping[str, TensorSpec]
    outputs: Mapping[str, str]
    updates: Mapping[str, str]
    seeds: Mapping[str, str]
    gradients: Mapping[str, str]
    causes: Mapping[str, str]


def save_plan(plan: PlanContents, path: FilePath, **more: Any) -> None:
    """`more` has further keys, which loading passes over."""
    text = cache(str)
    ids = plan.mesh.device_ids
    body = {
        "mesh": dict(plan.mesh.axes),
        "mesh_order": plan.mesh.names,  # a JSON object need not keep its own
        "device_ids": None if isinstance(ids, range) else ids,
        "train": plan.train,
        "optimizer": plan.optimizer,
        "links": {axis: encoded(link._asdict()) for axis, link in plan.links.items()},
        **more,
        **({"imbalance": plan.imbalance} if plan.imbalance != 1 else {}),
        "collectives": [collective._asdict() for collective in plan.collectives],
        "memory": plan.memory._asdict(),
        "warnings": [warning._asdict() for warning in plan.warnings],
        "specs": {name: text(spec) for name, spec in plan.specs.items()},
        **{key: dict(getattr(plan, key)) for key in (*_NAME_MAPS, "causes")},
        "steps": [_step_document(step, text) for step in plan.steps],
        "graph": plan.graph._document(),
    }
    write_document(path, "plan", VERSION, body)


def _step_document(step: PlanStep, text: Callable[[TensorSpec], str]) -> dict[str, Any]:
    fields = step._asdict()
    if isinstance(step, Move):
        fields["route"] = [
            {"kind": str(part.kind), "mesh_axes": part.mesh_axes, "after": text(part.after)}
            for part in step.route.steps
        ]
    else:
        fields["attributes"] = encoded(step.attributes)
        fields["unread"] = sorted(step.unread)
        fields["result"] = step.result and {
            side: {name: map_slot(text, slot) for name, slot in tensors._asdict().items()}
            for side, tensors in (("inputs", step.result.inputs), ("outputs", step.result.outputs))
        }
    return fields


def has_estimate(path: FilePath) -> bool:
    with reading(path, "plan", VERSION) as document:
        return "estimate" in document


def load_plan(path: FilePath, registry: RegistryLike | None) -> dict[str, Any]:
    """The fields of the plan."""
    with reading(path, "plan", VERSION) as document:
        graph = Graph._from_document(document["graph"], registry)
        axes = sorted(document["mesh"], key=document["mesh_order"].index)
        mesh = Mesh({axis: document["mesh"][axis] for axis in axes}, document["device_ids"])
        links = {axis: Link(**decoded(link)) for axis, link in document["links"].items()}
        if document["optimizer"] not in OPTIMIZER_STATES:
            raise ShardingError(f"there is no optimizer {document['optimizer']!r}")
        reader = _StepReader(graph, mesh, links, document["specs"])
        outline = _Outline(
            graph,
            mesh,
            typed(document["train"], bool, "train"),
            document["optimizer"],
            links,
            tuple(map(reader.step, typed(document["steps"], list, "steps"))),
            reader.specs,
            *[_texts(document[key], key) for key in (*_NAME_MAPS, "causes")],
        )
        flows = [(reads(step), writes(step)) for step in outline.steps]
        _check_tensors(outline, flows)
        entries = typed(document["collectives"], list, "collectives")
        collectives = tuple([_collective(entry, outline) for entry in entries])
        steps = reader.completed(outline.steps, document["steps"], collectives)
        return dict(
            **outline._replace(steps=steps)._asdict(),
            releases=_releases(outline, flows),
            collectives=collectives,
            memory=_memory(document["memory"], len(steps)),
            warnings=tuple(map(_warning, typed(document["warnings"], list, "warnings"))),
            imbalance=checked_imbalance(document.get("imbalance", 1)),
        )


class _StepReader:
    def __init__(self, graph: Graph, mesh: Mesh, links: dict[str, Link], specs: Any) -> None:
        self._graph, self._mesh, self._links, self._parse = graph, mesh, links, cache(mesh.parse)
        self.specs = {name: self._parse(text) for name, text in specs.items()}
        self._results: dict[str, Result[Any, Any]] = {}

    def step(self, fields: dict[str, Any]) -> PlanStep:
        """A step without its result, and without the costs of its route."""
        if fields["phase"] not in ("forward", "backward"):
            raise ShardingError(f"a step's phase is {fields['phase']!r}")
        for key in "module", "node", "reason" if "route" in fields else "op":
            typed(fields[key], str, key)
        if "route" in fields:
            return Move(**fields)._replace(route=self._route(fields))
        inputs, outputs = slots_from(fields, self._graph.op)
        return Compute(**fields)._replace(
            inputs=inputs,
            attributes=decoded(typed(fields["attributes"], dict, "attributes")),
            outputs=outputs,
            result=None,
            unread=frozenset(typed(fields["unread"], list, "unread")),
        )

    def completed(
        self, steps: Sequence[PlanStep], entries: list[Any], collectives: Sequence[Collective]
    ) -> tuple[PlanStep, ...]:
        by_step = defaultdict(list)
        for collective in collectives:
            by_step[collective.step].append(collective)
        done: list[PlanStep] = []
        for at, (step, fields) in enumerate(zip(steps, entries)):
            if isinstance(step, Move):
                done.append(step._replace(route=_priced(step, by_step[at])))
            elif fields["result"] is None:
                done.append(step)
            else:
                done.append(step._replace(result=self._result(step, fields["result"], by_step[at])))
        return tuple(done)

    def _route(self, fields: dict[str, Any]) -> Resharding:
        source = spec = self.specs[fields["source"]]
        parts = []
        for part in fields["route"]:
            before, spec = spec, self._parse(part["after"])
            parts.append(make_step(part["kind"], part["mesh_axes"], before, spec, self._links))
        if spec != self.specs[fields["target"]]:
            raise ShardingError(f"the steps to {fields['target']} do not end in its layout")
        return Resharding(source, spec, tuple(parts))

    def _result(
        self, step: Compute, saved: dict[str, Any], inside: list[Collective]
    ) -> Result[Any, Any]:
        exchanges = tuple([collective.mesh_axes for collective in inside])
        written = [name for name, slot in step.outputs.items() if slot]
        key = repr((step.op, step.attributes, saved, exchanges, sorted(step.unread), written))
        if key not in self._results:
            inputs, outputs = (
                Tensors(
                    (name, map_slot(self._spec, saved[side][name]))
                    for name in [*slots, *saved[side]]
                )
                for side, slots in (("inputs", step.inputs), ("outputs", step.outputs))
            )
            self._results[key] = result_of(
                step, inputs, outputs, exchanges, self._graph, self._mesh
            )
        result = self._results[key]
        for name, slot in step.inputs.items():
            if name not in step.unread and map_slot(self.specs.get, slot) != result.inputs[name]:
                raise ShardingError(f"{step.op} is not given {name} in the layout that it needs")
        for name, spec in by_tensor(step.outputs, result.outputs._asdict()).items():
            if layout_of(spec) != layout_of(self.specs[name]):
                raise ShardingError(f"{step.op} does not make {name} in the layout that it has")
        return result

    def _spec(self, text: str) -> TensorSpec:
        return self._parse(typed(text, str, "a layout"))


def _priced(move: Move, collectives: Sequence[Collective]) -> Resharding:
    """The route with the bytes and seconds that were saved."""
    listed = [(each.kind, each.mesh_axes) for each in collectives]
    if listed != [(part.kind, part.mesh_axes) for part in move.route.collectives]:
        raise ShardingError(f"the collectives listed for {move.target} are not those of its steps")
    costs = iter(collectives)
    parts = []
    for part in move.route.steps:
        if part.is_collective:
            saved = next(costs)
            part = part._replace(bytes=saved.bytes, time=saved.seconds)
        parts.append(part)
    return move.route._replace(steps=tuple(parts))


def _collective(entry: dict[str, Any], outline: _Outline) -> Collective:
    found = Collective(**entry)
    axes = tuple(typed(found.mesh_axes, list, "a collective's mesh_axes"))
    step = outline.steps[_count(found.step, "a collective's step")]
    _count(found.bytes, "a collective's bytes")
    is_sound = (
        (found.phase, found.module) == (step.phase, step.module)
        and found.tensor in writes(step)
        and (isinstance(step, Move) or found.kind in ("all_reduce", "all_to_all"))
        and found.payload in _PAYLOADS
        and axes
        and set(axes) <= set(outline.mesh.names)
        and 0 <= found.seconds < math.inf
    )
    if not is_sound:
        raise ShardingError(f"a collective does not fit step {found.step}")
    return found._replace(mesh_axes=axes)


def _memory(entry: dict[str, Any], steps: int) -> Memory:
    timeline = tuple(typed(entry["timeline"], list, "the memory's timeline"))
    for size in *timeline, *(entry[key] for key in entry.keys() - {"timeline"}):
        _count(size, "a size in memory")
    if len(timeline) != max(steps, 1) or max(timeline) != entry["peak"]:
        raise ShardingError("the memory's timeline does not fit its peak, or the steps")
    return Memory(**entry)._replace(timeline=timeline)


def _count(value: Any, what: str) -> int:
    if type(value) is not int or value < 0:
        raise ShardingError(f"{what} is {value!r:.60}, not a count")
    return value


def _texts(mapping: Any, what: str) -> dict[str, str]:
    return {key: typed(value, str, what) for key, value in typed(mapping, dict, what).items()}


def _warning(entry: dict[str, Any]) -> PlanWarning:
    for key, value in entry.items():
        typed(value, int if key == "bytes" else str, f"a warning's {key}")
    return PlanWarning(**entry)


def _releases(outline: _Outline, flows: _Flows) -> tuple[tuple[str, ...], ...]:
    kept = [name for name, value in outline.graph.values.items() if value.role != "activation"]
    for results in outline.outputs, outline.updates, outline.gradients:
        kept += results.values()
    return last_uses(flows, kept)


def _check_tensors(outline: _Outline, flows: _Flows) -> None:
    """Each tensor must be given or made before it is read, and have its value's shape."""
    values = outline.graph.values
    made = {name for name, value in values.items() if value.role != "activation"}
    made.update(outline.seeds.values())
    results = [*outline.outputs.values(), *outline.updates.values(), *outline.gradients.values()]
    for read, written in [*flows, (results, [])]:
        if missing := [name for name in read if name not in made]:
            raise ShardingError(f"no step makes {missing[0]!r} before it is needed")
        made.update(written)
    for name in made.union(outline.specs, outline.gradients):
        if outline.specs[name].shape != values[value_of(name)].shape:
            raise ShardingError(f"{name} does not have the shape that the graph gives it")
