"""What is known of a step before any layout is: the calls that run, and who reads what."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from shardwise.errors import ShardingError
from shardwise.graph.graph import Graph, Node, map_slot, names_in
from shardwise.mesh import Mesh
from shardwise.plan.calls import Call
from shardwise.plan.derivatives import Derivative, derivative, differentiable
from shardwise.spec import TensorSpec

__all__: list[str] = []


@dataclass(slots=True)
class Task:
    """A node that the step runs."""

    node: Node
    call: Call
    inputs: list[str]
    outputs: list[str]
    reads: tuple[bool, ...]  # per input: whether its data is needed, or just its shape
    may_carry: tuple[bool, ...] = ()  # per input: whether it may keep a pending reduction
    derivative: Derivative | None = None


class Program:
    def __init__(self, graph: Graph, mesh: Mesh, train: bool) -> None:
        if not graph.outputs:
            raise ShardingError("the graph has no output; mark one with graph.output(value)")
        self.graph, self.mesh = graph, mesh
        whole = cache(lambda shape, dtype: mesh.tensor(shape, dtype=dtype))
        self.whole: dict[str, TensorSpec] = {
            name: whole(value.shape, value.dtype) for name, value in graph.values.items()
        }
        self.results = [*graph.outputs.values(), *graph.updates.values()]
        self._calls: dict[object, tuple[Call, tuple[bool, ...]]] = {}
        self.tasks = self._needed_tasks()
        self.seeded: list[str] = []  # the outputs that the backward phase starts from, by label
        self.cut_off: list[Task] = []  # where a gradient stops, as the op has none
        if train:
            self._differentiate()
        self.readers = self._count_readers()

    def _needed_tasks(self) -> list[Task]:
        needed, tasks = set(self.results), []
        for node in reversed(self.graph.nodes):
            outputs = names_in(node.outputs)
            if not needed.isdisjoint(outputs):
                inputs = names_in(node.inputs)
                needed.update(inputs)
                call, reads = self._call(node, inputs + outputs)
                tasks.append(Task(node, call, inputs, outputs, reads))
        return tasks[::-1]

    def _call(self, node: Node, tensors: list[str]) -> tuple[Call, tuple[bool, ...]]:
        whole = self.whole
        key = (
            node.op,
            node.is_opaque,
            repr(node.attributes),  # tells 1 from 1.0 and True
            tuple(
                [len(slot) if type(slot) is tuple else not slot for slot in node.inputs.values()]
            ),
            tuple([id(whole[name]) for name in tensors]),
        )
        if key not in self._calls:
            inputs, outputs = (
                {name: map_slot(whole.__getitem__, slot) for name, slot in slots.items()}
                for slots in (node.inputs, node.outputs)
            )
            op = None if node.is_opaque else self.graph.op(node.op)
            call = Call(node.op, op, node.attributes, inputs, outputs, self.mesh)
            self._calls[key] = call, tuple([name not in call.unread for name in call.arguments])
        return self._calls[key]

    def _differentiate(self) -> None:
        """Give a derivative to each task between a trainable value and a seeded output."""
        graph, paths_of, derivative_of = self.graph, cache(differentiable), cache(derivative)
        varying = {name for name, value in graph.values.items() if value.trainable}
        for task in self.tasks:
            inputs, outputs = paths_of(task.call)
            if any([task.inputs[at] in varying for at in inputs]):
                varying.update([task.outputs[at] for at in outputs])
            elif not inputs and not varying.isdisjoint(task.inputs):
                self.cut_off.append(task)
        self.seeded = [
            label
            for label, name in graph.outputs.items()
            if name in varying and graph.loss in (None, name)
        ]
        if not self.seeded:
            raise ShardingError(
                f"cannot plan training: {graph.loss or 'the outputs'} of {graph.name} depend on "
                "no trainable parameter through ops that have a gradient"
            )
        reached = {graph.outputs[label] for label in self.seeded}
        for task in reversed(self.tasks):
            inputs, outputs = paths_of(task.call)
            if any([task.outputs[at] in reached for at in outputs]):
                wanted = tuple([at for at in sorted(inputs) if task.inputs[at] in varying])
                task.derivative = derivative_of(task.call, wanted)
                reached.update([task.inputs[at] for at in wanted])

    def _count_readers(self) -> Counter[str]:
        """A reduction stays pending only into a sole reader. Else one serves all of them."""
        read = list(self.results)
        for task in self.tasks:
            read += [name for name, reads in zip(task.inputs, task.reads) if reads]
            if (backward := task.derivative) is not None:
                for (kind, at), argument in zip(backward.operands, backward.call.arguments):
                    if kind != "output_grad" and argument not in backward.unread:
                        read.append((task.inputs if kind == "input" else task.outputs)[at])
        readers = Counter(read)
        for task in self.tasks:
            task.may_carry = tuple([readers[name] == 1 for name in task.inputs])
        return readers
