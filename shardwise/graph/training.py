"""The graph of one step: forward, gradient and optimizer nodes, before any mesh is chosen."""

from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple, Protocol, runtime_checkable

from shardwise.errors import ShardingError, did_you_mean
from shardwise.graph.blocks import AddedRole, Block, Instance, TrainingNode, TrainingValue
from shardwise.graph.folding import folded
from shardwise.graph.garbage import collector_paused
from shardwise.graph.gradients import (
    Derivative,
    backward_op,
    derivative,
    differentiable,
    on_tensors,
)
from shardwise.graph.graph import Graph
from shardwise.graph.operation import Operation, TensorType
from shardwise.graph.runs import Run, States, sweep

__all__ = ["SymbolicGraph", "TrainingGraph"]

# How many tensors like each trainable parameter an optimizer keeps.
OPTIMIZER_STATES = {"adamw": 2, "adam": 2, "momentum": 1, "sgd": 0}
_SEVERAL = 2  # readers; counting further would only tell equal blocks apart


@runtime_checkable
class SymbolicGraph(Protocol):
    """A model whose batch and sequence sizes are open, such as a `frontend.SymbolicModel`."""

    def graph(self, *, batch: int | None = None, seq: int | None = None) -> Graph:
        """The graph at these sizes. None asks for the default."""


class TrainingGraph:
    """A model's step as `instances` of blocks, without the nodes that no result needs.

    `runs` gives the block of each. Without `train` there is only the forward phase. With
    `fold=False` the whole step is one block. The graph must not change while this is in use.
    `batch` and `seq` are for a model that leaves them open.
    """

    def __init__(
        self,
        model: Graph | SymbolicGraph,
        *,
        train: bool = True,
        optimizer: str = "adamw",
        fold: bool = True,
        batch: int | None = None,
        seq: int | None = None,
    ) -> None:
        optimizer = optimizer_name(optimizer)
        graph = _at_sizes(model, batch, seq)
        if not graph.outputs:
            raise ShardingError("the graph has no output; mark one with graph.output(value)")
        self.graph, self.train, self.optimizer = graph._renewed(), train, optimizer
        self.batch, self.seq, self._model, self._folds = batch, seq, model, fold
        with collector_paused():
            self.instances, forward = folded(self.graph, find_blocks=fold)
            self.runs = _Differentiation(self).run(forward)
        self._helpers: dict[tuple[str, TensorType], Operation] = {}

    def at(self, *, batch: int | None = None, seq: int | None = None) -> "TrainingGraph":
        """The same step at other sizes. One that is left out stays as it is."""
        return TrainingGraph(
            self._model,
            train=self.train,
            optimizer=self.optimizer,
            fold=self._folds,
            batch=self.batch if batch is None else batch,
            seq=self.seq if seq is None else seq,
        )

    def sum_of(self, tensor: TensorType) -> Operation:
        """The operation that adds two terms of a gradient."""
        return self._helper("add", tensor, tensor)

    def zeros_like(self, tensor: TensorType) -> Operation:
        return self._helper("full_like", tensor, 0)

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """Each distinct block."""
        return tuple(dict.fromkeys(run.data for run in self.runs))

    def __iter__(self) -> Iterator[tuple[Instance, Block]]:
        for run in self.runs:
            yield from ((self.instances[at], run.data) for at in run.instances)

    def __repr__(self) -> str:
        counts = f"{len(self.instances)} instances of {len(self.blocks)} blocks"
        return f"<TrainingGraph of {self.graph.name!r}: {counts}>"

    def _helper(self, op: str, tensor: TensorType, second: object) -> Operation:
        if (op, tensor) not in self._helpers:
            self._helpers[op, tensor] = on_tensors(self.graph.op(op), tensor, tensor, second)
        return self._helpers[op, tensor]


def optimizer_name(given: object) -> str:
    if (name := str(given).lower()) not in OPTIMIZER_STATES:
        raise ShardingError(
            f"the optimizer is {name!r}, but it must be one of "
            f"{', '.join(OPTIMIZER_STATES)}.{did_you_mean(name, OPTIMIZER_STATES)}"
        )
    return name


def _at_sizes(model: Graph | SymbolicGraph, batch: int | None, seq: int | None) -> Graph:
    if isinstance(model, Graph):
        if (batch, seq) != (None, None):
            raise ShardingError(
                f"the sizes of the graph {model.name!r} are fixed; to choose the batch and the "
                "sequence length, give a SymbolicModel in its place"
            )
        return model
    if not isinstance(model, SymbolicGraph) or not callable(model.graph):
        raise TypeError(f"expected a Graph or a SymbolicModel, but got {model!r}")
    return model.graph(batch=batch, seq=seq)


class _Varying(NamedTuple):
    block: Block
    values: frozenset[int]  # those that depend on a trainable value through gradients


class _Uses(NamedTuple):
    """What a value's later users make of it."""

    is_needed: bool = False
    readers: int = 0
    has_gradient: bool = False
    is_differentiated: bool = False  # whether a node that has a gradient node reads it
    feeds_layer: bool = False
    feeds_unruled: bool = False


class _Used(NamedTuple):
    block: Block
    nodes: tuple[tuple[TrainingNode, Derivative | None], ...]  # those that are needed
    seeded: tuple[TrainingNode, ...]
    uses: tuple[_Uses, ...]  # by this block and the later ones
    varying: frozenset[int]


class _Differentiation:
    """Three sweeps: what varies, what the results need, and then the blocks themselves."""

    def __init__(self, training: TrainingGraph) -> None:
        self._training = training
        self._differentiable, self._derivative = cache(differentiable), cache(derivative)
        self._blocks: dict[object, Block] = {}

    def run(self, forward: list[Run[Block]]) -> list[Run[Block]]:
        instances = self._training.instances
        varying = sweep(instances, forward, self._varying)
        used = sweep(instances, varying, self._used, reverse=True)
        return sweep(instances, used, self._completed)

    def _varying(self, block: Block, given: States) -> tuple[_Varying, States]:
        varying: set[int] = set()
        if self._training.train:
            varying.update(at for at, value in enumerate(block.values) if value.trainable)
            varying.update(port for port, varies in zip(block.ports, given) if varies)
            for node in block.forward:
                inputs, outputs = self._differentiable(node.operation)
                if any([node.inputs[at] in varying for at in inputs]):
                    varying.update([node.outputs[at] for at in outputs])
        return _Varying(block, frozenset(varying)), tuple([p in varying for p in block.ports])

    def _used(self, data: _Varying, given: States) -> tuple[_Used, States]:
        block, varying = data
        uses = [_Uses()] * len(block.values)
        for port, state in zip(block.ports, given):
            uses[port] = state or _Uses()
        needed, readers, reached, differentiated, feeds_layer, feeds_unruled = (
            map(list, zip(*uses)) if uses else [[]] * len(_Uses._fields)
        )
        seeded = self._seeded(block, varying)
        for node in block.results:
            needed[node.inputs[0]] = True
            readers[node.inputs[0]] += 1
            reached[node.inputs[0]] |= node in seeded
        nodes = []
        for node in reversed(block.forward):
            inputs, outputs, operation = node.inputs, node.outputs, node.operation
            if not any([needed[value] for value in outputs]):
                continue
            is_layer = any([block.values[value].role == "parameter" for value in inputs])
            to_layer = is_layer or any([feeds_layer[value] for value in outputs])
            to_unruled = not operation.has_rule or (
                not is_layer and any([feeds_unruled[value] for value in outputs])
            )
            for value, reads in zip(inputs, operation.reads):
                needed[value] = True
                readers[value] += reads
                feeds_layer[value] |= to_layer
                feeds_unruled[value] |= to_unruled
            backward = None
            with_gradient, taken = self._differentiable(operation)
            if flowing := [at for at in taken if reached[outputs[at]]]:
                wanted = tuple([at for at in with_gradient if inputs[at] in varying])
                backward = self._derivative(
                    operation, backward_op(operation, wanted, flowing), wanted
                )
                for at, value in enumerate(inputs):
                    reached[value] |= at in wanted
                    differentiated[value] = True
                for (kind, at), reads in zip(backward.operands, backward.operation.reads):
                    if reads and kind != "output_grad":
                        readers[(inputs if kind == "input" else outputs)[at]] += 1
            nodes.append((node, backward))
        counts = [min(count, _SEVERAL) for count in readers]
        uses = list(map(_Uses, needed, counts, reached, differentiated, feeds_layer, feeds_unruled))
        used = _Used(block, tuple(reversed(nodes)), seeded, tuple(uses), varying)
        return used, tuple([uses[port] for port in block.ports])

    def _seeded(self, block: Block, varying: frozenset[int]) -> tuple[TrainingNode, ...]:
        """The outputs that the backward phase starts from."""
        graph = self._training.graph
        seeded = tuple(
            node
            for node in block.results
            if node.role == "output" and node.inputs[0] in varying
            if graph.loss in (None, graph.outputs[node.label])
        )
        if self._training.train and block.results and not seeded:
            if not any([value.trainable for value in graph.values.values()]):
                raise ShardingError(
                    f"cannot plan training: {graph.name} has no trainable parameter; leave some "
                    "unfrozen, or plan a forward pass"
                )
            roots = "the loss of {} depends" if graph.loss else "the outputs of {} depend"
            raise ShardingError(
                f"cannot plan training: {roots.format(graph.name)} on no trainable parameter "
                "through ops that have a gradient"
            )
        return seeded

    def _completed(self, used: _Used, given: States) -> tuple[Block, States]:
        """A port's state is its uses in the whole graph, and whether its gradient is finished."""
        block, uses, finished = used.block, list(used.uses), set()
        for port, state in zip(block.ports, given):
            if state is not None:
                uses[port] = state[0]
                finished.update([port] * state[1])
        values = [
            TrainingValue(*value[:4], use.readers > 0, use.feeds_layer, use.feeds_unruled)
            for value, use in zip(block.values, uses)
        ]
        backward = _Backward(values, OPTIMIZER_STATES[self._training.optimizer])
        unfinished = {
            at for at, value in enumerate(values) if value.trainable and uses[at].has_gradient
        } - finished
        forward = []
        # The backward phase is laid down from its end. There, trainable outputs are handed over.
        if only_outputs := {value for value in unfinished if not uses[value].is_differentiated}:
            names, outputs = self._training.instances[0].names, self._training.graph.outputs
            backward.finish(sorted(only_outputs, key=lambda v: [*outputs.values()].index(names[v])))
            unfinished -= only_outputs
        for position, (node, differentiated) in enumerate(used.nodes):
            is_parameter = tuple([values[value].role == "parameter" for value in node.inputs])
            has_one_reader = tuple([uses[value].readers == 1 for value in node.inputs])
            stops = not self._differentiable(node.operation)[0]
            forward.append(
                node._replace(
                    is_parameter=is_parameter,
                    has_one_reader=has_one_reader,
                    stops_gradient=stops and not used.varying.isdisjoint(node.inputs),
                )
            )
            if differentiated is not None:
                backward.finish([v for v in dict.fromkeys(node.inputs) if v in unfinished])
                unfinished.difference_update(node.inputs)
                backward.differentiate(position, node, differentiated)
        for node in reversed(used.seeded):
            backward.seed(node)
        parts = tuple(values), block.ports, block.sources, tuple(forward), block.results
        key = (*parts, tuple(reversed(backward.nodes)))
        after = tuple([(uses[port], port not in unfinished) for port in block.ports])
        return self._blocks.setdefault(key, Block(*key)), after


class _Backward:
    """The backward nodes of a block, last first. Adds the values that they need to `values`."""

    def __init__(self, values: list[TrainingValue], state_count: int) -> None:
        self.nodes: list[TrainingNode] = []
        self._values, self._state_count = values, state_count
        self._gradients: dict[int, int] = {}

    def seed(self, output: TrainingNode) -> None:
        gradient = self._gradient(output.inputs[0])
        self.nodes.append(TrainingNode("seed", (), (gradient,), label=output.label))

    def differentiate(self, position: int, node: TrainingNode, backward: Derivative) -> None:
        inputs, mirrors, incoming = [], list[int](), []
        for kind, at in backward.operands:
            value = (node.inputs if kind == "input" else node.outputs)[at]
            if kind == "output_grad":
                incoming.append((len(mirrors), value))
            inputs.append(self._gradient(value) if kind == "output_grad" else value)
            mirrors.append(at if kind == "input" else len(node.inputs) + at)
        outgoing = tuple([None if at is None else node.inputs[at] for at in backward.gradients])
        outputs = [None if value is None else self._gradient(value) for value in outgoing]
        self.nodes.append(
            TrainingNode(
                "gradient",
                tuple(inputs),
                tuple(outputs),
                backward.operation,
                node.origin,
                forward=position,
                mirrors=tuple(mirrors),
                incoming=tuple(incoming),
                outgoing=outgoing,
                is_parameter=tuple([self._values[at].role == "parameter" for at in inputs]),
            )
        )

    def finish(self, trainable: list[int]) -> None:
        for value in reversed(trainable):
            gradient = self._gradient(value)
            if self._values[value].role == "parameter":
                state = [self._add("optimizer_state", value) for _ in range(self._state_count)]
                updated = (value, *state)
                self.nodes.append(TrainingNode("optimizer", (gradient, *updated), updated))
            else:
                self.nodes.append(TrainingNode("input_gradient", (gradient,)))

    def _gradient(self, value: int) -> int:
        if value not in self._gradients:
            self._gradients[value] = self._add("gradient", value)
        return self._gradients[value]

    def _add(self, role: AddedRole, value: int) -> int:
        self._values.append(TrainingValue(self._values[value].type, role, of=value))
        return len(self._values) - 1
