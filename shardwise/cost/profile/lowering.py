"""Turns the planner's steps into tasks.

What data parallelism sends, gathered weights and reduced gradients, is left out: it depends on the
ZeRO stage, and is worked out from each part's weights.
"""

import re
from collections.abc import Collection, Sequence
from math import prod
from typing import Any

from shardwise import dtypes
from shardwise.cost.profile.tasks import Buffer, Exchange, Kind, Part, Program, Task, Weight
from shardwise.cuts import mesh_axes
from shardwise.engine.record.rule import FREE, factors_in
from shardwise.graph.runs import Run
from shardwise.graph.training import TrainingGraph
from shardwise.plan.schedule.fragment import ComputeStep, Fragment, MoveStep, Scheduled
from shardwise.plan.schedule.memory import Stretch, stretches_of
from shardwise.plan.shardings import Sharding
from shardwise.resharding import Step

__all__: list[str] = []

_LAYER = re.compile(r"(?:[^.]+\.)*?\d+(?=\.|$)")
# PyTorch gives the outputs of these their input's memory, if they are no larger than it.
_WITHOUT_COPY = frozenset(
    ["slice", "strided_slice", "split", "split_with_num", "unbind", "unstack", "concat_grad"]
)
_WITHOUT_COPY_IF_EQUAL = frozenset(["add_grad", "assign", "assign_grad"])


def layer_of(module: str) -> str:
    """The outermost numbered module around this one, or nothing."""
    found = _LAYER.match(module)
    return found[0] if found else ""


def lowered(
    training: TrainingGraph,
    runs: Sequence[Run[Scheduled]],
    data_axes: Collection[str],
    itemsizes: dict[str, int],
) -> Program:
    """`itemsizes` has the dtypes that the precision replaces."""
    lowering = _Lowering(training, runs, data_axes, itemsizes)
    for stretch in stretches_of(training.instances, runs)[0]:
        lowering.add(stretch)
    return lowering.program


class _Lowering:
    def __init__(
        self,
        training: TrainingGraph,
        runs: Sequence[Run[Scheduled]],
        data_axes: Collection[str],
        itemsizes: dict[str, int],
    ) -> None:
        self.program = Program([], [], set())
        self._instances, self._data_axes, self._itemsizes = training.instances, data_axes, itemsizes
        self._in_use = {run.data.forward: run.data.in_use for run in runs}
        self._summed = {run.data.forward: _summed_axes(run.data.backward) for run in runs}
        self._has_layers = any(layer_of(n.module) for each in self._instances for n in each.nodes)
        self._repeated = {at for run in runs if len(run.instances) > 1 for at in run.instances}
        self._buffers: dict[int, int] = {}  # by tensor
        self._weights: dict[int, tuple[Weight, Part | None]] = {}  # by buffer, with the first user
        self._origins: dict[tuple[int, int], tuple[Part, Task | None]] = {}  # by instance and node
        self._last_parts: dict[int, Part] = {}  # by instance

    def add(self, stretch: Stretch) -> None:
        self._stretch, fragment = stretch, stretch.fragment
        self._first = min(stretch.instances[0], stretch.instances[-1])
        if fragment.phase == "forward":
            self._forward()
        else:
            self._backward()
        for role in "output", "update":
            self.program.results.update(map(self._buffer, fragment.results[role].values()))

    def _forward(self) -> None:
        fragment, instances = self._stretch.fragment, self._stretch.instances
        nodes, block = self._instances[self._first].nodes, fragment.block
        weights = []
        for value, in_use in zip(block.sources, self._in_use[fragment]):
            if block.values[value].role != "input":
                weights.append(self._weight(value, in_use))
        by_origin = {node.origin: node for node in block.forward}
        parts: list[Part] = []
        layer = None
        for step in fragment.steps:
            own = layer_of(nodes[step.origin].module) if step.origin >= 0 else layer or ""
            if own != layer:
                is_layer = bool(own) if self._has_layers else self._first in self._repeated
                parts.append(Part(instances, step.origin, is_layer))
                layer = own
            task = self._task(step, parts[-1])
            if type(step) is ComputeStep:
                self._origins[self._first, step.origin] = parts[-1], task
                if task and step.origin in by_origin:
                    values = [block.values[at] for at in by_origin[step.origin].outputs]
                    task.is_loss = not any([value.feeds_layer for value in values])
            if task:
                parts[-1].forward.append(task)
                self._claim(task.reads, parts[-1])
        parts = parts or [Part(instances, -1, False)]
        self._claim([buffer for buffer in weights if not self._weights[buffer][1]], parts[0])
        self.program.parts += parts
        self._last_parts[self._first] = parts[-1]

    def _backward(self) -> None:
        fragment, part = self._stretch.fragment, self._last_parts[self._first]
        for step in fragment.steps:
            part, forward = self._origins.get((self._first, step.origin), (part, None))
            if task := self._task(step, part):
                task.forward = forward if type(step) is ComputeStep else None
                part.backward.append(task)
        buffers = self.program.buffers
        for value, tensor in fragment.results["gradient"].items():
            if fragment.block.values[value].role == "parameter":
                at = self._buffer(tensor)
                buffers[at] = buffers[at]._replace(role="weight_gradient")

    def _weight(self, value: int, in_use: Sharding) -> int:
        fragment = self._stretch.fragment
        tensor = fragment.results["source"][value]
        stored, names = fragment.tensors[tensor][2], in_use.spec.mesh.names
        storage = tuple([axis for axis in names if axis in stored.axes - in_use.axes])
        held = stored.without(storage)
        alike = {*storage, *self._data_axes, *self._summed[fragment].get(value, ())} - held.axes
        replicas = [axis for axis in names if axis in alike]
        weight = Weight(
            (self._first, value),
            held.bytes // dtypes.itemsize(held.type.dtype),
            self._itemsize(held),
            fragment.block.values[value].trainable,
            tuple(replicas),
            storage,
        )
        buffer = self.program.add(Buffer(0, weight.value, "weight", weight.itemsize))
        self._buffers[self._stretch.tensors[tensor]] = buffer
        self._weights[buffer] = weight, None
        return buffer

    def _claim(self, buffers: Collection[int], part: Part) -> None:
        for buffer in filter(self._weights.__contains__, buffers):
            weight, owner = self._weights[buffer]
            if owner is None:
                self._weights[buffer] = weight, part
                part.weights.append(weight)
            elif owner is not part and weight not in part.borrowed:
                part.borrowed.append(weight)

    def _task(self, step: ComputeStep | MoveStep, part: Part) -> Task | None:
        if isinstance(step, MoveStep):
            return self._move(step)
        operation, tensors = step.operation, self._stretch.fragment.tensors
        outputs = list(step.writes)
        if operation.is_view or operation.name == "expand":
            self._alias(outputs[0], step.reads[0])
            return None
        if operation.name in _WITHOUT_COPY or operation.name in _WITHOUT_COPY_IF_EQUAL:
            source = step.reads[-1 if operation.name.endswith("_grad") else 0]
            for tensor in step.writes:
                if operation.name in _WITHOUT_COPY or self._size(tensor) == self._size(source):
                    self._alias(tensor, source)
                    outputs.remove(tensor)
            if not outputs:
                return None
        load, rule = step.answer.load, operation.rule
        ragged = [step.outputs[at] for at in rule.local.ragged] if rule else []
        for tensor in outputs:
            self._buffer(tensor, load if tensor in ragged else 1.0)
        task = Task(
            operation.name, "elementwise", self._touched(step.reads), self._touched(outputs)
        )
        task.calls = ((self._first, step.origin, step.value),)
        values = self._stretch.fragment.block.values
        task.has_weight = any(
            [values[tensors[tensor][0]].role == "parameter" for tensor in step.reads]
        ) or any([self.program.buffers[at].role == "weight" for at in task.reads])
        if rule is not None:
            task.is_random = rule.local.noise is not None
            task.reduces = any([factor.kind != FREE for factor in rule.constraints.factors])
            if rule.contractions:
                part.flops += self._count_products(step, task, load)
        if task.kind == "elementwise" and operation.name.startswith(("embedding", "gather")):
            most = max(task.writes.values())  # a table is read only where it is looked up
            task.reads = {buffer: min(size, most) for buffer, size in task.reads.items()}
        task.exchanges = tuple([self._exchange(s, task.kind) for s in step.answer.exchanges])
        return task

    def _count_products(self, step: ComputeStep, task: Task, load: float) -> int:
        """Give the task its kind and a device's FLOPs. The result is those of all devices."""
        rule, answer = step.operation.rule, step.answer
        assert rule is not None
        constraints = rule.constraints
        sizes = [factor.size for factor in constraints.factors]
        local = local_sizes(
            sizes,
            [*zip(constraints.inputs, answer.inputs), *zip(constraints.outputs, answer.outputs)],
        )
        needed = {at for at, tensor in enumerate(step.outputs) if tensor is not None}
        products = [each for each in rule.contractions if not needed.isdisjoint(each.outputs)]
        if not products:
            return 0
        task.flops = load * sum([max(each.flops(local), 0) for each in products])
        task.itemsize, task.kernels = self._itemsize(answer.inputs[0]), len(products)
        task.kind = kind_of(task.op)
        if task.kind == "attention":
            shared = set.intersection(*[set(each.factors) for each in rule.contractions])
            first = products[0]
            dense = 2 * prod([sizes[at] for at in first.factors])
            task.visible = first.flops(sizes) / dense if dense > 0 else 1.0
            task.scores = prod([local[at] for at in shared])
            task.is_random = bool(step.operation.attributes.get("dropout"))
            task.kernels = 1
        return sum([max(each.flops(sizes), 0) for each in products])

    def _move(self, step: MoveStep) -> Task | None:
        fragment, (source,), (made,) = self._stretch.fragment, step.reads, step.writes
        value, kind, _ = fragment.tensors[made]
        collectives: Sequence[Step] = step.route.collectives
        if fragment.block.values[value].role == "parameter":
            stored = fragment.layout_of(value).axes.union(self._data_axes)
            if kind == "gradient":
                collectives = [each for each in collectives if each.reduction is None]
            else:
                weight = self._weights.get(self._buffer(source))
                stored = frozenset(weight[0].storage if weight else ())
            collectives = [each for each in collectives if stored.isdisjoint(each.mesh_axes)]
        elif not step.route.source.shape:  # the loss is added up once in a step, if at all
            collectives = [s for s in collectives if not {*s.mesh_axes} <= {*self._data_axes}]
        if not collectives:
            self._alias(made, source)
            return None
        exchanges = tuple([self._exchange(each, "collective") for each in collectives])
        reads, writes = self._touched([source]), self._touched([made])
        return Task(str(collectives[0].kind), "collective", reads, writes, exchanges=exchanges)

    def _exchange(self, step: Step, kind: Kind) -> Exchange:
        return exchange_of(step, kind, self._data_axes, self._itemsizes)

    def _alias(self, tensor: int, source: int) -> None:
        self._buffers[self._stretch.tensors[tensor]] = self._buffer(source)

    def _buffer(self, tensor: int, load: float = 1.0) -> int:
        number = self._stretch.tensors[tensor]
        if number not in self._buffers:
            value, kind, sharding = self._stretch.fragment.tensors[tensor]
            role: Any = "gradient" if kind == "gradient" else "activation"
            size, itemsize = round(self._size(tensor) * load), self._itemsize(sharding)
            buffer = Buffer(size, (self._first, value), role, itemsize)
            self._buffers[number] = self.program.add(buffer)
        return self._buffers[number]

    def _touched(self, tensors: Sequence[int]) -> dict[int, float]:
        touched: dict[int, float] = {}
        for tensor in tensors:
            at, size = self._buffer(tensor), self._size(tensor)
            held = self.program.buffers[at].bytes or size  # a broadcast is read once
            touched[at] = min(touched.get(at, 0) + size, held)
        return touched

    def _size(self, tensor: int) -> int:
        sharding = self._stretch.fragment.tensors[tensor][2]
        return sharding.bytes * self._itemsize(sharding) // dtypes.itemsize(sharding.type.dtype)

    def _itemsize(self, sharding: Sharding) -> int:
        dtype = sharding.type.dtype
        return self._itemsizes.get(dtype) or dtypes.itemsize(dtype)


def exchange_of(
    step: Step, kind: Kind, data_axes: Collection[str], itemsizes: dict[str, int]
) -> Exchange:
    """`kind` is that of the task which the collective is in."""
    dtype, traffic = step.before.dtype, "tensor"
    if kind == "experts":
        traffic = "expert"
    elif kind == "attention" or not set(step.mesh_axes).isdisjoint(data_axes):
        traffic = "context"
    scale = itemsizes.get(dtype, dtypes.itemsize(dtype)) / dtypes.itemsize(dtype)
    return Exchange(str(step.kind), step.mesh_axes, step.bytes * scale, traffic)


def _summed_axes(backward: Fragment) -> dict[int, set[str]]:
    """By parameter: the mesh axes over which its gradient is added up, inputs' or not."""
    found: dict[int, set[str]] = {}
    for step, collective, payload in backward.transfers:
        if payload == "parameter_gradient" and collective.reduction:
            value = backward.tensors[backward.steps[step].writes[0]][0]
            found.setdefault(value, set()).update(collective.mesh_axes)
    return found


def kind_of(op: str) -> Kind:
    if "attention" in op or "attn" in op:
        return "attention"
    return "experts" if op.startswith(("experts", "grouped_matmul")) else "matmul"


def local_sizes(sizes: list[int], tensors: Sequence[tuple[Any, Sharding]]) -> list[int]:
    """Each factor's size on the fullest device."""
    local = list(sizes)
    for bound, sharding in tensors:
        if sharding.axes and len(bound.axes) == len(sharding.cuts):
            mesh = sharding.spec.mesh
            for axis, cuts in zip(bound.axes, sharding.cuts):
                factors = factors_in([axis])
                shards = prod([mesh.axes[name] for name in mesh_axes(cuts)])
                # Of a product of factors, those that other tensors have cut come first.
                shards = -(
                    -shards // prod([-(-sizes[at] // max(local[at], 1)) or 1 for at in factors])
                )
                if factors and shards > 1:
                    at = next((at for at in factors if local[at] % shards == 0), factors[0])
                    local[at] = -(-local[at] // shards)
    return local
