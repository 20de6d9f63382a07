"""A draft of a graph, in which expansions can look at producers and leave dead ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from typing import Any

from shardwise import dtypes
from shardwise.built_in import registry_for
from shardwise.engine import Op
from shardwise.graph.graph import Graph, Node, map_slot, names_in
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

_ONE_DEVICE = Mesh(device=1)
_name = attrgetter("name")

Number = bool | int | float


class Unmappable(Exception):
    """A call that our ops cannot express. It becomes an opaque node; a message says why."""


@dataclass(eq=False, repr=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    has_gradient: bool = False
    producer: Draft | None = None
    name: str = ""  # in the graph, once it is there

    def __repr__(self) -> str:
        return f"{self.dtype}{self.shape}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        """A PyTorch `dim` as a position from the front."""
        return dim % max(self.ndim, 1)

    def made_by(self, op: str) -> Mapping[str, Any] | None:
        """The arguments of the call that made this tensor, if that was a call of `op`."""
        return self.producer.arguments if self.producer and self.producer.op == op else None


class _Signature:
    """What calls of an op share if their shapes, dtypes and attributes are equal."""

    def __init__(self, op: Op, bound: Sequence[Any]) -> None:
        _check_hides_nothing(op)
        self.names = [argument.name for argument in op.schema.args]
        self.tensors = [argument.name for argument in op.schema.args if argument.is_tensor]
        specs = [
            map_slot(_whole, given) if name in self.tensors else given
            for name, given in zip(self.names, bound)
        ]
        results: list[TensorSpec] = []
        for slot in op.infer(specs, _ONE_DEVICE).outputs:
            results += slot if isinstance(slot, tuple) else [] if slot is None else [slot]
        if results[0].shape is None or -1 in results[0].shape:
            raise Unmappable(f"{op.name} does not tell its shapes")
        # A later output of unknown size is a kernel's workspace, and counts as empty.
        self.results = [(tuple(max(size, 0) for size in x.shape), x.dtype) for x in results]
        self.node: Node | None = None  # the first in the graph


def _check_hides_nothing(op: Op) -> None:
    """An expansion means the built-in op. A user's may only give that another rule."""
    ours = registry_for(op.name)
    if op.name in ours and ours.get(op.name).schema[:3] != op.schema[:3]:
        raise Unmappable(f"it needs the built-in {op.name}, which the registry's op hides")


def _whole(x: Tensor) -> TensorSpec:
    return _ONE_DEVICE.tensor(x.shape, dtype=x.dtype)


@dataclass(eq=False, repr=False)
class Draft:
    op: str
    arguments: dict[str, Any]
    tensors: Sequence[str]  # the names of the arguments that are tensors
    module: str
    origin: str
    signature: _Signature | None = None  # an opaque call has none
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


class Builder:
    """`b.matmul(x, y)` drafts a call of any op of the registry, and gives its first output."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._drafts: list[Draft] = []
        self._signatures: dict[tuple[str, str], _Signature] = {}
        self.memo: dict[Any, Any] = {}  # for expansions whose calls share some work
        # About the PyTorch call that is being expanded:
        self.module = self.origin = ""
        self.shape: tuple[int, ...] = ()  # of its first result
        self.dtype = "float32"  # of its first result
        self.updates: dict[str, Tensor] = {}  # new values of the arguments that it changes

    def __getattr__(self, op: str) -> Callable[..., Tensor]:
        return partial(self._first, op)

    def _first(self, op: str, /, *args: Any, **keywords: Any) -> Tensor:
        return self.outputs(op, *args, **keywords)[0]

    def outputs(self, op: str, /, *args: Any, **keywords: Any) -> list[Tensor]:
        """Draft a call, and give all of its outputs in one flat list."""
        entry = self._graph.op(op)
        bound = entry.bind(*args, **keywords)
        key = op, repr(bound)  # which, unlike `==`, tells 1 from 1.0
        signature = self._signatures.get(key)
        if signature is None:
            signature = self._signatures[key] = _Signature(entry, bound)
        arguments = dict(zip(signature.names, bound))
        draft = Draft(op, arguments, signature.tensors, self.module, self.origin, signature)
        return self._append(draft, signature.results, entry.backward is not None)

    def opaque(
        self,
        op: str,
        inputs: list[Tensor],
        attributes: Mapping[str, Any],
        results: Sequence[tuple[tuple[int, ...], str]],
    ) -> list[Tensor]:
        draft = Draft(op, {"inputs": inputs, **attributes}, ["inputs"], self.module, self.origin)
        return self._append(draft, results, True)

    def _append(
        self, draft: Draft, results: Sequence[tuple[tuple[int, ...], str]], differentiable: bool
    ) -> list[Tensor]:
        for key in draft.tensors:
            map_slot(draft.inputs.append, draft.arguments[key])
        flows = differentiable and any([x.has_gradient for x in draft.inputs])
        draft.outputs = [
            Tensor(shape, dtype, flows and dtypes.is_floating(dtype), draft)
            for shape, dtype in results
        ]
        self._drafts.append(draft)
        return list(draft.outputs)

    # The calls below draft nothing where they would change nothing.

    def cast(self, x: Tensor | Number, dtype: str | None = None) -> Tensor:
        """A tensor or a number in a dtype, by default that of the call's result."""
        dtype = dtype or self.dtype
        if not isinstance(x, Tensor):
            return self.full((), x, dtype)
        return x if x.dtype == dtype else self._first("cast", x, dtype)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape != tuple(shape) and (earlier := x.made_by("reshape")):
            x = earlier["x"]
        if x.shape == tuple(shape):
            return x
        if 0 in shape:  # which `reshape` takes to mean "as in the input"
            return self.full(shape, 0, x.dtype)
        return self._first("reshape", x, shape)

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if list(order) == sorted(order) else self._first("transpose", x, order)

    def expand(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self._first("expand", x, shape)

    def narrow(self, x: Tensor, axis: int, start: int, stop: int) -> Tensor:
        return x if (start, stop) == (0, x.shape[axis]) else self.slice(x, [axis], [start], [stop])

    def join(self, pieces: Sequence[Tensor], axis: int) -> Tensor:
        pieces = [piece for piece in pieces if piece.shape[axis]] or pieces[:1]
        return pieces[0] if len(pieces) == 1 else self.concat(pieces, axis)

    def affine(self, x: Tensor, scale: Number = 1, bias: Number = 0) -> Tensor:
        return x if (scale, bias) == (1, 0) else self.scale(x, scale, bias)

    def detach(self, x: Tensor) -> Tensor:
        return self.share_data(x) if x.has_gradient else x

    def commit(self, results: Sequence[Tensor]) -> None:
        """Add to the graph the drafts that the results depend on. That names their tensors."""
        needed = {x.producer for x in results}
        for draft in reversed(self._drafts):
            if draft in needed:
                needed.update([x.producer for x in draft.inputs])
        for draft in self._drafts:
            if draft in needed:
                for tensor, name in zip(draft.outputs, self._add(draft), strict=True):
                    tensor.name = name

    def _add(self, draft: Draft) -> list[str]:
        graph, signature, origin = self._graph, draft.signature, draft.origin
        inputs = {key: map_slot(_name, draft.arguments[key]) for key in draft.tensors}
        if signature and signature.node:
            return names_in(graph._add_like(signature.node, inputs, draft.module, origin).outputs)
        results = [(x.shape, x.dtype) for x in draft.outputs]
        named = draft.arguments | inputs
        with graph.module(draft.module):
            if signature:
                signature.node = graph.add(draft.op, (), named, origin=origin, results=results)
                return names_in(signature.node.outputs)
            read = named.pop("inputs")
            made = graph.opaque(draft.op, read, results, attributes=named, origin=origin)
        return [value.name for value in made]
