"""A program whose repeated layers are stored once, and how it becomes the whole program again."""

from __future__ import annotations

import builtins
import keyword
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from shardwise.frontend.program import Block, Call, Program, Ref, Source

STATE = "state:"  # starts the name that calls give to a layer's parameter or buffer


class UnfoldableError(Exception):
    """It cannot be shown that folding gives the full trace. The message says why."""


class Span(NamedTuple):
    """The calls of a layer that was traced, and that later layers replay."""

    module: str
    inputs: tuple[str, ...]
    calls: tuple[Call, ...]
    # The inputs again, as an op that returns its argument renames it; then the new results.
    outputs: tuple[str, ...]


class Replay(NamedTuple):
    """The calls of a span, made by another layer on other tensors."""

    span: int  # its position among the spans
    module: str
    inputs: tuple[str, ...]
    results: tuple[str, ...]


class Folded(NamedTuple):
    sources: tuple[Source, ...]
    steps: tuple[Call | Span | Replay, ...]
    outputs: Mapping[str, Ref]
    updates: Mapping[str, Ref]


def unfold(folded: Folded) -> Program:
    """The program that a full trace gives, with the same names for its calls and constants."""
    unfolding = _Unfolding(folded.sources)
    names, spans, calls = dict[str, Ref](), list[Span](), list[Call]()
    names.update(unfolding.sources)
    for step in folded.steps:
        if isinstance(step, Replay):
            calls += unfolding.replay(spans[step.span], step, names)
        else:
            spans += [step] if isinstance(step, Span) else []
            calls += unfolding.copy(step.calls if isinstance(step, Span) else [step], names)
    outputs, updates = (
        {label: names[ref.name] for label, ref in refs.items()}
        for refs in (folded.outputs, folded.updates)
    )
    return Program(folded.sources, tuple(calls), outputs, updates)


class Numbering:
    """Names calls as FX does: those of one op in turn, and never as one of Python's own names."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def name(self, call: Call) -> str:
        if call.op.startswith("higher_order.wrap_with_"):  # named afterwards, as its result is
            return call.name
        stem, _, number = call.name.rpartition("_")
        stem = stem if number.isdigit() else call.name
        count = self._counts.get(stem)
        if count is None:
            count = int(keyword.iskeyword(stem) or hasattr(builtins, stem))
        self._counts[stem] = count + 1
        return f"{stem}_{count}" if count else stem


class _Scope(dict[str, Ref]):
    """The tensors of one replay, by their names in the span."""

    def __init__(self, sources: Mapping[str, Ref], old: str, new: str) -> None:
        self._sources, self._old, self._new = sources, f"{STATE}{old}.", f"{STATE}{new}."

    def __missing__(self, name: str) -> Ref:
        is_own = name.startswith(self._old)
        return self._sources[self._new + name[len(self._old) :] if is_own else name]


class _Unfolding:
    def __init__(self, sources: Iterable[Source]) -> None:
        self.sources = {source.ref.name: source.ref for source in sources}
        self._numbering = Numbering()
        self._replays = 0

    def replay(self, span: Span, replay: Replay, names: dict[str, Ref]) -> list[Call]:
        self._replays += 1
        scope = _Scope(self.sources, span.module, replay.module)
        scope.update(zip(span.inputs, [names[name] for name in replay.inputs]))

        def moved(path: str) -> str:
            is_inside = f"{path}.".startswith(f"{span.module}.")
            return replay.module + path[len(span.module) :] if is_inside else path

        calls = self.copy(span.calls, scope, f"@{self._replays}", moved)
        names.update(zip(replay.inputs + replay.results, [scope[name] for name in span.outputs]))
        return calls

    def copy(
        self,
        calls: Iterable[Call],
        names: dict[str, Ref],
        suffix: str = "",
        moved: Callable[[str], str] = str,
    ) -> list[Call]:
        """The calls on the tensors in `names`, which gains their results, named with the suffix."""

        def declared(refs: Iterable[Ref | None]) -> tuple[Ref | None, ...]:
            made: list[Ref | None] = []
            for ref in refs:
                if ref is not None:
                    names[ref.name] = ref = Ref(ref.name + suffix, *ref[1:])
                made.append(ref)
            return tuple(made)

        def argument(given: Any) -> Any:
            kind = type(given)
            if kind is Ref:
                return names[given.name]
            if kind is list:
                return [argument(item) for item in given]
            if kind is Block:
                inputs, inner = declared(given.inputs), self.copy(given.calls, names, suffix, moved)
                return Block(inputs, tuple(inner), tuple(map(argument, given.outputs)))
            return given

        copies = []
        for call in calls:
            arguments = {key: argument(given) for key, given in call.arguments.items()}
            name, results = self._numbering.name(call), declared(call.results)
            copies.append(Call(name, call.op, arguments, results, moved(call.module), *call[5:]))
        return copies
