"""Finds the plan's moves that lie between modules, and that no operation would make by itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from shardwise import dtypes
from shardwise.exchange.dtensor import to_placements
from shardwise.graph.nodes import Value
from shardwise.plan import Compute, Move
from shardwise.plan.names import copy_name, value_of
from shardwise.plan.specs import sharding_axes, used_axes
from shardwise.plan.steps import reads, writes
from shardwise.spec import TensorSpec
from shardwise.torch.eager.reading import Reading, is_within
from shardwise.torch.eager.scope import Boundary, Target

__all__: list[str] = []

_Change = tuple[str, dict[str, Any]]  # a module, and fields of its boundary


def boundaries_of(reading: Reading, blocks: Sequence[str]) -> dict[str, Boundary]:
    """By module."""
    finder, found = _Finder(reading), defaultdict[str, Boundary](Boundary)
    changes = [change for block in blocks for change in finder.after_block(block)]
    for step in reading.steps:
        changes += finder.of_move(step) if isinstance(step, Move) else finder.of_inputs(step)
    for module, change in changes:
        found[module] = found[module]._replace(**change)
    return dict(found)


class _Finder:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._axes = reading, frozenset(reading.model_axes)
        self._specs, self._values = reading.plan.specs, reading.plan.graph.values
        computes = [step for step in reading.steps if isinstance(step, Compute)]
        self._makers = {value_of(name): step.module for step in computes for name in writes(step)}
        self._leaving: defaultdict[str, list[Value]] = defaultdict(list)  # by module
        returned = set(reading.plan.graph.outputs.values())
        for name, path in self._makers.items():
            users = [step.module for step, _ in reading.readers[name]]
            while path and (name in returned or not all(is_within(user, path) for user in users)):
                if dtypes.is_floating(self._values[name].dtype):
                    self._leaving[path].append(self._values[name])
                path = path.rpartition(".")[0]

    def after_block(self, block: str) -> Iterator[_Change]:
        """So that a placement that is not the plan's ends with its block."""
        values = self._leaving[block]
        ranks = [len(value.shape) for value in values]
        if values and ranks.count(ranks[-1]) == 1:
            spec = self._specs[values[-1].name]
            if self._axes.isdisjoint(spec.partial):
                yield block, {"output": self._target(spec)}

    def of_inputs(self, step: Compute) -> Iterator[_Change]:
        """A rank is given its examples whole, so the first module that reads them cuts them."""
        for name in reads(step):
            value, spec = self._values.get(name), self._specs[name]
            is_cut = value and value.role == "input" and self._axes & sharding_axes(spec)
            if is_cut and (step.module or dtypes.is_floating(spec.dtype)):
                yield step.module, {"input": self._target(spec)}

    def of_move(self, step: Move) -> Iterator[_Change]:
        value, specs = self._values[value_of(step.source)], self._specs
        source, target, maker = specs[step.source], specs[step.target], self._makers.get(value.name)
        if maker is None or not dtypes.is_floating(value.dtype) or self._axes & {*target.partial}:
            return
        pending = self._axes.intersection(source.partial)
        if pending or step.source == copy_name(value.name, 0):
            if value in self._leaving[maker]:
                scatters = bool(pending & sharding_axes(target))
                yield maker, {"output": self._target(target), "defers_sums": scatters}
        elif not is_within(maker, step.module) and self._target(source) != self._target(target):
            readers = self._reading.readers[value.name]
            made = [specs[x] for user, copy in readers if copy == step.target for x in writes(user)]
            gathered = self._axes & (sharding_axes(source) - sharding_axes(target))
            if not any(gathered & used_axes(spec) for spec in made):  # else a product gathers it
                yield step.module, {"input": self._target(target)}

    def _target(self, spec: TensorSpec) -> Target:
        placements = to_placements(self._reading.on_model_mesh(spec))
        return Target(spec.ndim, dtypes.is_floating(spec.dtype), placements)
