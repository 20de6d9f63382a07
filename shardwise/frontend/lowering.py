"""Turns a PyTorch program into a graph of our ops, call by call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from importlib.util import find_spec
from typing import Any

from shardwise import dtypes
from shardwise.errors import ShardingError
from shardwise.frontend import opaque
from shardwise.frontend.aliasing import Cell, as_view, returns_view, storage_of
from shardwise.frontend.aten.table import CHECKS, DESCRIBED_BY_RESULT, TABLE, functional_name
from shardwise.frontend.builder import Builder, Tensor, Unmappable
from shardwise.frontend.program import (
    AUTOCAST,
    GRAD_MODE,
    GRADIENT_HOOK,
    PYTHON_CALL,
    Block,
    Call,
    Program,
    Quantization,
    Ref,
    Source,
    Symbol,
    all_calls,
    refs_in,
)
from shardwise.frontend.torch_ops import TorchOp, TorchOps, aten_op, autocast
from shardwise.graph.graph import Graph
from shardwise.graph.own_ops import RegistryLike

UPDATE = "update:"  # labels the new value of a tensor that is changed in place, and is no buffer

_Way = Callable[[Call, Mapping[str, Any]], list[Tensor | None]]  # to map a call
_READS_STORAGE = ("aten.as_strided.default", "aten.as_strided_copy.default")
_UNKNOWN_STORAGE = Symbol("unknown", "place in memory that a plan does not keep")


def lower(
    program: Program,
    name: str,
    registry: RegistryLike | None = None,
    quantized: Mapping[str, Quantization] | None = None,
) -> tuple[Graph, dict[str, str]]:
    """The graph, and its name for each source, by the program's name of that tensor."""
    graph = Graph(name, registry=registry)
    lowering = _Lowering(graph, program, quantized or {})
    lowering.run(program.calls, with_gradients=True)
    results = {label: lowering.read(ref) for label, ref in program.outputs.items()}
    updates = lowering.updates(program)
    lowering.builder.commit([*results.values(), *updates.values()])
    for source, tensor in updates.items():
        if graph.values[source].role == "buffer":
            graph.update(source, tensor.name)
        else:
            results[UPDATE + source] = tensor
    for label, tensor in results.items():
        graph.output(tensor.name, label, loss=label == "loss" and not tensor.shape)
    return graph, {ref: tensor.name for ref, tensor in lowering.given.items()}


class _Lowering:
    def __init__(self, graph: Graph, program: Program, quantized: Mapping[str, Quantization]):
        self.builder = Builder(graph)
        self._torch_ops = TorchOps(graph._registry or ())
        self.given: dict[str, Tensor] = {}
        self._cells: dict[str, Cell] = {}
        self._used = _used_names(
            program.calls, [*program.outputs.values(), *program.updates.values()]
        )
        self._autocast: dict[str, str] = {}  # the dtype, by device type
        self._unread: dict[str, dict[str, Any]] = {}  # arguments of `dequantize`, by source
        self._is_inner = False  # whether it runs the parts of a decomposed call
        by_name: dict[str, str] = {}
        # Inputs go last, since only they can be renamed.
        for source in sorted(program.sources, key=lambda source: source.role == "input"):
            ref = by_name[source.name] = source.ref.name
            if source.name in quantized:
                self._unread[ref] = _declare_quantized(graph, source, quantized[source.name])
                self.given[ref] = self._unread[ref]["x"]
                self._cells[ref] = Cell(self.given[ref], ref=source.ref)
            elif source.tied_to is None:
                self.given[ref] = _declare(graph, source)
                self._cells[ref] = Cell(self.given[ref], ref=source.ref)
            else:
                twin = by_name[source.tied_to]
                self.given[ref], self._cells[ref] = self.given[twin], self._cells[twin]
                graph.tie(source.name, self.given[ref].name)
        self._refs_by_name = by_name

    def read(self, given: Any) -> Any:
        if isinstance(given, Ref):
            return self._cells[given.name].read()
        return [self.read(item) for item in given] if isinstance(given, list) else given

    def updates(self, program: Program) -> dict[str, Tensor]:
        """The new value of each source that the program changes."""
        new = {ref: self._cells[ref].read() for ref in self.given}
        new |= {self._refs_by_name[name]: self.read(ref) for name, ref in program.updates.items()}
        changed = {}
        for ref, tensor in new.items():
            if tensor is not self.given[ref]:
                self.builder.module = tensor.producer.module if tensor.producer else ""
                changed[self.given[ref].name] = self.builder.detach(tensor)
        return changed

    def run(self, calls: Sequence[Call], with_gradients: bool) -> None:
        for call in calls:
            if self._unread:
                self._dequantize_for(call)
            if call.op in (GRAD_MODE, AUTOCAST):
                self._run_block(call, with_gradients)
            elif call.op == GRADIENT_HOOK:  # all later readers get the hooked tensor
                cell = self._cells[call.arguments["inputs"][0].name]
                arguments = {name: self.read(given) for name, given in call.arguments.items()}
                cell.tensor = self._expand(call, arguments, True)[0][0] or cell.tensor
            elif any(call.results):
                self._run_call(self._on_storage(call), with_gradients)
            elif not call.results and call.op not in CHECKS:
                raise _hidden_change(call)

    def _dequantize_for(self, call: Call) -> None:
        """As late as can be, so that only one layer's weights are held at full precision."""
        for ref in refs_in(list(call.arguments.values())):
            if arguments := self._unread.pop(ref.name, None):
                self.builder.module, self.builder.origin = call.module, call.name
                weight = self.builder.dequantize(**arguments)
                self.given[ref.name] = self._cells[ref.name].tensor = weight

    def _run_block(self, call: Call, with_gradients: bool) -> None:
        given = list(call.arguments.values())
        at, block = next((at, item) for at, item in enumerate(given) if isinstance(item, Block))
        self._share(block.inputs, given[at + 1 :])
        outer = self._autocast
        if call.op == AUTOCAST:
            device_type, dtype, is_enabled = given[:3]
            self._autocast = {key: held for key, held in outer.items() if key != device_type}
            self._autocast |= {device_type: dtype.name} if is_enabled else {}
        self.run(block.calls, given[0] if call.op == GRAD_MODE else with_gradients)
        self._autocast = outer
        self._share(call.results, block.outputs)

    def _share(self, new: Sequence[Ref | None], known: Sequence[Any]) -> None:
        for ref, same in zip(new, known):
            if ref is not None:
                self._cells[ref.name] = self._cells[same.name]

    def _on_storage(self, call: Call) -> Call:
        """`as_strided` counts in the memory behind its argument, so it is given that memory.

        So do `resize_` and a few others, which need an argument that is all of its memory.
        """
        if not call.op.startswith(("aten.as_strided", "aten.resize")):
            return call
        given = call.arguments["self"]
        cell = self._cells[given.name]
        if functional_name(call.op) not in _READS_STORAGE:
            is_plain = cell.base is None and given.is_contiguous
            change = {} if is_plain else {"storage_offset": _UNKNOWN_STORAGE}
            return call._replace(arguments={**call.arguments, **change})
        with self._expanding(call):
            found = storage_of(self.builder, cell)
        if found is None:
            return call._replace(arguments={**call.arguments, "storage_offset": _UNKNOWN_STORAGE})
        flat = given._replace(name=f"{call.name}/storage")
        self._cells[flat.name], start = found
        offset = call.arguments.get("storage_offset")
        change = {
            "self": flat,
            "storage_offset": (given.offset if offset is None else offset) - start,
        }
        return call._replace(arguments={**call.arguments, **change})

    def _run_call(self, call: Call, with_gradients: bool) -> None:
        b = self.builder
        arguments = {name: self.read(given) for name, given in call.arguments.items()}
        first = next(iter(arguments), "")
        results, updates = self._expand(call, arguments, with_gradients)
        functional = functional_name(call.op)
        changes_view = functional != call.op and returns_view(call._replace(op=functional))
        changed = "out" if "out" in arguments else first if functional != call.op else None
        if changed and not changes_view and results[0] is not None:
            updates[changed] = results[0]
        if call.changes - {changed, *updates}:
            raise _hidden_change(call)
        for name, tensor in updates.items():
            with self._expanding(call):
                cell = self._cells[call.arguments[name].name]
                if not with_gradients and cell.read().has_gradient:
                    # The value changes behind autograd's back, and the gradient passes as before.
                    tensor = b.add(b.subtract(cell.read(), b.detach(cell.read())), tensor)
                cell.write(b, tensor)
        is_view = changes_view or returns_view(call)
        for at, (ref, result) in enumerate(zip(call.results, results)):
            if ref is None or result is None:
                continue
            if is_view:
                take = partial(self._take_view, call, arguments, with_gradients, at)
                base = self._cells[call.arguments[first].name]
                self._cells[ref.name] = Cell(result, base, take, arguments[first])
            elif changed and at == 0:
                self._cells[ref.name] = self._cells[call.arguments[changed].name]
            else:
                self._cells[ref.name] = Cell(result, ref=ref)

    def _take_view(
        self, call: Call, arguments: dict[str, Any], with_gradients: bool, at: int, base: Tensor
    ) -> Tensor:
        first = next(iter(arguments))
        if base.dtype != arguments[first].dtype:  # the view is taken of the elements' positions
            retyped = tuple(ref and ref._replace(dtype=base.dtype) for ref in call.results)
            call = call._replace(results=retyped)
        view = self._expand(call, arguments | {first: base}, with_gradients)[0][at]
        assert view is not None
        return view

    @contextmanager
    def _expanding(self, call: Call) -> Iterator[None]:
        b, first = self.builder, next(ref for ref in call.results if ref)
        outer = b.module, b.origin, b.shape, b.dtype, b.updates
        b.module, b.origin, b.updates = call.module, call.name, {}
        b.shape, b.dtype = first.shape, first.dtype
        try:
            yield
        finally:
            b.module, b.origin, b.shape, b.dtype, b.updates = outer

    def _expand(
        self, call: Call, arguments: Mapping[str, Any], with_gradients: bool
    ) -> tuple[list[Tensor | None], dict[str, Tensor]]:
        """The call's results, and the new values of the arguments that it changes."""
        b = self.builder
        for ref in filter(None, call.results):
            _check_plannable(ref, f"the result of {_where(call)}")
        ways: list[_Way] = [self._as_built_in, self._as_declared, self._as_decomposed]
        reasons = []
        if own := self._torch_ops.find(functional_name(call.op)):
            ways.insert(0, partial(self._as_own, own))
        with self._expanding(call):
            for expand in ways:
                try:
                    results = self._checked(call, expand(call, arguments))
                    break
                except (Unmappable, ShardingError, TypeError) as error:  # or the op refuses it
                    b.updates.clear()
                    reasons.append(str(error))
            else:
                reason = next(filter(None, reasons), "no op of ours matches it")
                results = self._opaque(call, arguments, reason)
            if not with_gradients:
                results = [result and b.detach(result) for result in results]
            return results, b.updates

    def _opaque(self, call: Call, arguments: Mapping[str, Any], reason: str) -> list[Tensor | None]:
        attributes: dict[str, Any]
        is_elementwise = _is_elementwise(call)
        if self._is_inner and not is_elementwise:
            raise Unmappable()
        if call.op in (PYTHON_CALL, GRADIENT_HOOK):
            op, tensors = arguments["name"], arguments["inputs"]
            attributes = {name: arguments[name] for name in ("python_call", "elementwise")}
            attributes["reason"] = "it is Python code"
        else:
            op, (tensors, text) = call.op, opaque.stored(arguments)
            attributes = {"arguments": text, "reason": reason}
            if is_elementwise:
                tensors = [
                    self.builder.expand(x, self.builder.shape * bool(x.ndim)) for x in tensors
                ]
                attributes["elementwise"] = True
            if self._autocast:
                attributes["autocast"] = list(self._autocast.items())
        wanted = [(ref.shape, ref.dtype) for ref in call.results if ref]
        made = self.builder.opaque(op, tensors, attributes, wanted)
        return [made.pop(0) if ref else None for ref in call.results]

    def _as_own(self, op: TorchOp, call: Call, arguments: Mapping[str, Any]) -> list[Tensor | None]:
        made = op.expand(self.builder, arguments, bool(self._autocast))
        if len(made) == len(call.results):
            return [*made]
        if len(made) != sum(map(bool, call.results)):
            raise Unmappable(f"its rule gives {len(made)} tensors, unlike PyTorch")
        return [made.pop(0) if ref else None for ref in call.results]

    def _as_declared(self, call: Call, arguments: Mapping[str, Any]) -> list[Tensor | None]:
        op = aten_op(as_view(functional_name(call.op)))
        if op is None:
            raise Unmappable()
        return self._as_own(op, call, arguments)

    def _as_decomposed(self, call: Call, arguments: Mapping[str, Any]) -> list[Tensor | None]:
        """All of PyTorch's parts are mapped, or the call stays one opaque node."""
        if not _can_ask_pytorch(call):
            raise Unmappable()
        from shardwise.frontend.decomposition import decomposed

        if self._autocast:
            arguments = {name: autocast(self.builder, x) for name, x in arguments.items()}
        block, given = decomposed(call._replace(op=functional_name(call.op), arguments=arguments))
        outputs = zip(call.results, block.outputs)
        read = [part for ref, part in outputs if ref and ref.name in self._used]
        inner = copy(self)
        inner._is_inner, inner._autocast, inner._unread = True, {}, {}
        inner._used = _used_names(block.calls, read)
        cells = {ref.name: Cell(x, ref=ref) for ref, x in zip(filter(None, block.inputs), given)}
        inner._cells = dict(cells)
        try:
            inner.run(block.calls, with_gradients=True)
        except ShardingError as error:
            raise Unmappable() from error
        if any(cell.read() is not x for cell, x in zip(cells.values(), given)):
            raise Unmappable("it changes its arguments")
        return [
            inner.read(ref) if ref and ref.name in inner._cells else None for ref in block.outputs
        ]

    def _as_built_in(self, call: Call, arguments: Mapping[str, Any]) -> list[Tensor | None]:
        expansion = TABLE.get(as_view(functional_name(call.op)))
        if expansion is None:
            raise Unmappable()
        first, *others = arguments.items()
        keywords = {name: given for name, given in others if name not in DESCRIBED_BY_RESULT}
        for given in (first[1], *keywords.values()):
            for item in given if isinstance(given, list) else [given]:
                if isinstance(item, Symbol):
                    raise Unmappable(f"an argument is {item.name}")
        made = expansion(self.builder, first[1], **keywords)
        return [made] if isinstance(made, Tensor) else list(made)

    def _checked(self, call: Call, results: list[Tensor | None]) -> list[Tensor | None]:
        results += [None] * (len(call.results) - len(results))
        for at, (ref, result) in enumerate(zip(call.results, results)):
            if ref is None or (at and ref.name not in self._used):
                results[at] = None
            elif result is None:
                raise Unmappable(f"our op does not give its result {at}")
            elif (result.shape, result.dtype) != (ref.shape, ref.dtype):
                raise Unmappable(
                    f"our op gives {result.dtype}{list(result.shape)}, "
                    f"but PyTorch {ref.dtype}{list(ref.shape)}"
                )
        return results[: len(call.results)]


def _declare(graph: Graph, source: Source) -> Tensor:
    ref, name = source.ref, source.name
    _check_plannable(ref, name)
    if source.role == "parameter":
        graph.parameter(name, ref.shape, ref.dtype, trainable=source.trainable)
    elif source.role == "buffer":
        graph.buffer(name, ref.shape, ref.dtype, trainable=source.trainable)
    elif source.role == "constant":
        graph.constant(name, ref.shape, ref.dtype, source.data, trainable=source.trainable)
    else:
        while name in graph.values or name in graph.aliases:
            name += "_"
        graph.input(name, ref.shape, ref.dtype, trainable=source.trainable)
    return Tensor(ref.shape, ref.dtype, source.trainable, name=name)


def _declare_quantized(graph: Graph, source: Source, how: Quantization) -> dict[str, Any]:
    """Gives the arguments with which `dequantize` makes the tensor that the program reads."""

    def declared(suffix: str, shape: tuple[int, ...], dtype: str) -> Tensor:
        graph.parameter(source.name + suffix, shape, dtype, trainable=False)
        return Tensor(shape, dtype, name=source.name + suffix)

    shape, zeros = source.ref.shape, how.zero_point_dtype
    blocks = tuple([-(-size // length) for size, length in zip(shape, how.block)])
    return {
        "x": declared("", shape, how.dtype),
        "scale": declared("_scale", blocks, how.scale_dtype),
        "zero_point": declared("_zero_point", blocks, zeros) if zeros else None,
        "block": how.block,
        "dtype": source.ref.dtype,
    }


def _check_plannable(ref: Ref, what: str) -> None:
    if -1 in ref.shape:
        raise ShardingError(
            f"the size of {what} depends on the data, but a plan needs every size; "
            "use an op of fixed size there, such as torch.where in place of a boolean index"
        )
    try:
        dtypes.canonical(ref.dtype)
    except ShardingError as error:
        raise ShardingError(f"{what}: {error}") from None


def _can_ask_pytorch(call: Call) -> bool:
    """A .pt2 file is read without it."""
    return call.op.startswith("aten.") and find_spec("torch") is not None


def _is_elementwise(call: Call) -> bool:
    if not _can_ask_pytorch(call):
        return False
    from shardwise.frontend.decomposition import is_pointwise

    return is_pointwise(call.op)


def _used_names(calls: Sequence[Call], results: Sequence[Ref | None]) -> set[str]:
    used: list[Any] = [*results]
    for call in all_calls(calls):
        for given in call.arguments.values():
            used += given.outputs if isinstance(given, Block) else [given]
    return {ref.name for ref in refs_in(used)}


def _hidden_change(call: Call) -> ShardingError:
    return ShardingError(
        f"{_where(call)} may change tensors that it does not return; export the model and call "
        "run_decompositions({}) on the program, which makes every op return what it changes"
    )


def _where(call: Call) -> str:
    return f"{call.op} in {call.module or 'the top module'}"
