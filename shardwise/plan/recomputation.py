"""Frees what a region of the forward phase makes, and makes it again for the backward phase."""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace

from shardwise.errors import ShardingError
from shardwise.graph.graph import Graph
from shardwise.graph.nodes import Slot, map_slot
from shardwise.plan.allocations import allocations_of, held_bytes
from shardwise.plan.figures import Collective
from shardwise.plan.liveness import last_uses
from shardwise.plan.names import is_recomputed, recomputed_name
from shardwise.plan.plan import Plan
from shardwise.plan.steps import Move, PlanStep, reads, writes

__all__: list[str] = []

CHECKPOINTS = "checkpoints"  # in a graph's metadata: the names of the nodes of each
_LAYER = re.compile(r"(?:[^.]+\.)*?\d+(?=\.|$)")


def checkpoints_of(graph: Graph) -> dict[str, Hashable]:
    """The region of each node that the model's own code recomputes."""
    regions = graph.metadata.get(CHECKPOINTS, [])
    if not isinstance(regions, list) or not all(
        isinstance(names, list) and all(isinstance(name, str) for name in names)
        for names in regions
    ):
        raise ShardingError(
            f"the {CHECKPOINTS!r} in the metadata of {graph.name} must be lists of nodes' names"
        )
    return {name: at for at, names in enumerate(regions) for name in names}


def regions_of(graph: Graph, recompute: str) -> dict[str, Hashable]:
    """By node. With "full", each layer is one: the outermost module with a number."""
    if recompute == "none":
        return checkpoints_of(graph)
    if recompute != "full":
        raise ShardingError(
            f"recompute is {recompute!r}, but a plan runs 'none' or 'full'; call "
            "torch.utils.checkpoint on parts of the module, or give apply_plan a job"
        )
    layers = {node.name: found[0] for node in graph.nodes if (found := _LAYER.match(node.module))}
    if not layers:
        raise ShardingError(
            f"{graph.name} has no numbered layers, such as `layers.0`, to recompute; call "
            "torch.utils.checkpoint on its blocks in the module"
        )
    return checkpoints_of(graph) | layers


def recomputation_of(plan: Plan) -> str:
    """One of `none`, `full`, and `checkpoints` for the model's own alone."""
    steps = [step for step in plan.steps if step.phase == "backward" and step.node]
    again = {step.node for step in steps if any(map(is_recomputed, writes(step)))}
    if not again:
        return "none"
    return "checkpoints" if again.issubset(checkpoints_of(plan.graph)) else "full"


def recomputed(plan: Plan, regions: Mapping[str, Hashable]) -> Plan:
    """A region runs again when its backward steps begin, as far as they read what it makes."""
    if not regions or not plan.train:
        return plan
    turn = sum([step.phase == "forward" for step in plan.steps])
    makers = _freed(plan, turn, regions)
    wanted: defaultdict[Hashable, list[str]] = defaultdict(list)
    for step in plan.steps[turn:]:
        for name in filter(makers.__contains__, reads(step)):
            wanted[makers[name][0]].append(name)

    steps, origins, specs = list(plan.steps[:turn]), list(range(turn)), dict(plan.specs)
    names: dict[str, str] = {}
    moved: dict[Hashable, str] = {}
    for at, step in enumerate(plan.steps[turn:], turn):
        own = regions.get(step.node)
        for region in own, *[makers[name][0] for name in reads(step) if name in makers]:
            for origin in _needed(plan, makers, wanted.pop(region, [])):
                again = plan.steps[origin]
                copies = {name: recomputed_name(name) for name in writes(again)}
                specs |= {copy: specs[name] for name, copy in copies.items()}
                steps.append(_renamed(again, names, copies)._replace(phase="backward"))
                origins.append(origin)
                names |= {name: copy for name, copy in copies.items() if name in makers}
                if isinstance(again, Move):
                    moved[region, again.source, again.route.target] = copies[again.target]
        # A weight that was gathered to run the region again serves its gradients too.
        if isinstance(step, Move) and (key := (own, step.source, step.route.target)) in moved:
            names[step.target] = moved[key]
            del specs[step.target]
        else:
            steps.append(_renamed(step, names, {}))
            origins.append(at)
    collectives = _collectives(plan, steps, origins)
    return _with_memory(replace(plan, steps=tuple(steps), specs=specs, collectives=collectives))


def _freed(
    plan: Plan, turn: int, regions: Mapping[str, Hashable]
) -> dict[str, tuple[Hashable, int]]:
    """The region and the step that make each tensor which the forward phase reads nowhere else."""
    makers: dict[str, tuple[Hashable, int]] = {}
    kept = {*plan.outputs.values(), *plan.updates.values()}
    for at, step in enumerate(plan.steps[:turn]):
        sources = {name: makers[name][0] for name in reads(step) if name in makers}
        # A step that the plan added belongs with what it reads.
        region = regions.get(step.node) if step.node else next(iter(sources.values()), None)
        kept.update([name for name, own in sources.items() if own != region])
        # An opaque op may be Python code with effects, which must run once.
        if region is not None and (isinstance(step, Move) or step.result is not None):
            makers |= dict.fromkeys(writes(step), (region, at))
    return {name: maker for name, maker in makers.items() if name not in kept}


def _needed(plan: Plan, makers: Mapping[str, tuple[Hashable, int]], names: list[str]) -> list[int]:
    """The steps that make these tensors from those that were kept."""
    found: set[int] = set()
    while names:
        if (name := names.pop()) in makers and (at := makers[name][1]) not in found:
            found.add(at)
            names += reads(plan.steps[at])
    return sorted(found)


def _renamed(step: PlanStep, read: Mapping[str, str], made: Mapping[str, str]) -> PlanStep:
    if isinstance(step, Move):
        source, target = read.get(step.source, step.source), made.get(step.target, step.target)
        return step._replace(source=source, target=target)
    return step._replace(inputs=_slots(step.inputs, read), outputs=_slots(step.outputs, made))


def _slots(slots: Mapping[str, Slot], names: Mapping[str, str]) -> dict[str, Slot]:
    return {key: map_slot(lambda name: names.get(name, name), slot) for key, slot in slots.items()}


def _collectives(plan: Plan, steps: list[PlanStep], origins: list[int]) -> tuple[Collective, ...]:
    by_step = defaultdict(list)
    for collective in plan.collectives:
        by_step[collective.step].append(collective)
    return tuple(
        each._replace(
            phase=step.phase,
            step=at,
            tensor=each.tensor if each.phase == step.phase else recomputed_name(each.tensor),
        )
        for at, (step, origin) in enumerate(zip(steps, origins))
        for each in by_step[origin]
    )


def _with_memory(plan: Plan) -> Plan:
    kept = [name for name, value in plan.graph.values.items() if value.role != "activation"]
    kept += [*plan.outputs.values(), *plan.updates.values(), *plan.gradients.values()]
    flows = [(reads(step), writes(step)) for step in plan.steps]
    plan = replace(plan, releases=last_uses(flows, kept))
    allocations, memory = allocations_of(plan), plan.memory
    timeline = tuple([size + memory.optimizer for size in held_bytes(allocations, len(flows))])
    passing = [each for each in allocations if each.role in ("activation", "input")]
    activations = max(held_bytes(passing, len(flows)))
    return replace(
        plan, memory=memory._replace(activations=activations, peak=max(timeline), timeline=timeline)
    )
