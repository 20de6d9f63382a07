"""Counts what a plan's steps send and hold."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from shardwise.graph.graph import Graph
from shardwise.mesh import Mesh
from shardwise.plan.choice import exchange_steps
from shardwise.plan.liveness import last_uses
from shardwise.plan.model import Collective, Memory, Plan, PlanWarning
from shardwise.plan.specs import local_bytes
from shardwise.plan.steps import Compute, Move, Step, reads, writes
from shardwise.resharding import Link
from shardwise.resharding import Step as Transfer
from shardwise.spec import TensorSpec

__all__: list[str] = []

# How many tensors like each trainable parameter an optimizer keeps.
OPTIMIZER_STATES = {"adamw": 2, "adam": 2, "momentum": 1, "sgd": 0}
# Ops whose output is another view of the memory of the tensor that they read.
_VIEWS = frozenset(
    name + suffix
    for name in ("reshape", "flatten", "squeeze", "unsqueeze", "transpose", "share_data")
    for suffix in ("", "_grad")
)


class Outline(NamedTuple):
    """The parts of a plan from which the rest follows."""

    graph: Graph
    mesh: Mesh
    train: bool
    optimizer: str
    links: Mapping[str, Link]
    steps: tuple[Step, ...]
    specs: Mapping[str, TensorSpec]
    outputs: Mapping[str, str]
    updates: Mapping[str, str]
    seeds: Mapping[str, str]
    gradients: Mapping[str, str]
    causes: Mapping[str, str]


def completed(outline: Outline, warnings: Sequence[PlanWarning]) -> Plan:
    flows = [(reads(step), writes(step)) for step in outline.steps]
    releases = releases_of(outline, flows)
    return Plan(
        **outline._asdict(),
        releases=releases,
        collectives=tuple(_collectives(outline)),
        memory=_memory(outline, flows, releases),
        warnings=tuple(warnings),
    )


def value_of(tensor: str) -> str:
    """The graph's value that a tensor is, or is a copy or a gradient of."""
    return tensor.partition("#")[0]


def _collectives(outline: Outline) -> Iterator[Collective]:
    inside: dict[int, list[Transfer]] = {}  # results repeat, and are slow to ask
    for position, step in enumerate(outline.steps):
        transfers: Sequence[Transfer] = ()
        if isinstance(step, Move):
            transfers = step.route.collectives
        elif step.result is not None:
            if id(step.result) not in inside:
                inside[id(step.result)] = exchange_steps(step.result, outline.links)
            transfers = inside[id(step.result)]
        for kind, axes, _, _, size, _, seconds in transfers:
            tensor = writes(step)[0]
            is_parameter = outline.graph.values[value_of(tensor)].role == "parameter"
            payload = "parameter" if is_parameter and isinstance(step, Move) else "activation"
            payload += "_gradient" * ("#grad" in tensor)
            yield Collective(
                str(kind), step.phase, step.module, axes, size, seconds, tensor, position, payload
            )


_Flows = Sequence[tuple[list[str], list[str]]]  # what each step reads and writes


def releases_of(outline: Outline, flows: _Flows) -> tuple[tuple[str, ...], ...]:
    kept = {name for name, value in outline.graph.values.items() if value.role != "activation"}
    for results in outline.outputs, outline.updates, outline.gradients:
        kept.update(results.values())
    return last_uses(flows, kept)


def _memory(outline: Outline, flows: _Flows, releases: Sequence[Sequence[str]]) -> Memory:
    values, steps = outline.graph.values, outline.steps

    def size(name: str) -> int:
        return local_bytes(outline.specs[name])

    def total(*roles: str) -> int:
        return sum(size(name) for name, value in values.items() if value.role in roles)

    # The steps from and until which each block of memory is held, by the tensor that first had it.
    backward = next((at for at, step in enumerate(steps) if step.phase == "backward"), len(steps))
    spans = {seed: [backward, len(steps)] for seed in outline.seeds.values()}
    owners = {seed: seed for seed in spans}
    users = dict.fromkeys(spans, 1)
    for at, (step, (read, written), released) in enumerate(zip(steps, flows, releases)):
        is_view = isinstance(step, Compute) and step.op in _VIEWS and len(read) == 1
        for name in written:
            if is_view and name == written[0]:
                if read[0] in owners:  # else it is a view of an input or of state
                    owners[name] = owners[read[0]]
                    users[owners[name]] += 1
            else:
                owners[name], users[name], spans[name] = name, 1, [at, len(steps)]
        for name in released:
            if name in owners:
                users[owners[name]] -= 1
                if not users[owners[name]]:
                    spans[owners[name]][1] = at + 1

    trained = [name for name in outline.gradients if values[name].role == "parameter"]
    gradients = {owners.get(outline.gradients[name]) for name in trained}
    changes = [[0] * (len(steps) + 1) for _ in range(2)]  # of activations, and of gradients
    for owner, (start, stop) in spans.items():
        change, held = changes[owner in gradients], size(owner)
        change[start] += held
        change[stop] -= held
    changes[0][0] += total("input")
    activations, finished = (list(accumulate(change))[: len(steps) or 1] for change in changes)
    parameters, buffers = total("parameter"), total("buffer", "constant")
    gradient_bytes = sum(map(size, trained))
    optimizer = OPTIMIZER_STATES[outline.optimizer] * gradient_bytes
    state = parameters + buffers + optimizer
    timeline = tuple([state + live + done for live, done in zip(activations, finished)])
    return Memory(
        parameters, buffers, gradient_bytes, optimizer, max(activations), max(timeline), timeline
    )
