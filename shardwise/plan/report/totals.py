"""The figures that both reports show."""

from collections.abc import Hashable
from math import prod
from typing import NamedTuple

from shardwise.dtypes import bits, short_name
from shardwise.graph.experts import idle_parameters
from shardwise.graph.graph import Graph
from shardwise.graph.nodes import Value
from shardwise.plan.figures import PlanWarning
from shardwise.plan.plan import Plan
from shardwise.plan.report.folding import Row, grouped, merged, row_of, starred
from shardwise.plan.steps import Compute
from shardwise.plan.units import three_digits
from shardwise.resharding import Link
from shardwise.resharding.cost import slowest

_USUAL_NODE = 8  # devices


class Traffic(NamedTuple):
    """All collectives over one mesh axis, or over several at once."""

    mesh_axes: tuple[str, ...]
    calls: int
    forward: int  # bytes
    backward: int
    seconds: float
    link: Link


class Unruled(NamedTuple):
    """The calls of an op without a rule, in one module and its like in other layers."""

    op: str
    module: str
    calls: int
    bytes: int
    reason: str


def traffic_of(plan: Plan, pipeline: str | None = None) -> list[Traffic]:
    """The axis of a `pipeline` is left out, as a plan does not have what its stages send."""
    by_axes: dict[tuple[str, ...], list[int]] = {
        (axis,): [] for axis in plan.mesh.names if axis != pipeline
    }
    for number, collective in enumerate(plan.collectives):
        by_axes.setdefault(collective.mesh_axes, []).append(number)
    totals = []
    for axes, numbers in by_axes.items():
        own = [plan.collectives[number] for number in numbers]
        forward = sum(each.bytes for each in own if each.phase == "forward")
        backward = sum(each.bytes for each in own) - forward
        link = slowest(plan.links.get(axis, Link()) for axis in axes)
        totals.append(Traffic(axes, len(own), forward, backward, sum(e.seconds for e in own), link))
    return totals


def seconds_of(plan: Plan) -> float:
    return sum(collective.seconds for collective in plan.collectives)


def costliest(plan: Plan) -> list[Row]:
    """The collectives, each with its like in other layers, from the longest total time down."""
    collectives = plan.collectives

    def key(number: int) -> Hashable:
        each = collectives[number]
        return starred(each.module), each.phase, each.kind, each.mesh_axes, each.payload

    groups = grouped(range(len(collectives)), key)
    places = [_shared_name([collectives[number].module for number in group]) for group in groups]
    rows = [row_of(collectives, group, place) for group, place in zip(groups, places)]
    return sorted(merged(rows), key=lambda row: -row.seconds)


def unruled(plan: Plan) -> list[Unruled]:
    reasons = {
        (node.op, node.module): str(node.attributes.get("reason", ""))
        for node in plan.graph.nodes
        if node.is_opaque
    }
    alike: dict[tuple[str, str], list[PlanWarning]] = {}
    for warning in plan.warnings:
        if warning.kind == "no_rule":
            alike.setdefault((warning.op, starred(warning.module)), []).append(warning)
    return [
        Unruled(
            op,
            _shared_name([warning.module for warning in group]),
            len(group),
            sum(warning.bytes for warning in group),
            reasons.get((op, group[0].module), ""),
        )
        for (op, _), group in alike.items()
    ]


def _shared_name(modules: list[str]) -> str:
    return (modules[0] if len(set(modules)) == 1 else starred(modules[0])) or "(top level)"


def warnings_of(plan: Plan) -> list[str]:
    """The messages of all other warnings. One that other layers repeat is given once."""
    alike: dict[Hashable, list[str]] = {}
    for warning in plan.warnings:
        if warning.kind != "no_rule":
            module, tensor = starred(warning.module), starred(warning.tensor)
            text = warning.message.replace(warning.tensor, tensor).replace(warning.module, module)
            alike.setdefault((warning.kind, text), []).append(warning.message)
    return [
        first + (f" (and {len(rest)} more like it)" if rest else "")
        for first, *rest in alike.values()
    ]


def model_facts(graph: Graph, train: bool) -> list[str]:
    values, own = graph.values.values(), _without_scales(graph)
    count = sum(prod(value.shape) for value in own)
    trained = sum(prod(value.shape) for value in own if value.trainable)
    inputs = [f"{v.name} {short_name(v.dtype)}{list(v.shape)}" for v in values if v.role == "input"]
    weights = "/".join(sorted({short_name(v.dtype) for v in own}))
    more = [f"{len(inputs) - 4} more inputs"] if len(inputs) > 5 else inputs[4:]
    parameters = f"{count:,} parameters" + f" in {weights}" * bool(weights)
    if idle := idle_parameters(graph):
        parameters += f", {count - idle:,} active for a token"
    if train and trained < count:
        parameters += f", {trained:,} trained"
    return [parameters, *inputs[:4], *more]


def _without_scales(graph: Graph) -> list[Value]:
    """The model's own parameters, which quantizing it does not make more."""
    parameters = [value for value in graph.values.values() if value.role == "parameter"]
    quantized = [value.name for value in parameters if bits(value.dtype) <= 8]
    scales = {name + suffix for name in quantized for suffix in ("_scale", "_zero_point")}
    return [value for value in parameters if value.name not in scales]


def routing_note(plan: Plan) -> str:
    """What the figures assume, if they depend on which experts the tokens pick."""
    calls = (step for step in plan.steps if isinstance(step, Compute) and step.op == "experts")
    if not any(step.result and step.result.inputs.up.cuts[0] for step in calls):
        return ""
    if plan.imbalance == 1:
        return "Routing is taken to be balanced; --imbalance assumes otherwise."
    return f"The busiest device's experts are taken to get {plan.imbalance:g} times their share."


def link_notes(plan: Plan) -> list[str]:
    """Axes that leave a node, but are timed at a rate that only the links inside one have."""
    notes, span = [], 1
    used = {axis for collective in plan.collectives for axis in collective.mesh_axes}
    for axis, size in list(plan.mesh.axes.items())[::-1]:
        span, rate = span * size, plan.links.get(axis, Link()).bandwidth
        if axis in used and span > _USUAL_NODE and rate > Link().bandwidth:
            notes.append(
                f"{axis} spans {span:,} devices, and so leaves a node of {_USUAL_NODE}, but all "
                f"of it is timed at {three_digits(rate / 1e9)} GB/s; --device, in place of "
                "--bandwidth, times the links between nodes"
            )
    return notes


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
