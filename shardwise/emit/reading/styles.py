"""Finds the tensor-parallel styles of transformers that run a plan.

Under them, a model's own code runs on plain shards from a column-wise layer to a row-wise one, and
on whole tensors elsewhere. So each connected region of sharded tensors must start and end at such
layers, and need no collective inside.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from shardwise.emit.reading.usage import Linear, Usage, place_of
from shardwise.graph.nodes import names_in
from shardwise.plan.steps import Compute, Move, reads

__all__: list[str] = []


class Styles(NamedTuple):
    by_module: dict[str, str]
    gathered: list[str]  # the modules whose outputs the plan leaves sharded for longer
    obstacles: list[str]


@dataclass(eq=False)
class _Region:
    tensors: list[str] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)  # by module: the style that gathers
    rows: list[str] = field(default_factory=list)
    weights: list[str] = field(default_factory=list)  # whole ones, whose gradients are partial
    breaks: list[str] = field(default_factory=list)  # why it cannot run on plain shards
    is_worked_on: bool = False


def styles(usage: Usage) -> Styles:
    if len(usage.tensor) > 1:
        several = f"weights sharded on {' and '.join(usage.tensor)}: it has one tensor axis"
        return Styles({}, [], [several])
    return _Walk(usage, usage.tensor[0]).styles() if usage.tensor else Styles({}, [], [])


class _Walk:
    def __init__(self, usage: Usage, axis: str) -> None:
        self.usage, self.axis, self.specs = usage, axis, usage.plan.specs
        self.regions: dict[str, _Region] = {}  # by tensor
        self.by_module: dict[str, str] = {}
        self.obstacles: list[str] = []
        self.styled: set[str] = set()  # parameters
        # Whatever was planned, as a user may train under the same tp_plan.
        self.has_gradient = usage.downstream(usage.parameters)
        self.from_inputs = usage.downstream(usage.given("input"))
        self.weights = {name: [name] for name in usage.parameters}  # of what is made of them alone

    def styles(self) -> Styles:
        linears = {id(each.step): each for each in self.usage.linears}
        for step in self.usage.forward:
            if isinstance(step, Move):
                self._move(step)
            elif (linear := linears.get(id(step))) and place_of(linear.weight, self.axis):
                self._linear(linear)
            elif not (step.op == "embedding" and self._embedding(step)):
                self._compute(step)
        for name in self.usage.plan.outputs.values():
            if name in self.regions:
                self.regions[name].breaks.append(f"the output {name} as {self.specs[name]}")
                self.regions[name].is_worked_on = True
        unstyled = [
            f"{name} as {spec}: only an nn.Linear or an nn.Embedding is sharded"
            for name, spec in {**self.usage.parameters, **self.usage.given("input")}.items()
            if place_of(spec, self.axis) and name not in self.styled
        ]
        gathered = [m for region in dict.fromkeys(self.regions.values()) for m in self._end(region)]
        found = unstyled or self.obstacles
        return Styles(self.by_module, gathered, found and self.usage.uneven_heads + found)

    def _end(self, region: _Region) -> list[str]:
        """Styles the region's layers. Returns those that gather before the plan does."""
        if region.columns and region.rows:
            self.obstacles += region.breaks
            for module, gathering in region.columns.items():
                if gathering == "embedding_colwise":
                    self.obstacles.append(f"the output of {module} sharded: it is gathered")
                self.by_module.setdefault(module, "colwise")
            self.by_module |= dict.fromkeys(region.rows, "rowwise")
            for name in region.weights:
                self.by_module[name.rpartition(".")[0]] = "replicated_with_grad_allreduce"
            return []
        if not (region.columns or region.rows):
            self.obstacles += region.breaks
        self.by_module |= region.columns | dict.fromkeys(region.rows, "rowwise_split_input")
        return [*region.columns] * region.is_worked_on

    def _move(self, move: Move) -> None:
        source, target = self.specs[move.source], self.specs[move.target]
        before, after = place_of(source, self.axis), place_of(target, self.axis)
        what = f"{move.module or 'the model'} moving {source} to {target}"
        if move.source in self.weights:
            self.weights[move.target] = self.weights[move.source]
        if self.usage.parameter(move.source):
            self.obstacles += [what] * (before != after)
        elif after and (self.axis in source.partial or (before and before != after)):
            self.obstacles.append(f"{what}: between blocks, tensors are whole")
        elif before or after:
            region = self._joined([move.source] * bool(before) + [move.target] * bool(after))
            region.breaks += [what] * (before != after)

    def _linear(self, linear: Linear) -> None:
        step, place = linear.step, place_of(linear.weight, self.axis)
        if linear.output_axis != 0 or not self._owns(step, linear.parameter):
            return
        if place == (1, 1):
            self._joined([linear.input]).rows.append(step.module)
        elif place in ((0, 1), (0, 2)):
            region = self._joined(names_in(step.outputs))
            region.columns[step.module] = "colwise_gather_output"
            self.styled.add(f"{step.module}.bias")
            if place == (0, 2):
                self.by_module[step.module] = "packed_colwise"
                if f"{step.module}.bias" in self.usage.parameters:
                    self.obstacles.append(f"{step.module}.bias in 2 blocks: it packs only weights")
        else:
            self.obstacles.append(f"{linear.parameter} as {linear.weight}: no style has its blocks")
        self.styled.add(linear.parameter)

    def _embedding(self, step: Compute) -> bool:
        """Whether its table is sharded."""
        name = self.usage.parameter(step.inputs["weight"])
        place = place_of(self.specs[str(step.inputs["weight"])], self.axis)
        if not (name and place in ((0, 1), (1, 1)) and self._owns(step, name)):
            return False
        self.styled.add(name)
        if place == (0, 1):
            self.by_module[step.module] = "embedding_rowwise"
        else:
            self._joined(names_in(step.outputs)).columns[step.module] = "embedding_colwise"
        return True

    def _compute(self, step: Compute) -> None:
        read, made = reads(step), list(filter(None, names_in(step.outputs)))
        if self.from_inputs.isdisjoint(read):
            behind = [name for tensor in read for name in self.weights.get(tensor, ())]
            self.weights |= dict.fromkeys(made, behind)
        given = [name for name in read if place_of(self.specs[name], self.axis)]
        sharded = [name for name in made if place_of(self.specs[name], self.axis)]
        if not (given or sharded):
            return
        region, module = self._joined(given + sharded), step.module or "the model"
        region.is_worked_on = True
        is_pending = any(self.axis in self.specs[name].partial for name in made)
        if is_pending or not (given and sharded):
            tensor = self.specs[(given or sharded)[0]]
            region.breaks.append(f"{module} running {step.op} on {tensor}, which needs it whole")
        for name in self.has_gradient.intersection(read).difference(given):
            if name in self.weights:
                region.weights += self.weights[name]
            else:
                whole = self.specs[name]
                region.breaks.append(f"{module} combining {whole} with a sharded tensor")

    def _owns(self, step: Compute, parameter: str) -> bool:
        name = f"{step.module}.weight"
        return self.usage.graph.aliases.get(name, name) == parameter

    def _joined(self, tensors: list[str]) -> _Region:
        """One region of these tensors, and of all in theirs."""
        region, *others = dict.fromkeys(self.regions.get(n) or _Region([n]) for n in tensors)
        for other in others:
            region.tensors += other.tensors
            region.columns |= other.columns
            region.rows += other.rows
            region.weights += other.weights
            region.breaks += other.breaks
            region.is_worked_on |= other.is_worked_on
        for joined in tensors, *[other.tensors for other in others]:
            self.regions |= dict.fromkeys(joined, region)
        return region
