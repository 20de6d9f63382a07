"""Stands in for each layer's `forward` during an export, and marks its call in the trace.

A layer that is traced has its calls between the ops ENTER and LEAVE. One that repeats an earlier
layer is the one op REPLAY. Export spends about a millisecond on every parameter, so those of the
layers are hidden from it, and ENTER makes them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_flatten

from shardwise.frontend.folding.fingerprint import Fingerprinter, identity, is_traced, metadata
from shardwise.frontend.folding.folded import UnfoldableError
from shardwise.frontend.folding.index import WatchedIndex
from shardwise.frontend.folding.layers import Layer

ENTER, LEAVE, REPLAY = (
    f"shardwise_folding.{name}.default" for name in ("enter", "leave", "replay")
)

_TABLES = ("_modules", "_parameters", "_buffers")  # `Module` reads these through `__dict__`
_INDEX = "layer_idx"
_ABSENT = ("no such attribute",)
_PLAIN = (type(None), bool, int, float, str)

_Attribute = tuple[str, str]  # a module's path within its layer, and a name
_pending: list[Callable[[], list[Any]]] = []  # gives the results of the mark that is being traced


class Visit(NamedTuple):
    """One call of a layer."""

    layer: Layer
    original: int  # the position of the visit that was traced, which may be this one


@dataclass
class _Template:
    """A traced call that changed nothing but tensors, and so can stand for others."""

    visit: int
    arguments: Any
    reads: dict[_Attribute, Any] = field(default_factory=dict)
    has_writes: bool = False
    results: list[Any] = field(default_factory=list)  # like the new tensors that it returned
    rebuild: Callable[[list[Any]], Any] = list  # what it returned, from those and its inputs


class Recorder:
    def __init__(self, model: Any, layers: Sequence[Layer]) -> None:
        self.visits: list[Visit] = []
        self._model, self._layers = model, layers
        self._templates: dict[Any, list[_Template]] = {}
        self._is_in_layer = False
        self._submodules = set(map(identity, model.modules()))
        self._tables = {id(s.table): (s.table, dict(s.table)) for b in layers for s in b.state}

    @contextmanager
    def installed(self) -> Iterator[None]:
        """The model is not fit for another use afterwards."""
        for layer in self._layers:
            module = layer.modules[""]
            module.forward = wraps(module.forward)(partial(self._call, layer, module.forward))
        self._hide_state()
        with (
            self._model.register_forward_pre_hook(lambda *_: self._show_state()),
            self._model.register_forward_hook(lambda *_: self._hide_state()),
        ):
            yield

    def _hide_state(self) -> None:
        for layer in self._layers:
            for state in layer.state:
                if state.table.pop(state.key, None) is not state.tensor:
                    raise UnfoldableError(f"the model replaces {layer.path}.{state.name}")

    def _show_state(self) -> None:
        """The code around a layer may ask for the dtype of its weights."""
        for table, original in self._tables.values():
            restored = original | table  # a tied tensor is now export's, and stays so
            table.clear()
            table.update(restored)

    def _call(self, layer: Layer, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_layer:
            raise UnfoldableError(f"another layer calls {layer.path}")
        if any(state.table.get(state.key) is not state.tensor for state in layer.state):
            raise UnfoldableError(f"the model replaces a tensor of {layer.path}")
        printer = self._fingerprinter(layer)
        arguments = printer.of_arguments((args, kwargs))
        templates = self._templates.setdefault(layer.structure, [])
        for template in templates:
            if _matches(template, layer, printer, arguments):
                self.visits.append(Visit(layer, template.visit))
                results = _mark("replay", printer.tensors, partial(_aliases, template.results))
                return template.rebuild([*printer.tensors, *results])

        template = _Template(len(self.visits), arguments)
        self.visits.append(Visit(layer, template.visit))
        with self._entered(layer, printer.tensors):
            with _watching(layer, template, self._fingerprinter(layer)):
                returned = forward(*args, **kwargs)
            after = self._fingerprinter(layer)
            is_pure = _matches(template, layer, after, after.of_arguments((args, kwargs)))
        is_pure &= list(map(id, after.tensors)) == list(map(id, printer.tensors))
        if _leave(template, printer.tensors, returned) and is_pure and not template.has_writes:
            templates.append(template)
        return returned

    def _fingerprinter(self, layer: Layer) -> Fingerprinter:
        known = {identity(module): ("module", path) for path, module in layer.modules.items()}
        known |= {id(state.table[state.key]): ("state", state.name) for state in layer.state}
        return Fingerprinter(known, self._submodules)

    @contextmanager
    def _entered(self, layer: Layer, inputs: list[Any]) -> Iterator[None]:
        stand_ins = _mark("enter", inputs, lambda: [_like(state.tensor) for state in layer.state])
        for state, stand_in in zip(layer.state, stand_ins):
            state.table[state.key] = stand_in
        self._is_in_layer = True
        yield
        self._is_in_layer = False
        for state, stand_in in zip(layer.state, stand_ins):
            if state.table.get(state.key) is not stand_in:
                raise UnfoldableError(f"{layer.path} replaces its {state.name}")
            state.table[state.key] = state.tensor


def _matches(template: _Template, layer: Layer, printer: Fingerprinter, arguments: Any) -> bool:
    return arguments == template.arguments and all(
        printer.of(vars(layer.modules[path]).get(name, _ABSENT)) == seen
        for (path, name), seen in reversed(template.reads.items())
    )


@contextmanager
def _watching(layer: Layer, template: _Template, printer: Fingerprinter) -> Iterator[None]:
    """Note which attributes of the layer's modules are read, and whether any is set."""
    paths = {identity(module): path for path, module in layer.modules.items()}
    read, write = object.__getattribute__, torch.nn.Module.__setattr__

    for path, module in layer.modules.items():
        template.reads.update({(path, name): printer.of(vars(module)[name]) for name in _TABLES})

    def on_read(module: Any, name: str) -> Any:
        fields = read(module, "__dict__")
        path = paths.get(id(fields))
        # Not `forward`, which is ours for the layer itself.
        if path is not None and (path, name) not in template.reads and (path or name != "forward"):
            seen = {(path, name): printer.of(fields.get(name, _ABSENT))}
            if name == _INDEX and type(fields.get(name)) is int:
                return WatchedIndex(fields[name], partial(template.reads.update, seen))
            template.reads.update(seen)
        return read(module, name)

    def on_write(module: Any, name: str, value: Any) -> None:
        if identity(module) in paths:
            template.has_writes = True
            if name in module._buffers:
                raise UnfoldableError(f"{layer.path} sets the buffer {name}")
        write(module, name, value)

    with ExitStack() as patches:
        patches.enter_context(patch.object(torch.nn.Module, "__getattribute__", on_read))
        patches.enter_context(patch.object(torch.nn.Module, "__setattr__", on_write))
        yield


def _leave(template: _Template, inputs: list[Any], returned: Any) -> bool:
    """Mark the end of a traced call. Whether what it returned can be made again."""
    leaves, tree = tree_flatten(returned)
    tensors = {id(tensor): tensor for tensor in (*inputs, *filter(is_traced, leaves))}
    places = {key: at for at, key in enumerate(tensors)}
    new = list(tensors.values())[len(inputs) :]
    _mark("leave", list(tensors.values()), partial(_keep, template, new))
    template.rebuild = lambda given: tree.unflatten(
        [given[places[id(leaf)]] if id(leaf) in places else leaf for leaf in leaves]
    )
    is_sized = all(type(size) is int or size.node.has_hint() for x in new for size in x.shape)
    return is_sized and all(id(leaf) in places or type(leaf) in _PLAIN for leaf in leaves)


def _keep(template: _Template, results: list[Any]) -> list[Any]:
    template.results = _aliases(results)  # now, as later code may change their metadata in place
    return []


def _aliases(tensors: list[Any]) -> list[Any]:
    return [torch.ops.aten.alias(tensor) for tensor in tensors]


def _like(tensor: Any) -> Any:
    made = torch.empty_strided(
        tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
    ).requires_grad_(tensor.requires_grad)
    if metadata(made) != metadata(tensor):
        raise UnfoldableError("a layer's tensor is a view of another")
    return made


def _mark(name: str, tensors: list[Any], results: Callable[[], list[Any]]) -> list[Any]:
    """Trace one op that reads the tensors. Whatever `results` calls is left out of the trace."""
    _define_marks()
    _pending.append(results)
    try:
        return list(getattr(torch.ops.shardwise_folding, name).default(tensors))
    finally:
        _pending.pop()


@cache
def _define_marks() -> Any:
    library = torch.library.Library("shardwise_folding", "DEF")
    for name in ("enter", "leave", "replay"):
        library.define(f"{name}(Tensor[] tensors) -> Tensor[]")
        library.impl(name, lambda tensors: _pending[-1](), "CompositeImplicitAutograd")
    return library  # its ops last as long as it does
