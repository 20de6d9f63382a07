"""Traces a layout, or a collective, back to the annotations and rules that caused it."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator

from shardwise.errors import ShardingError
from shardwise.plan.contents import PlanContents
from shardwise.plan.layout.patterns import matching, suggestion
from shardwise.plan.names import value_of
from shardwise.plan.saved_result import SavedResult
from shardwise.plan.specs import used_axes
from shardwise.plan.steps import Compute, Move, PlanStep, reads, writes
from shardwise.plan.units import size_text

__all__: list[str] = []

_KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
_ENDS_SHOWN = 4  # of a long path, at each end
_MOST_ANSWERS = 8


def why(plan: PlanContents, name: str | int) -> str:
    trace = _Trace(plan)
    name = f"#{name}" if isinstance(name, int) else plan.graph.aliases.get(name, name)
    if name in plan.specs or name in plan.outputs:
        return "\n".join(trace.tensor(name if name in plan.specs else plan.outputs[name]))
    if name.removeprefix("#").isdecimal():
        number = int(name.removeprefix("#")[:18])
        if number >= len(plan.collectives):
            raise ShardingError(
                f"there is no collective {name}: the plan has {len(plan.collectives)}, from 0 on"
            )
        return "\n".join(trace.collective(number))
    answers = [trace.collective(number) for number in _collectives_named(plan, name)]
    if name not in _KINDS:
        answers += [trace.tensor(tensor) for tensor in _tensors_named(plan, name)]
    if not answers:
        known = [*plan.graph.values, *plan.outputs, *(step.module for step in plan.steps)]
        raise ShardingError(
            f"the plan has no tensor, module or collective named {name!r}."
            + suggestion(name, filter(None, known))
        )
    texts = ["\n".join(lines) for lines in answers[:_MOST_ANSWERS]]
    if len(answers) > _MOST_ANSWERS:
        texts.append(f"... and {len(answers) - _MOST_ANSWERS} more; give a narrower name")
    return "\n\n".join(texts)


def _collectives_named(plan: PlanContents, name: str) -> list[int]:
    """Those of a kind, or in a module."""
    modules = {collective.module for collective in plan.collectives}
    inside = set(matching(name, modules) + matching(f"{name}.*", modules))
    return [
        at for at, each in enumerate(plan.collectives) if name == each.kind or each.module in inside
    ]


def _tensors_named(plan: PlanContents, pattern: str) -> list[str]:
    """The last tensor that each matching module makes, or else the matching values."""
    last = {}
    for step in plan.steps:
        if step.phase == "forward" and isinstance(step, Compute):
            parts = step.module.split(".")
            for length in range(len(parts)):
                last[".".join(parts[: length + 1])] = value_of(writes(step)[0])
    found = [last[module] for module in matching(pattern, last)]
    values = (name for name in plan.graph.values if name in plan.specs)
    return list(dict.fromkeys(found)) or matching(pattern, values)


class _Trace:
    def __init__(self, plan: PlanContents) -> None:
        self._plan = plan
        self._maker: dict[str, PlanStep] = {}
        self._readers: defaultdict[str, list[PlanStep]] = defaultdict(list)
        for step in plan.steps:
            self._maker.update(dict.fromkeys(writes(step), step))
            for name in reads(step):
                self._readers[name].append(step)

    def tensor(self, name: str) -> Iterator[str]:
        spec = self._plan.specs[name]
        yield f"{name}: {spec}"
        yield f"  {self._origin(name)}"
        yield from self._rule(self._maker.get(name))
        for axis in spec.mesh.names:
            if axis in used_axes(spec) and name not in self._plan.causes:
                yield from self._axis(name, axis)

    def collective(self, number: int) -> Iterator[str]:
        kind, phase, module, axes, size, _, tensor, at, _ = self._plan.collectives[number]
        step = self._plan.steps[at]
        yield (
            f"collective {number}: {kind} over {', '.join(axes)}, {size_text(size)}, "
            f"{phase}, in {module or 'the model'}"
        )
        if isinstance(step, Compute):
            yield f"  {step.op} needs it inside, to make {tensor}"
            yield from self._rule(step)
            held = reads(step)
        else:
            yield f"  {step.source}: {step.route.source} becomes {step.route.target}"
            yield f"  because: {step.reason}"
            reader = next(iter(self._readers[step.target]), None)
            yield from self._rule(reader)
            # The reader's other operands may be what claims the mesh axis.
            held = [step.source, *(reads(reader) if reader else ())]
        for axis in axes:
            having = [name for name in held if axis in used_axes(self._plan.specs[name])]
            for name in [name for name in having if name != tensor][:2]:
                yield from self._axis(name, axis)

    def _origin(self, name: str) -> str:
        plan, step = self._plan, self._maker.get(name)
        if name in plan.causes:
            return plan.causes[name]
        if isinstance(step, Move):
            kinds = ", ".join(part.kind for part in step.route.steps)
            return f"moved from {step.source} ({kinds}): {step.reason}"
        if step is not None:
            if isinstance(step.result, SavedResult):
                by = "the layouts that were saved"
            else:
                rule = step.result and plan.graph.op(step.op).rule
                by = f"the rule {rule}" if rule else "no rule, and so replicated"
            return f"made by {step.op} in {step.module or 'the model'}, with {by}"
        if name in plan.seeds.values():
            return "given to the backward phase, laid out as its output is"
        if plan.specs[name].is_replicated:
            return "not annotated, and whole, as its readers share no sharding"
        return "not annotated: it takes the sharding that all its readers want"

    def _rule(self, step: PlanStep | None) -> Iterator[str]:
        if isinstance(step, Compute) and step.result is not None:
            yield from (f"    {line}" for line in step.result.explain().splitlines())

    def _axis(self, name: str, axis: str) -> Iterator[str]:
        """The shortest path to an annotation, over tensors that have this mesh axis."""
        path = self._path(name, axis, False) or self._path(name, axis, True) or [name]
        lines = [f"    {each}: {self._plan.specs[each]}, {self._origin(each)}" for each in path]
        if len(lines) > 2 * _ENDS_SHOWN + 1:
            lines[_ENDS_SHOWN:-_ENDS_SHOWN] = [f"    ... {len(lines) - 2 * _ENDS_SHOWN} more"]
        yield f"  {axis} comes from:"
        yield from lines

    def _path(self, start: str, axis: str, downstream: bool) -> list[str]:
        came_from: dict[str, str] = {start: ""}
        queue = deque([start])
        while queue:
            name = queue.popleft()
            maker = self._maker.get(name)
            is_asked_for = isinstance(maker, Move) and maker.reason.startswith("annotated")
            if name in self._plan.causes or is_asked_for:
                path = [name]
                while came_from[path[-1]]:
                    path.append(came_from[path[-1]])
                return path[::-1]
            near = reads(maker) if maker else []
            if downstream:
                near += [n for step in self._readers[name] for n in reads(step) + writes(step)]
                near += [value_of(name)]
            for other in near:
                spec = self._plan.specs.get(other)
                if other not in came_from and spec is not None and axis in used_axes(spec):
                    came_from[other] = name
                    queue.append(other)
        return []
