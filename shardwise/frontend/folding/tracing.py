"""Exports a model with its layers marked, and reads the result as a folded program."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest.mock import patch

import torch
import torch.fx.config

from shardwise.frontend.aten.table import CHECKS
from shardwise.frontend.exported import described
from shardwise.frontend.folding.folded import (
    STATE,
    Folded,
    Numbering,
    Replay,
    Span,
    UnfoldableError,
)
from shardwise.frontend.folding.layers import Layer, find_layers
from shardwise.frontend.folding.recorder import ENTER, LEAVE, REPLAY, Recorder, Visit
from shardwise.frontend.modules import export
from shardwise.frontend.program import Block, Call, Program, Ref, Source, Symbol, all_calls, refs_in

_INLINE_CONSTANT = "lifted_tensor_"  # starts export's name for a `torch.tensor(...)` in `forward`


class MarkedExport:
    """The export of a model's distinct layers and of all around them. It spoils the model."""

    def __init__(
        self,
        model: Any,
        inputs: Mapping[str, Any],
        dynamic_shapes: Any = None,
        *,
        folds: bool = True,
    ) -> None:
        layers = find_layers(model) if folds else []
        state = (
            *model.named_parameters(remove_duplicate=False),
            *model.named_buffers(remove_duplicate=False),
        )
        self._order = {name: at for at, (name, _) in enumerate(state)}
        self._hidden = list(_hidden_sources(layers))
        recorder = Recorder(model, layers)
        no_stacks = patch.object(torch.fx.config, "do_not_emit_stack_traces", True, create=True)
        with torch.enable_grad(), no_stacks, recorder.installed():
            self.exported = export(model, (), inputs, type(model).__name__, dynamic_shapes)
        self._visits = recorder.visits
        _check_no_weight_is_a_constant(layers, self.exported.constants.values())

    def folded(self, program: Program) -> Folded:
        """`program` is what was read from `exported`."""
        steps = list(_steps(_with_tensors(program.calls), self._visits))
        sources = sorted(
            (*program.sources, *self._hidden),
            key=lambda source: self._order.get(source.name, len(self._order)),
        )
        folded = Folded(tuple(sources), tuple(steps), program.outputs, program.updates)
        _check_spans_are_closed(folded)
        return folded


def check_numbering(program: Program) -> None:
    """The names of a trace at fixed sizes must be those that unfolding would give its calls."""
    numbering = Numbering()
    for call in all_calls(_with_tensors(program.calls)):
        if numbering.name(call) != call.name and any(call.results):
            raise UnfoldableError(f"the call {call.name} is numbered out of turn")


def _hidden_sources(layers: Iterable[Layer]) -> Iterator[Source]:
    for layer in layers:
        for state in layer.state:
            name = f"{layer.path}.{state.name}"
            role = "parameter" if state.is_parameter else "buffer"
            ref = described(STATE + name, state.tensor)
            yield Source(ref, role, name, state.tensor.requires_grad)


def _check_no_weight_is_a_constant(layers: Iterable[Layer], constants: Iterable[Any]) -> None:
    """That is how export sees a hidden weight that the code around its layer computes with."""
    storages = {each.untyped_storage()._cdata for each in constants}
    for layer in layers if storages else ():
        if any(state.tensor.untyped_storage()._cdata in storages for state in layer.state):
            raise UnfoldableError(f"a tensor of {layer.path} is used outside it")


def _with_tensors(calls: Sequence[Call]) -> list[Call]:
    """Without the checks, and the arithmetic on sizes, whose results stand in the other calls."""
    kept = []
    for call in calls:
        given = call.arguments
        reads_data = any(isinstance(x, Symbol) or any(refs_in(x)) for x in given.values())
        is_on_sizes = call.op.startswith("aten.sym_") or (call.results and not reads_data)
        if any(call.results) or not (is_on_sizes or call.op in CHECKS):
            inner = {
                key: block._replace(calls=tuple(_with_tensors(block.calls)))
                for key, block in given.items()
                if isinstance(block, Block)
            }
            kept.append(call._replace(arguments={**given, **inner}) if inner else call)
    return kept


def _steps(calls: list[Call], visits: Sequence[Visit]) -> Iterator[Call | Span | Replay]:
    marks = [at for at, call in enumerate(calls) if call.op in (ENTER, REPLAY)]
    if len(marks) != len(visits):
        raise UnfoldableError("a layer runs without gradients, or under autocast")
    repeated = sorted({visit.original for at, visit in enumerate(visits) if visit.original != at})
    position, state = 0, dict[str, Ref]()
    for at, (start, (layer, original)) in enumerate(zip(marks, visits)):
        yield from _renamed(calls[position:start], state)
        mark = calls[start]
        inputs, results = _names(mark, state), tuple(ref.name for ref in mark.results if ref)
        if mark.op == REPLAY:
            yield Replay(repeated.index(original), layer.path, inputs, results)
            position = start + 1
            continue
        for ref, own in zip(filter(None, mark.results), layer.state, strict=True):
            state[ref.name] = ref._replace(name=f"{STATE}{layer.path}.{own.name}")
        stop = next(end for end in range(start, len(calls)) if calls[end].op == LEAVE)
        body, position = _renamed(calls[start + 1 : stop], state), stop + 1
        if at in repeated:
            yield Span(layer.path, inputs, tuple(body), _names(calls[stop], state))
        else:
            yield from body
    yield from _renamed(calls[position:], state)


def _names(mark: Call, state: Mapping[str, Ref]) -> tuple[str, ...]:
    return tuple([state.get(ref.name, ref).name for ref in mark.arguments["tensors"]])


def _renamed(calls: Iterable[Call], state: Mapping[str, Ref]) -> list[Call]:
    def argument(given: Any) -> Any:
        if isinstance(given, list):
            return [argument(item) for item in given]
        return state.get(given.name, given) if isinstance(given, Ref) else given

    return [
        call._replace(arguments={key: argument(given) for key, given in call.arguments.items()})
        for call in calls
    ]


def _check_spans_are_closed(folded: Folded) -> None:
    """A span may take and give activations only as arguments and results.

    Any other way, such as a hook that collects them, would not work for its replays.
    """
    sources = {s.ref.name for s in folded.sources if _INLINE_CONSTANT not in s.name}
    private: dict[str, str] = {}
    used = [ref.name for ref in (*folded.outputs.values(), *folded.updates.values())]
    for step in folded.steps:
        used += _read_by([step]) if isinstance(step, Call) else step.inputs
        if isinstance(step, Span):
            made = {ref.name for call in step.calls for ref in call.results if ref}
            if {*_read_by(step.calls), *step.outputs} - {*step.inputs, *made} - sources:
                raise UnfoldableError(f"{step.module} reads a tensor that it is not given")
            private |= dict.fromkeys(made - set(step.outputs), step.module)
    for name in used:
        if name in private:
            raise UnfoldableError(f"{private[name]} gives a tensor that it does not return")


def _read_by(calls: Iterable[Call]) -> list[str]:
    return [ref.name for call in calls for ref in refs_in(list(call.arguments.values()))]
