"""Traces as JSON and back. Reading builds only the records that are listed here."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from shardwise.frontend.folding.folded import Folded, Replay, Span
from shardwise.frontend.program import Block, Call, Program, Quantization, Ref, Source, Symbol
from shardwise.frontend.symbolic.sizes import Domain, Expression
from shardwise.frontend.symbolic.trace import Trace

_RECORDS = (
    Block,
    Call,
    Domain,
    Expression,
    Folded,
    Program,
    Quantization,
    Ref,
    Replay,
    Source,
    Span,
    Symbol,
    Trace,
)
_MAKERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: kind for kind in (dict, frozenset, tuple)},
    **{kind.__name__: kind._make for kind in _RECORDS},
}


def dumps(value: Any) -> str:
    """One line, in which every object is `{type: items}`."""
    return json.dumps(_plain(value), separators=(",", ":"))


def loads(text: bytes) -> Any:
    return json.loads(text, object_pairs_hook=lambda pairs: _MAKERS[pairs[0][0]](pairs[0][1]))


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind is list:
        return [_plain(item) for item in value]
    if kind is dict:
        return {"dict": [[key, _plain(item)] for key, item in value.items()]}
    if isinstance(value, tuple | frozenset):
        return {kind.__name__: [_plain(item) for item in value]}
    return value
