"""The JSON form of a record: its fields by name, and lists for tuples and sets.

Reading follows the record's annotations, so a new field needs nothing here.
"""

import json
from contextlib import suppress
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from shardwise.engine.record.expression import OPERATORS, Expression
from shardwise.errors import ShardingError

__all__: list[str] = []

FORMAT, VERSION = "shardwise-rule", 1


def dumps(record: Any, **derived: object) -> str:
    """`derived` are for other readers. `loads` ignores them."""
    return json.dumps({"format": FORMAT, "version": VERSION, **_written(record), **derived})


def loads(kind: type, text: str | bytes) -> Any:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ShardingError(f"a bound rule is JSON text, but this is not: {error}") from None
    found = document.get("format") if isinstance(document, dict) else None
    if found != FORMAT:
        raise ShardingError(f"this is no bound rule: its format is {found!r}, not {FORMAT!r}")
    if document.get("version") != VERSION:
        raise ShardingError(
            f"the rule's version is {document.get('version')!r}, but this shardwise reads version "
            f"{VERSION}; upgrade shardwise, or describe the call again"
        )
    try:
        return _read(kind, document, "rule")
    except RecursionError:
        raise ShardingError("the rule nests its values too deeply") from None


def _written(value: Any) -> Any:
    if hasattr(value, "_fields"):
        return {name: _written(item) for name, item in zip(value._fields, value)}
    if isinstance(value, frozenset):
        return sorted(value)
    return [*map(_written, value)] if isinstance(value, tuple) else value


def _read(hint: Any, data: Any, place: str) -> Any:
    origin, items = get_origin(hint), get_args(hint)
    if hint is Any and isinstance(data, dict):
        expression = _read(Expression, data, place)
        if len(expression.operands) == OPERATORS.get(expression.operator):
            return expression
    elif hint is Any:
        return _read(tuple[Any, ...], data, place) if isinstance(data, list) else data
    elif origin in (Union, UnionType):
        for alternative in items:
            with suppress(ShardingError):
                return _read(alternative, data, place)
    elif origin and isinstance(data, list):
        hints = items[:1] * len(data) if origin is frozenset or items[-1] is ... else items
        if len(hints) == len(data):
            return origin([_read(hints[at], x, f"{place}[{at}]") for at, x in enumerate(data)])
    elif hasattr(hint, "_fields") and isinstance(data, dict):
        fields = get_type_hints(hint)
        for name in fields:
            if name not in data:
                raise ShardingError(f"{place} lacks {name!r}; describe the call again")
        return hint(*[_read(fields[name], data[name], f"{place}.{name}") for name in fields])
    elif type(data) is hint:
        return data
    raise ShardingError(f"{place} cannot be {data!r:.80}; describe the call again")
