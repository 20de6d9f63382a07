"""A plan as JSON.

The file has the graph and every step, so a loaded plan is whole. Its collectives and memory are
there for other programs: loading counts them again from the steps.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from shardwise.engine import Registry, Result
from shardwise.errors import ShardingError
from shardwise.files import FilePath, decoded, encoded, reading, typed, write_document
from shardwise.graph.graph import Graph, map_slot
from shardwise.graph.graph_file import graph_document, graph_from, in_order
from shardwise.mesh import Mesh
from shardwise.plan.accounting import OPTIMIZER_STATES, Outline, completed
from shardwise.plan.calls import POLICY
from shardwise.plan.model import Compute, Move, Plan, PlanWarning, Step
from shardwise.plan.steps import reads, writes
from shardwise.resharding import Link, Resharding, make_step
from shardwise.spec import TensorSpec

__all__: list[str] = []

_VERSION = 1
_NAME_MAPS = ("outputs", "updates", "seeds", "gradients")


def save_plan(plan: Plan, path: FilePath) -> None:
    text = cache(str)
    ids = plan.mesh.device_ids
    body = {
        "mesh": dict(plan.mesh.axes),
        "mesh_order": plan.mesh.names,  # a JSON object need not keep its own
        "device_ids": None if isinstance(ids, range) else ids,
        "train": plan.train,
        "optimizer": plan.optimizer,
        "links": {axis: encoded(link._asdict()) for axis, link in plan.links.items()},
        "collectives": [collective._asdict() for collective in plan.collectives],
        "memory": plan.memory._asdict(),
        "warnings": [warning._asdict() for warning in plan.warnings],
        "specs": {name: text(spec) for name, spec in plan.specs.items()},
        **{key: dict(getattr(plan, key)) for key in (*_NAME_MAPS, "causes")},
        "steps": [_step_document(step, text) for step in plan.steps],
        "graph": graph_document(plan.graph),
    }
    write_document(path, "plan", _VERSION, body)


def _step_document(step: Step, text: Callable[[TensorSpec], str]) -> dict[str, Any]:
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


def load_plan(path: FilePath, registry: Registry | None) -> Plan:
    with reading(path, "plan", _VERSION) as document:
        graph = graph_from(document["graph"], registry)
        axes = sorted(document["mesh"], key=document["mesh_order"].index)
        mesh = Mesh({axis: document["mesh"][axis] for axis in axes}, document["device_ids"])
        links = {axis: Link(**decoded(link)) for axis, link in document["links"].items()}
        reader = _StepReader(graph, mesh, links, document["specs"])
        if document["optimizer"] not in OPTIMIZER_STATES:
            raise ShardingError(f"there is no optimizer {document['optimizer']!r}")
        outline = Outline(
            graph,
            mesh,
            typed(document["train"], bool, "train"),
            document["optimizer"],
            links,
            tuple(map(reader.step, typed(document["steps"], list, "steps"))),
            reader.specs,
            *[_texts(document[key], key) for key in (*_NAME_MAPS, "causes")],
        )
        _check_order(outline)
        return completed(outline, [_warning(entry) for entry in document["warnings"]])


class _StepReader:
    def __init__(self, graph: Graph, mesh: Mesh, links: dict[str, Link], specs: Any) -> None:
        self._graph, self._mesh, self._links, self._parse = graph, mesh, links, cache(mesh.parse)
        self.specs = {name: self._parse(text) for name, text in specs.items()}
        self._results: dict[str, Result[Any, Any]] = {}

    def step(self, fields: dict[str, Any]) -> Step:
        if fields["phase"] not in ("forward", "backward"):
            raise ShardingError(f"a step's phase is {fields['phase']!r}")
        for key in "module", "node", "reason" if "route" in fields else "op":
            typed(fields[key], str, key)
        if "route" in fields:
            return Move(**fields)._replace(route=self._route(fields))
        step = Compute(**decoded(fields))
        step = step._replace(unread=frozenset(step.unread))
        if fields["result"] is None:
            return step
        schema = self._graph.op(step.op).schema
        return step._replace(
            inputs=in_order(step.inputs, [each for each in schema.args if each.is_tensor]),
            outputs=in_order(step.outputs, schema.outputs),
            result=self._result(step, fields["result"]),
        )

    def _route(self, fields: dict[str, Any]) -> Resharding:
        source = spec = self.specs[fields["source"]]
        parts = []
        for part in fields["route"]:
            before, spec = spec, self._parse(part["after"])
            parts.append(make_step(part["kind"], part["mesh_axes"], before, spec, self._links))
        if spec != self.specs[fields["target"]]:
            raise ShardingError(f"the steps to {fields['target']} do not end in its layout")
        return Resharding(source, spec, tuple(parts))

    def _result(self, step: Compute, saved: dict[str, Any]) -> Result[Any, Any]:
        """Ask the rule again, and make sure that it still answers as it did."""
        key = repr((step.op, step.attributes, saved))
        if key not in self._results:
            op = self._graph.op(step.op)
            inputs, outputs = (
                {name: map_slot(self._parse, slot) for name, slot in saved[side].items()}
                for side in ("inputs", "outputs")
            )
            result = op.infer(op.bind(**inputs, **step.attributes), self._mesh, POLICY)
            if (result.inputs._asdict(), result.outputs._asdict()) != (inputs, outputs):
                raise ShardingError(f"the rule of {step.op} gives other layouts than those saved")
            self._results[key] = result
        result = self._results[key]
        for name, slot in step.inputs.items():
            if name not in step.unread and map_slot(self.specs.get, slot) != result.inputs[name]:
                raise ShardingError(f"{step.op} is not given {name} in the layout that it needs")
        return result


def _texts(mapping: Any, what: str) -> dict[str, str]:
    return {key: typed(value, str, what) for key, value in typed(mapping, dict, what).items()}


def _warning(entry: dict[str, Any]) -> PlanWarning:
    for key, value in entry.items():
        typed(value, int if key == "bytes" else str, f"a warning's {key}")
    return PlanWarning(**entry)


def _check_order(outline: Outline) -> None:
    """Each tensor must be given or made before it is read."""
    values = outline.graph.values
    made = {name for name, value in values.items() if value.role != "activation"}
    made.update(outline.seeds.values())
    results = [*outline.outputs.values(), *outline.updates.values(), *outline.gradients.values()]
    flows = [(reads(step), writes(step)) for step in outline.steps]
    for read, written in [*flows, (results, [])]:
        if missing := [name for name in read if name not in made]:
            raise ShardingError(f"no step makes {missing[0]!r} before it is needed")
        made.update(written)
