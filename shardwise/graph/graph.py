"""A model as a list of op calls, with no framework behind it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from types import MappingProxyType
from typing import Any, get_args

from shardwise import dtypes
from shardwise.built_in import registry_for
from shardwise.engine import Op
from shardwise.errors import ShardingError, did_you_mean
from shardwise.files import reading, write_document
from shardwise.graph.graph_file import VERSION, StoredGraph, graph_document, stored_graph
from shardwise.graph.nodes import (
    ONE_DEVICE,
    Node,
    Slot,
    Value,
    ValueRole,
    fits_shape,
    frozen,
    whole,
)
from shardwise.graph.nodes import map_slot as map_slot
from shardwise.graph.nodes import names_in as names_in
from shardwise.graph.own_ops import RegistryLike, own_ops
from shardwise.graph.renewal import WrongShapeError, renewed
from shardwise.spec import TensorSpec

__all__ = ["Graph", "Node", "Slot", "Value"]

_RESERVED = "#"  # a plan names its own tensors with it


class Graph:
    """Declare tensors, call ops on them, and mark the outputs. Nodes run in the order added."""

    def __init__(self, name: str = "model", *, registry: RegistryLike | None = None) -> None:
        self.name = name
        self.metadata: dict[str, Any] = {}  # JSON data of whoever built the graph, saved with it
        self._registry = None if registry is None else own_ops(registry)
        self._values: dict[str, Value] = {}
        self._nodes: dict[str, Node] = {}
        self._aliases: dict[str, str] = {}
        self._outputs: dict[str, str] = {}
        self._updates: dict[str, str] = {}
        self._loss: str | None = None
        self._scope = ""
        self._counts: dict[str, int] = {}
        self._is_checked = True  # against the ops as they are now, which a loaded graph may not be

    @property
    def values(self) -> Mapping[str, Value]:
        return MappingProxyType(self._values)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(self._nodes.values())

    @property
    def aliases(self) -> Mapping[str, str]:
        """The value behind each further name of a tied parameter."""
        return MappingProxyType(self._aliases)

    @property
    def outputs(self) -> Mapping[str, str]:
        """The value behind each output's label."""
        return MappingProxyType(self._outputs)

    @property
    def updates(self) -> Mapping[str, str]:
        """The value that replaces each buffer that a step changes."""
        return MappingProxyType(self._updates)

    @property
    def loss(self) -> str | None:
        """The value that training starts from. With none, it starts from every output."""
        return self._loss

    def op(self, name: str) -> Op:
        """The op of this name, from the graph's own registry or else from the built-in one."""
        if self._registry is not None and name in self._registry:
            return self._registry.get(name)
        return registry_for(name).get(name)

    def input(
        self, name: str, shape: Sequence[int], dtype: str = "float32", *, trainable: bool = False
    ) -> Value:
        """Declare an input. If `trainable`, a training step gives its gradient too."""
        return self._declare(Value(name, tuple(shape), dtype, "input", "", trainable))

    def parameter(
        self, name: str, shape: Sequence[int], dtype: str = "float32", *, trainable: bool = True
    ) -> Value:
        """Declare a parameter by its full name, such as `layers.0.up.weight`."""
        module = name.rpartition(".")[0]
        return self._declare(Value(name, tuple(shape), dtype, "parameter", module, trainable))

    def buffer(
        self, name: str, shape: Sequence[int], dtype: str = "float32", *, trainable: bool = False
    ) -> Value:
        """Declare state that no optimizer changes, such as running statistics."""
        module = name.rpartition(".")[0]
        return self._declare(Value(name, tuple(shape), dtype, "buffer", module, trainable))

    def constant(
        self,
        name: str,
        shape: Sequence[int],
        dtype: str = "float32",
        data: Any = None,
        *,
        trainable: bool = False,
    ) -> Value:
        """Declare a fixed tensor. Without `data`, whoever runs the plan supplies it."""
        return self._declare(
            Value(name, tuple(shape), dtype, "constant", self._scope, trainable, data)
        )

    def tie(self, name: str, parameter: Value | str) -> Value:
        """Give a parameter a further name, which layouts may use as well."""
        value = self._value(parameter)
        self._check_new(name)
        self._aliases[name] = value.name
        return value

    def freeze(self, parameter: Value | str) -> None:
        """Leave a parameter out of training."""
        value = self._value(parameter)
        self._values[value.name] = value._replace(trainable=False)

    @contextmanager
    def module(self, name: str) -> Iterator[None]:
        """Put the nodes added inside the `with` block in a submodule of the current module."""
        outer = self._scope
        self._scope = f"{outer}.{name}" if outer and name else outer or name
        try:
            yield
        finally:
            self._scope = outer

    def call(self, op: str, /, *args: Any, **keywords: Any) -> Any:
        """Add a call, with the op's own arguments, and return the op's first output."""
        node = self.add(op, args, keywords)
        return map_slot(self._values.__getitem__, next(iter(node.outputs.values())))

    def add(
        self,
        op: str,
        args: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        origin: str = "",
        results: Sequence[tuple[Sequence[int], str]] = (),
    ) -> Node:
        """Add a call. Its first output is named as the node is, and the others `name.output`.

        `results` has the shape and dtype of each output, for an op whose rule cannot tell them.
        """
        entry = self.op(op)
        bound = entry.bind(*args, **(keywords or {}))
        inputs, attributes = {}, {}
        for argument, given in zip(entry.schema.args, bound):
            if argument.is_tensor:
                inputs[argument.name] = map_slot(lambda item: self._value(item).name, given)
            elif argument.type == "DataType" and not isinstance(given, str | None):
                attributes[argument.name] = dtypes.canonical(given)  # a file can hold only its name
            else:
                attributes[argument.name] = frozen(given)
        specs = {key: map_slot(self._whole, slot) for key, slot in inputs.items()} | attributes
        mesh = None if any(inputs.values()) else ONE_DEVICE
        answer = entry.infer([specs[argument.name] for argument in entry.schema.args], mesh)
        name = self._node_name(name, op)
        made: list[Value] = []
        stated = list(results)

        def declare(label: str, spec: TensorSpec) -> str:
            shape, dtype = stated.pop(0) if stated else (spec.shape, spec.dtype)
            if not fits_shape(shape, spec.shape):
                raise ShardingError(f"{op} gives {label} as {spec}, not with shape {list(shape)}")
            if outputs and shape is not None:  # a workspace, whose size only its kernel knows
                shape = [max(size, 0) for size in shape]
            if shape is None or -1 in shape:
                raise ShardingError(f"{op}: the shape of {label} is unknown; give it in results=")
            made.append(Value(label, tuple(shape), dtype, module=self._scope))
            return label

        outputs: dict[str, Slot] = {}
        for output, slot in answer.outputs._asdict().items():
            label = f"{name}.{output}" if outputs else name
            if isinstance(slot, tuple):
                outputs[output] = tuple(declare(f"{label}.{at}", s) for at, s in enumerate(slot))
            else:
                outputs[output] = None if slot is None else declare(label, slot)
        return self._append(Node(name, op, inputs, attributes, outputs, self._scope, origin), made)

    def opaque(
        self,
        op: str,
        inputs: Sequence[Value | str],
        results: Sequence[tuple[Sequence[int], str]],
        *,
        attributes: Mapping[str, Any] | None = None,
        name: str | None = None,
        origin: str = "",
    ) -> tuple[Value, ...]:
        """Add a call of an op that the registry lacks. `results` are shapes and dtypes.

        It runs on whole tensors, unless the attribute `elementwise` is true. Then it and its
        gradient run on shards, and its tensors must be of one shape or 0-d.
        """
        name = self._node_name(name, op)
        labels = [name] if len(results) == 1 else [f"{name}.{at}" for at in range(len(results))]
        made = [
            Value(label, tuple(shape), dtype, module=self._scope)
            for label, (shape, dtype) in zip(labels, results)
        ]
        read = {"inputs": tuple(self._value(item).name for item in inputs)}
        kept = {key: frozen(value) for key, value in (attributes or {}).items()}
        node = Node(name, op, read, kept, {"outputs": tuple(labels)}, self._scope, origin, True)
        self._append(node, made)
        return tuple(self._values[label] for label in labels)

    def output(self, value: Value | str, label: str | None = None, *, loss: bool = False) -> None:
        """Mark a result of the model. Layouts may name it by `label`, such as "logits"."""
        name = self._value(value).name
        if (label or name) in self._outputs:
            raise ShardingError(f"the graph has an output {label or name!r}; give another label")
        self._outputs[label or name] = name
        if loss:
            self._loss = name

    def update(self, buffer: Value | str, value: Value | str) -> None:
        """Say that a buffer holds this value after the step."""
        old, new = self._value(buffer), self._value(value)
        if old.role != "buffer" or (old.shape, old.dtype) != (new.shape, new.dtype):
            raise ShardingError(
                f"cannot update {old.name} with {new.name}: "
                "it must be a buffer, of the same shape and dtype"
            )
        self._updates[old.name] = new.name

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph as JSON. The file is replaced whole or not at all."""
        write_document(path, "graph", VERSION, self._document())

    @staticmethod
    def load(path: str | PathLike[str], *, registry: RegistryLike | None = None) -> Graph:
        """Read a saved graph."""
        with reading(path, "graph", VERSION) as document:
            graph = Graph._from_document(document, registry)
            try:
                graph._renewed()
            except WrongShapeError:
                raise
            except ShardingError:
                pass  # an op has changed or is missing, which only planning needs to refuse
            return graph

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self._nodes)} nodes>"

    def _document(self) -> dict[str, Any]:
        parts = [*self._values.values()], self._aliases, self.nodes, self._outputs, self._updates
        return graph_document(StoredGraph(self.name, self.metadata, *parts, self._loss))

    @staticmethod
    def _from_document(document: dict[str, Any], registry: RegistryLike | None) -> Graph:
        """Build a stored graph again, and check that it holds together. No rule is asked."""
        graph = Graph(registry=registry)
        stored = stored_graph(document, graph.op)
        graph.name, graph.metadata, graph._is_checked = stored.name, stored.metadata, False
        computed = {value.name: value for value in stored.values if value.role == "activation"}
        for value in stored.values:
            if value.role != "activation":
                graph._declare(value)
        for alias, name in stored.aliases.items():
            graph.tie(alias, name)
        for node in stored.nodes:
            try:
                graph._node_name(node.name, node.op)
                for name in names_in(node.inputs):
                    graph._value(name)
                graph._append(node, [computed[name] for name in names_in(node.outputs)])
            except (ShardingError, TypeError) as error:
                raise ShardingError(f"node {node.name!r}: {str(error).rstrip('.')}") from None
        if unmade := computed.keys() - graph.values.keys():
            raise ShardingError(f"no node makes the value {min(unmade)!r}")
        graph._values = {value.name: graph._values[value.name] for value in stored.values}
        for label, name in stored.outputs.items():
            graph.output(name, label, loss=name == stored.loss)
        if graph.loss != stored.loss:
            raise ShardingError(f"the loss {stored.loss!r} is not an output")
        for buffer, name in stored.updates.items():
            graph.update(buffer, name)
        return graph

    def _renewed(self) -> Graph:
        """The graph, or a copy of it, in which each node is a call of its op as that is now."""
        if self._is_checked:
            return self
        copy = Graph(self.name, registry=self._registry)
        copy.metadata, copy._loss, copy._nodes = self.metadata, self._loss, dict(self._nodes)
        copy._values, copy._aliases = dict(self._values), dict(self._aliases)
        copy._outputs, copy._updates = dict(self._outputs), dict(self._updates)
        for node in [node for node in self.nodes if not node.is_opaque]:
            try:
                copy._nodes[node.name] = renewed(node, copy.op(node.op), copy._value, copy._declare)
            except WrongShapeError:
                raise
            except (ShardingError, TypeError) as error:
                raise ShardingError(
                    f"the saved node {node.name!r} does not fit the ops as they are now: "
                    f"{str(error).rstrip('.')}. Load it with the registry= or --package that it "
                    "was made with, or import the model again"
                ) from None
        self._is_checked = copy.nodes == self.nodes
        return self if self._is_checked else copy

    def _value(self, given: Value | str) -> Value:
        name = given.name if isinstance(given, Value) else given
        if not isinstance(name, str):
            raise TypeError(f"{given!r} is not a value of the graph, nor the name of one")
        value = self._values.get(self._aliases.get(name, name))
        if value is None:
            hint = did_you_mean(name, self._values)
            raise ShardingError(f"the graph has no value named {name!r}.{hint}")
        return value

    def _whole(self, name: str) -> TensorSpec:
        return whole(self._values[name])

    def _checked(self, value: Value) -> Value:
        self._check_new(value.name)
        try:
            spec = ONE_DEVICE.tensor(value.shape, dtype=value.dtype)
        except (ShardingError, TypeError) as error:
            raise type(error)(f"{value.name}: {error}") from None
        if -1 in spec.shape:
            raise ShardingError(f"{value.name}: a plan needs every size, but one is -1 (unknown)")
        if value.role not in get_args(ValueRole):
            raise ShardingError(f"{value.name}: its role must be one of {get_args(ValueRole)}")
        return value._replace(shape=spec.shape, dtype=spec.dtype)

    def _declare(self, value: Value) -> Value:
        value = self._values[value.name] = self._checked(value)
        return value

    def _append(self, node: Node, made: Sequence[Value]) -> Node:
        self._values.update({value.name: self._checked(value) for value in made})
        self._nodes[node.name] = node
        return node

    def _add_like(
        self, earlier: Node, inputs: Mapping[str, Slot], module: str, origin: str
    ) -> Node:
        """Add a call that differs from an earlier one only in names, and so needs no checks."""
        outer, self._scope = self._scope, module
        name = self._node_name(None, earlier.op)
        self._scope = outer

        def declare(old: str) -> str:
            label, like = name + old[len(earlier.name) :], self._values[old]
            self._check_new(label)
            self._values[label] = Value(label, like.shape, like.dtype, module=module)
            return label

        outputs = {key: map_slot(declare, slot) for key, slot in earlier.outputs.items()}
        node = Node(name, earlier.op, inputs, dict(earlier.attributes), outputs, module, origin)
        self._nodes[name] = node
        return node

    def _check_new(self, name: str) -> None:
        if not isinstance(name, str) or not name or _RESERVED in name:
            raise ShardingError(f"{name!r} cannot name a value: use text without {_RESERVED!r}")
        if name in self._values or name in self._aliases:
            raise ShardingError(f"the graph already has a value named {name!r}; use another name")

    def _node_name(self, given: str | None, op: str) -> str:
        if given in self._nodes:
            raise ShardingError(f"the graph already has a node named {given!r}; use another name")
        if given is not None:
            return given
        name = stem = f"{self._scope}.{op}" if self._scope else op
        while name in self._nodes or name in self._values or name in self._aliases:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        return name
