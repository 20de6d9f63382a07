"""From a graph, a mesh and a layout to a plan."""

from collections.abc import Mapping, Sequence

from shardwise.errors import ShardingError, did_you_mean
from shardwise.graph.graph import Graph
from shardwise.graph.renewal import renewed
from shardwise.mesh import Mesh
from shardwise.plan.accounting import OPTIMIZER_STATES, Outline, completed
from shardwise.plan.annotations import Annotations
from shardwise.plan.backward import Backward
from shardwise.plan.calls import Answer
from shardwise.plan.choice import Chooser
from shardwise.plan.layout import Layout
from shardwise.plan.model import Plan
from shardwise.plan.program import Program
from shardwise.plan.propagation import Propagation
from shardwise.plan.schedule import Schedule
from shardwise.plan.specs import resolved
from shardwise.plan.waste import warnings_of
from shardwise.resharding import Link
from shardwise.resharding.cost import links_in_mesh_order

__all__ = ["make_plan"]


def make_plan(
    graph: Graph,
    mesh: Mesh,
    layout: Layout | None = None,
    *,
    train: bool = False,
    links: Mapping[str, Link] | None = None,
    optimizer: str = "adamw",
) -> Plan:
    """Plan one step of a model: the forward phase and, with `train`, the backward phase.

    `links` gives the latency and bandwidth of any mesh axis, as for `reshard`.
    `optimizer` only decides how much state is counted.
    """
    layout = Layout() if layout is None else layout
    for given, kind in (graph, Graph), (mesh, Mesh), (layout, Layout):
        if not isinstance(given, kind):
            raise TypeError(f"make_plan: expected a {kind.__name__}, but got {given!r}")
    optimizer = str(optimizer).lower()
    if optimizer not in OPTIMIZER_STATES:
        raise ShardingError(
            f"the optimizer is {optimizer!r}, but it must be one of {', '.join(OPTIMIZER_STATES)}."
            + did_you_mean(optimizer, OPTIMIZER_STATES)
        )
    links_in_mesh_order(mesh, links)  # refuses bad links, even if nothing is sent
    graph = renewed(graph)
    annotations = Annotations(layout, graph, mesh)
    program = Program(graph, mesh, train)
    schedule = Schedule(Chooser(links or None))
    propagation = Propagation(program, annotations, schedule.chooser)

    for name, value in graph.values.items():
        if value.role != "activation":
            schedule.hold(name, propagation.stored(name))
    unannotated = _run_forward(program, annotations, propagation.answers, schedule)
    outputs = {label: _output(label, graph, annotations, schedule) for label in graph.outputs}
    updates = {
        buffer: schedule.fetch(
            name, schedule.specs[buffer], graph.values[buffer].module, f"it replaces {buffer}"
        )
        for buffer, name in graph.updates.items()
    }
    backward = Backward(program, schedule)
    if train:
        for name, original in unannotated.items():  # a gradient op may read either
            schedule.copies[name].setdefault(schedule.specs[original], original)
        backward.run(propagation.answers, outputs)
    outline = Outline(
        graph,
        mesh,
        train,
        optimizer,
        dict(links or {}),
        tuple(schedule.steps),
        schedule.specs,
        outputs,
        updates,
        backward.seeds,
        backward.gradients,
        annotations.causes,
    )
    warnings = warnings_of(outline, program, propagation.storage_axes, annotations.values.keys())
    return completed(outline, warnings)


def _run_forward(
    program: Program, annotations: Annotations, answers: Sequence[Answer], schedule: Schedule
) -> dict[str, str]:
    """Lay down the forward phase. Gives the tensors that annotated values were moved from."""
    fixed, unannotated = annotations.values, {}
    for task, answer in zip(program.tasks, answers):
        node = task.node
        for name, spec in annotations.entering.get(node.name, {}).items():
            reason = f"annotated by {annotations.cause_of_entering(node.name, name)}"
            schedule.fetch(name, spec, node.module, reason, node.name)
        made: list[str | None] = []
        for name, spec in zip(task.outputs, answer.outputs):
            if name in fixed and fixed[name] != spec:
                unannotated[name] = f"{name}#0"
            is_needed = program.readers[name] or name in fixed or not made
            made.append(unannotated.get(name, name) if is_needed else None)
            schedule.specs[name] = spec
        schedule.compute(
            task.call, answer, task.inputs, made, node.module, node.name, task.call.unread
        )
        for name in task.outputs:
            if name in unannotated:
                cause = annotations.causes[name]
                schedule.move(unannotated[name], name, fixed[name], node.module, cause, node.name)
    return unannotated


def _output(label: str, graph: Graph, annotations: Annotations, schedule: Schedule) -> str:
    """An output is given as annotated, or else as it comes, with nothing pending."""
    value = graph.values[graph.outputs[label]]
    if label in annotations.outputs:
        spec, reason = annotations.outputs[label], annotations.cause_of_output(label)
        return schedule.fetch(value.name, spec, value.module, f"annotated by {reason}")
    copies = schedule.copies[value.name]
    spec = next((s for s in copies if not s.partial), resolved(schedule.specs[value.name]))
    return schedule.fetch(value.name, spec, value.module, f"it is the output {label}")
