"""Reads an op's arguments from command-line words, by the types that the op declares."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shardwise.errors import ShardingError, did_you_mean
from shardwise.mesh import Mesh
from shardwise.number_text import number_hint, read_integer, split_number_hint
from shardwise.schema import Argument, Schema

_NONE = ("none", "null")
_UNSPACED = re.compile(r"(?<![\w.])\d{1,3}(?:,\d{3})+(?![\d.])")


def read_call(schema: Schema, words: Sequence[str], mesh: Mesh, reverse: bool) -> dict[str, Any]:
    """Keywords for the op. Words fill its arguments in order, unless they are `name=value`."""
    declared = {argument.name: argument for argument in schema.args}
    outputs = {
        name + "_" * (name in declared): Argument(name, kind, optional=True)
        for name, kind, *_ in schema.outputs
    }
    declared |= outputs if reverse else {}
    named = [word.split("=", 1) for word in words if _is_named(word)]
    texts = _by_position(schema, [word for word in words if not _is_named(word)])
    for name, text in named:
        name = f"{name}_" if name not in declared and f"{name}_" in declared else name
        if name not in declared:
            hint = (
                " An output needs --reverse." if name in outputs else did_you_mean(name, declared)
            )
            if not hint and text.isdecimal():
                hint = f' If it is a mesh axis, use quotes: --mesh "{mesh} {name}={text}".'
            known = ", ".join(declared)
            raise TypeError(f"{schema.name}: {name!r} is not one of its arguments ({known}).{hint}")
        if name in texts:
            raise TypeError(f"{schema.name}: {name} is given twice")
        texts[name] = text
    for argument in schema.args:
        if argument.is_tensor and not argument.optional and argument.name not in texts:
            raise TypeError(f'{schema.name}: {argument.name} is missing: give it like "[8@dp,512]"')
    return {name: _value(schema.name, declared[name], text, mesh) for name, text in texts.items()}


def doubts(words: Sequence[str]) -> Iterator[str]:
    """A warning for each list such as [8, 50,257], whose spacing suggests a thousands separator."""
    for word in words:
        if ", " in word and (found := _UNSPACED.search(word)):
            yield (
                f"in {word!r}, {found[0]} is read as separate numbers; "
                f"for one, write {found[0].replace(',', '')}"
            )


def _is_named(word: str) -> bool:
    return "=" in word and word.partition("=")[0].isidentifier()


def _by_position(schema: Schema, words: Sequence[str]) -> dict[str, str]:
    unread, texts = list(words), {}
    tensors = [argument for argument in schema.args if argument.is_tensor]
    for argument in schema.args:
        if not unread:
            break
        texts[argument.name] = unread.pop(0)
        if argument.type == "Tensor[]" and argument is tensors[-1]:
            while unread and "[" in unread[0]:  # no other tensor could be meant
                texts[argument.name] += f";{unread.pop(0)}"
    if unread:
        names = ", ".join(argument.name for argument in schema.args)
        raise TypeError(f"{schema.name}: takes ({names}), so {unread[0]!r} is one too many")
    return texts


def _value(op: str, argument: Argument, text: str, mesh: Mesh) -> object:
    name, kind = argument.name, argument.type
    if text.lower() in _NONE and (argument.is_tensor or kind in ("DataType", "Place")):
        return None
    if argument.is_tensor:
        try:
            specs = [
                None if part.strip().lower() in _NONE else mesh.parse(part)
                for part in text.split(";")
            ]
        except ShardingError as error:
            raise ShardingError(f"{op}: {name}: {error}") from None
        return specs[0] if kind == "Tensor" and len(specs) == 1 else specs
    read, allowed = _reader(kind)
    is_list = kind.endswith("[]") or kind == "IntArray"
    if is_list and read is not str and (hint := split_number_hint(text)):
        raise ShardingError(f"{op}: {name} is {text!r}: {hint}")
    try:
        if not is_list:
            return read_integer(text) if read is int else read(text)
        items = text.strip().strip("[](){}").strip().removesuffix(",")
        return [read(item.strip()) for item in items.split(",")] if items else []
    except (ValueError, KeyError):
        allowed = f"a list with commas, each item {allowed}" if is_list else allowed
        hint = number_hint(text) if read is int else ""
        message = f"{op}: {name} is {text!r}, but it must be {allowed}"
        raise ShardingError(f"{message}; {hint}" if hint else message) from None


def _reader(kind: str) -> tuple[Callable[[str], object], str]:
    if "int" in kind.lower():
        return int, "an integer"
    if "float" in kind or "double" in kind:
        return float, "a number"
    if kind.startswith("bool"):
        return _bool, "true or false"
    return (_scalar, "a number") if kind.startswith("Scalar") else (str, "text")


def _bool(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _scalar(text: str) -> float:
    if text.lower() in ("true", "false"):
        return _bool(text)
    return int(text) if text.lstrip("+-").replace("_", "").isdecimal() else float(text)
