"""Turns the planner's steps into tasks.

What data parallelism sends, gathered weights and reduced gradients, is left out: it depends on the
ZeRO stage, and is worked out from each part's weights.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from math import prod
from typing import Any

from shardwise import dtypes
from shardwise.cost.profile import eager
from shardwise.cost.profile.tasks import Buffer, Call, Exchange, Kind, Part, Program, Task, Weight
from shardwise.cuts import mesh_axes
from shardwise.engine.record.rule import FREE, factors_in
from shardwise.graph.graph import Graph
from shardwise.graph.runs import Run
from shardwise.graph.training import TrainingGraph
from shardwise.plan.schedule.fragment import ComputeStep, Fragment, MoveStep, Scheduled
from shardwise.plan.schedule.memory import Stretch, stretches_of
from shardwise.plan.shardings import Sharding
from shardwise.resharding import Step

__all__: list[str] = []

_LAYER = re.compile(r"(?:[^.]+\.)*?\d+(?=\.|$)")


def layer_of(module: str) -> str:
    """The outermost numbered module around this one, or nothing."""
    found = _LAYER.match(module)
    return found[0] if found else ""


def lowered(
    training: TrainingGraph,
    runs: Sequence[Run[Scheduled]],
    data_axes: Collection[str],
    dtype: str | None,
) -> Program:
    """`dtype` replaces that of the weights, in them and in every other tensor."""
    lowering = _Lowering(training, runs, data_axes, dtype)
    for stretch in stretches_of(training.instances, runs)[0]:
        lowering.add(stretch)
    return lowering.program


class _Lowering:
    def __init__(
        self,
        training: TrainingGraph,
        runs: Sequence[Run[Scheduled]],
        data_axes: Collection[str],
        dtype: str | None,
    ) -> None:
        self.program = Program([], [], set(), _weights_dtype(training.graph), _seq(training.graph))
        self._instances, self._data_axes = training.instances, data_axes
        self._itemsizes = {self.program.dtype: dtypes.itemsize(dtype)} if dtype else {}
        graph = training.graph
        loss = graph.loss if training.train else None
        self._kept = [label for label, name in graph.outputs.items() if loss in (None, name)]
        self._regions = {
            n: at for at, names in enumerate(graph.metadata.get("checkpoints", ())) for n in names
        }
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
        # A training loop holds on to the loss alone.
        outputs = fragment.results["output"]
        kept = [outputs[label] for label in outputs if label in self._kept]
        sources = fragment.results["source"].items()
        kept += [tensor for at, tensor in sources if fragment.block.values[at].role == "input"]
        self.program.results.update(
            map(self._buffer, [*kept, *fragment.results["update"].values()])
        )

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
                names = [self._layer(at, step.origin) if is_layer else "" for at in instances]
                parts.append(Part(instances, names, is_layer))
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
        parts = parts or [Part(instances, [""] * len(instances), False)]
        self._claim([buffer for buffer in weights if not self._weights[buffer][1]], parts[0])
        for part in parts if self._regions else ():
            part.checkpoints = [self._checkpoints(part, at) for at in instances]
        self.program.parts += parts
        self._last_parts[self._first] = parts[-1]

    def _layer(self, instance: int, origin: int) -> str:
        return layer_of(self._instances[instance].nodes[origin].module) or f"block {instance}"

    def _checkpoints(self, part: Part, instance: int) -> tuple[frozenset[int], ...]:
        nodes, found = self._instances[instance].nodes, dict[object, set[int]]()
        for origin in [call.origin for task in part.forward for call in task.calls]:
            if origin >= 0 and nodes[origin].name in self._regions:
                found.setdefault(self._regions[nodes[origin].name], set()).add(origin)
        return tuple(map(frozenset, found.values()))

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
            self._instances[self._first].names[value],
            held.bytes // dtypes.itemsize(held.type.dtype),
            self._itemsize(held),
            fragment.block.values[value].trainable,
            tuple(replicas),
            storage,
        )
        buffer = self.program.add(Buffer(0, weight.name, "weight", weight.itemsize))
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
        if operation.is_view:
            self._alias(outputs[0], step.reads[0])
            return None
        if operation.name in eager.VIEWS or operation.name in eager.VIEWS_IF_EQUAL:
            source = step.reads[-1 if operation.name.endswith("_grad") else 0]
            for tensor in step.writes:
                if operation.name in eager.VIEWS or self._size(tensor) == self._size(source):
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
        operands = [(self._buffer(each), tensors[each][0]) for each in (*step.reads, *outputs)]
        task.calls = (Call(self._first, step.origin, step.value, tuple(operands)),)
        values = self._stretch.fragment.block.values
        task.has_weight = any(
            [values[tensors[tensor][0]].role == "parameter" for tensor in step.reads]
        ) or any([self.program.buffers[at].role == "weight" for at in task.reads])
        if rule is not None:
            task.is_random = rule.local.noise is not None
            task.reduces = any([factor.kind != FREE for factor in rule.constraints.factors])
            if rule.contractions:
                part.flops += self._count_products(step, task, load)
        if operation.attributes.get("pooling_type") == "max":  # as int64
            task.indices = 8 * self._size(outputs[0]) // self._itemsize(step.answer.outputs[0])
        eager.adjust(task, self._rows_bytes(step, load) if task.kind == "experts" else 0.0)
        task.exchanges = tuple([self._exchange(s, task.kind) for s in step.answer.exchanges])
        return task

    def _count_products(self, step: ComputeStep, task: Task, load: float) -> int:
        """Give the task its kind and a device's FLOPs. The result is those of all devices."""
        rule, answer = step.operation.rule, step.answer
        assert rule is not None
        constraints = rule.constraints
        sizes = [factor.size for factor in constraints.factors]
        made = step.operation.rule_outputs
        outputs = zip([constraints.outputs[at] for at in made], answer.outputs, strict=True)
        local = local_sizes(sizes, [*zip(constraints.inputs, answer.inputs), *outputs])
        needed = {at for at, tensor in zip(made, step.outputs) if tensor is not None}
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

    def _rows_bytes(self, step: ComputeStep, load: float) -> float:
        """Those of the tensors that have a row for each of a token's picks."""
        tensors = self._stretch.fragment.tensors
        values = self._stretch.fragment.block.values
        rows = [t for t in (*step.reads, *step.writes) if values[tensors[t][0]].role != "parameter"]
        return load * sum([self._size(t) for t in rows if len(tensors[t][2].cuts) > 2])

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
        calls = (Call(self._first, step.origin, step.value),)
        op = str(collectives[0].kind)
        return Task(op, "collective", reads, writes, exchanges=exchanges, calls=calls)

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
            buffer = Buffer(size, self._instances[self._first].names[value], role, itemsize)
            if kind == "gradient" and (copies := self._stretch.fragment.copies[value]):
                buffer = buffer._replace(of=self._buffer(next(iter(copies.values()))))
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
    shape = step.before.shape
    picks = shape[1] if kind == "experts" and len(shape) == 3 else 1
    return Exchange(str(step.kind), step.mesh_axes, step.bytes * scale, traffic, picks)


def _summed_axes(backward: Fragment) -> dict[int, set[str]]:
    """By parameter: the mesh axes over which its gradient is added up, inputs' or not."""
    found: dict[int, set[str]] = {}
    for step, collective, payload in backward.transfers:
        if payload == "parameter_gradient" and collective.reduction:
            value = backward.tensors[backward.steps[step].writes[0]][0]
            found.setdefault(value, set()).update(collective.mesh_axes)
    return found


def _weights_dtype(graph: Graph) -> str:
    """That of most of the weights, leaving out quantized ones and their scales."""
    counts: Counter[str] = Counter()
    values = graph.values
    for name, value in values.items():
        is_float = value.role == "parameter" and dtypes.is_floating(value.dtype)
        if is_float and dtypes.bits(values.get(name.removesuffix("_scale"), value).dtype) > 8:
            counts[value.dtype] += prod(value.shape)
    return max(counts, key=counts.__getitem__, default="float32")


def _seq(graph: Graph) -> int | None:
    inputs = [value for value in graph.values.values() if value.role == "input"]
    ids = [v.shape[1] for v in inputs if len(v.shape) == 2 and not dtypes.is_floating(v.dtype)]
    return next(iter(ids), None)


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
