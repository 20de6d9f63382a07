"""Stands in for each block's `forward` during an export, and marks its call in the trace.

A block that is traced has its calls between the ops ENTER and LEAVE. One that repeats an earlier
block is the one op REPEAT. Export spends about a millisecond on every parameter, so those of the
blocks are hidden from it, and ENTER makes them.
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

from shardwise.frontend.folding.blocks import ModelBlock
from shardwise.frontend.folding.fingerprint import Fingerprinter, identity, is_traced, metadata
from shardwise.frontend.folding.folded import UnfoldableError

ENTER, LEAVE, REPEAT = (
    f"shardwise_folding.{name}.default" for name in ("enter", "leave", "repeat")
)

_TABLES = ("_modules", "_parameters", "_buffers")  # `Module` reads these through `__dict__`
_ABSENT = ("no such attribute",)
_PLAIN = (type(None), bool, int, float, str)

_Attribute = tuple[str, str]  # a module's path within its block, and a name
_pending: list[Callable[[], list[Any]]] = []  # gives the results of the mark that is being traced


class Visit(NamedTuple):
    """One call of a block."""

    block: ModelBlock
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
    def __init__(self, model: Any, blocks: Sequence[ModelBlock]) -> None:
        self.visits: list[Visit] = []
        self._model, self._blocks = model, blocks
        self._templates: dict[Any, list[_Template]] = {}
        self._is_in_block = False
        self._submodules = set(map(identity, model.modules()))
        self._tables = {id(s.table): (s.table, dict(s.table)) for b in blocks for s in b.state}

    @contextmanager
    def installed(self) -> Iterator[None]:
        """The model is not fit for another use afterwards."""
        for block in self._blocks:
            module = block.modules[""]
            module.forward = wraps(module.forward)(partial(self._call, block, module.forward))
        self._hide_state()
        with (
            self._model.register_forward_pre_hook(lambda *_: self._show_state()),
            self._model.register_forward_hook(lambda *_: self._hide_state()),
        ):
            yield

    def _hide_state(self) -> None:
        for block in self._blocks:
            for state in block.state:
                if state.table.pop(state.key, None) is not state.tensor:
                    raise UnfoldableError(f"the model replaces {block.path}.{state.name}")

    def _show_state(self) -> None:
        """The code around a block may ask for the dtype of its weights."""
        for table, original in self._tables.values():
            restored = original | table  # a tied tensor is now export's, and stays so
            table.clear()
            table.update(restored)

    def _call(self, block: ModelBlock, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_block:
            raise UnfoldableError(f"another block calls {block.path}")
        if any(state.table.get(state.key) is not state.tensor for state in block.state):
            raise UnfoldableError(f"the model replaces a tensor of {block.path}")
        printer = self._fingerprinter(block)
        arguments = printer.of_arguments((args, kwargs))
        templates = self._templates.setdefault(block.structure, [])
        for template in templates:
            if _matches(template, block, printer, arguments):
                self.visits.append(Visit(block, template.visit))
                results = _mark("repeat", printer.tensors, partial(_aliases, template.results))
                return template.rebuild([*printer.tensors, *results])

        template = _Template(len(self.visits), arguments)
        self.visits.append(Visit(block, template.visit))
        with self._entered(block, printer.tensors):
            with _watching(block, template, self._fingerprinter(block)):
                returned = forward(*args, **kwargs)
            after = self._fingerprinter(block)
            is_pure = _matches(template, block, after, after.of_arguments((args, kwargs)))
        is_pure &= list(map(id, after.tensors)) == list(map(id, printer.tensors))
        if _leave(template, printer.tensors, returned) and is_pure and not template.has_writes:
            templates.append(template)
        return returned

    def _fingerprinter(self, block: ModelBlock) -> Fingerprinter:
        known = {identity(module): ("module", path) for path, module in block.modules.items()}
        known |= {id(state.table[state.key]): ("state", state.name) for state in block.state}
        return Fingerprinter(known, self._submodules)

    @contextmanager
    def _entered(self, block: ModelBlock, inputs: list[Any]) -> Iterator[None]:
        stand_ins = _mark("enter", inputs, lambda: [_like(state.tensor) for state in block.state])
        for state, stand_in in zip(block.state, stand_ins):
            state.table[state.key] = stand_in
        self._is_in_block = True
        yield
        self._is_in_block = False
        for state, stand_in in zip(block.state, stand_ins):
            if state.table.get(state.key) is not stand_in:
                raise UnfoldableError(f"{block.path} replaces its {state.name}")
            state.table[state.key] = state.tensor


def _matches(
    template: _Template, block: ModelBlock, printer: Fingerprinter, arguments: Any
) -> bool:
    return arguments == template.arguments and all(
        printer.of(vars(block.modules[path]).get(name, _ABSENT)) == seen
        for (path, name), seen in reversed(template.reads.items())
    )


@contextmanager
def _watching(block: ModelBlock, template: _Template, printer: Fingerprinter) -> Iterator[None]:
    """Note which attributes of the block's modules are read, and whether any is set."""
    paths = {identity(module): path for path, module in block.modules.items()}
    read, write = object.__getattribute__, torch.nn.Module.__setattr__

    for path, module in block.modules.items():
        template.reads.update({(path, name): printer.of(vars(module)[name]) for name in _TABLES})

    def on_read(module: Any, name: str) -> Any:
        fields = read(module, "__dict__")
        path = paths.get(id(fields))
        # Not `forward`, which is ours for the block itself.
        if path is not None and (path, name) not in template.reads and (path or name != "forward"):
            template.reads[path, name] = printer.of(fields.get(name, _ABSENT))
        return read(module, name)

    def on_write(module: Any, name: str, value: Any) -> None:
        if identity(module) in paths:
            template.has_writes = True
            if name in module._buffers:
                raise UnfoldableError(f"{block.path} sets the buffer {name}")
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
        raise UnfoldableError("a block's tensor is a view of another")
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
    for name in ("enter", "leave", "repeat"):
        library.define(f"{name}(Tensor[] tensors) -> Tensor[]")
        library.impl(name, lambda tensors: _pending[-1](), "CompositeImplicitAutograd")
    return library  # its ops last as long as it does
