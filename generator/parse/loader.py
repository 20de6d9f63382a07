"""Reads a YAML file into lists, mappings and located text.

It works on the parser's events, so nothing is constructed from a tag, no scalar is retyped
(`on`, `null` and `1e-5` stay as written) and a limit is enforced as soon as it is passed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ..diagnostics import Fault, Place, Report, Source, Text, quoted

MAX_BYTES = 16 << 20
MAX_DEPTH = 32
MAX_TEXT = 65_536  # characters in one value
MAX_VALUES = 1_000_000  # with aliases expanded; their text counts against MAX_BYTES too

_Parser = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_PLAIN_TAGS = re.compile(r"!|tag:yaml\.org,2002:(str|seq|map|int|float|bool|null|merge)")
_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels"
_DAMAGED = "\ufffd"
# What YAML refuses even in a comment, and what only YAML 1.1 takes for a line break.
_UNREADABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_BEFORE_VALUE = re.compile(r"^[ \xa0-]*+(?:[\w-]++[ \xa0]*+:[ \xa0]*+)?", re.MULTILINE)


class Items(NamedTuple):
    values: list[Node]
    place: Place


class Fields(NamedTuple):
    values: dict[str, Node]
    keys: dict[str, Text]
    place: Place


Node = Text | Items | Fields


def load(path: Path, report: Report) -> list[Node] | None:
    """The file's documents, or None if it cannot be read as YAML."""
    with path.open("rb") as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        message = f"the file is larger than the limit of {MAX_BYTES >> 20} MiB"
        report.error(Fault(Place(Source(str(path), []), 0, 0), message, "Split it into several."))
        return None
    text = _decoded(data)
    source = Source(str(path), text.split("\n"))
    try:
        return _Composer(text, source, report).documents()
    except yaml.MarkedYAMLError as error:
        report.error(_syntax_fault(error, source))
    except Fault as fault:
        report.error(fault)
    return None


def _decoded(data: bytes) -> str:
    """Bytes in an unknown encoding are harmless in a comment, so they are only marked here."""
    text = data.decode(json.detect_encoding(data), errors="replace")  # UTF-8, -16 or -32
    text = re.sub(r"\r{1,2}\n|\r", "\n", text)
    # Joining files leaves byte-order marks inside, and DOS ends a file with Ctrl-Z.
    text = text.replace("\n\ufeff", "\n").lstrip("\ufeff").rstrip("\x1a")
    text = "\n".join(line.rstrip(" \t\f\xa0") for line in text.split("\n"))
    if "\xa0" in text:  # text pasted from a web page has no-break spaces where YAML needs spaces
        text = _BEFORE_VALUE.sub(lambda match: match[0].replace("\xa0", " "), text)
    return _UNREADABLE.sub(_DAMAGED, text)


class _Composer:
    def __init__(self, text: str, source: Source, report: Report) -> None:
        self._events: Iterator[Any] = yaml.parse(text, _Parser)
        self._source = source
        self._report = report
        self._is_damaged = _DAMAGED in text
        self._anchors: dict[str, tuple[Node, int, int]] = {}  # with its values and characters
        self._values = 0
        self._characters = 0

    def documents(self) -> list[Node]:
        return [self._node(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]

    def _node(self, event: Any, depth: int) -> Node:
        place = Place(self._source, event.start_mark.line, event.start_mark.column)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor, place)
        if depth > MAX_DEPTH:
            raise Fault(place, _TOO_DEEP)
        if event.tag and not _PLAIN_TAGS.fullmatch(event.tag):
            raise Fault(place, f"the tag {quoted(event.tag)} is not allowed", "Write plain text.")
        values, characters = self._values, self._characters
        node: Node
        if isinstance(event, yaml.ScalarEvent):
            node = self._text(event.value, place)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(list(self._children(depth)), place)
        else:
            node = self._fields(self._children(depth), place)
        self._count(1, 0, place)
        if event.anchor:
            size = (self._values - values, self._characters - characters)
            self._anchors[event.anchor] = (node, *size)
        return node

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _text(self, value: str, place: Place) -> Text:
        if len(value) > MAX_TEXT:
            raise Fault(place, f"this value is longer than the limit of {MAX_TEXT:,} characters")
        self._count(0, len(value), place)
        text = Text(value, place, value)
        if self._is_damaged and (index := value.find(_DAMAGED)) >= 0:
            message = "this is a control character, or text that is not UTF-8"
            raise Fault(text.part(index, index + 1), message, "Save the file as UTF-8.")
        return text.part(0)

    def _fields(self, children: Iterator[Node], place: Place) -> Fields:
        fields = Fields({}, {}, place)
        merged: list[Node] = []
        for key, value in zip(children, children):
            if not isinstance(key, Text):
                raise Fault(key.place, "a key must be a word", "Write it as `key : value`.")
            if key.value == "<<":
                merged += value.values if isinstance(value, Items) else [value]
                continue
            if first := fields.keys.get(key.value):
                message = f"the key {quoted(key.value)} is repeated"
                hint = f"It is also at {first.place}. Remove one, or start a new entry with `- `."
                # A second name means that two entries ran together, and one would be lost.
                is_name = key.value in ("op", "backward_op")
                (self._report.error if is_name else self._report.tolerate)(
                    Fault(key, message, hint)
                )
            fields.keys[key.value], fields.values[key.value] = key, value
        for base in merged:
            if not isinstance(base, Fields):
                raise Fault(base.place, "`<<` merges mappings only", "Write it as `<<: *anchor`.")
            for name, key in base.keys.items():
                fields.keys.setdefault(name, key)
                fields.values.setdefault(name, base.values[name])
        return fields

    def _alias(self, anchor: Any, place: Place) -> Node:
        if anchor not in self._anchors:
            message = f"the alias *{anchor} follows no complete value marked &{anchor}"
            raise Fault(place, message, "Define the anchor first, and outside the alias.")
        node, values, characters = self._anchors[anchor]
        self._count(values, characters, place)
        return node

    def _count(self, values: int, characters: int, place: Place) -> None:
        self._values += values
        self._characters += characters
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_VALUES:,} values or {MAX_BYTES >> 20} MiB"
            raise Fault(place, f"with its aliases expanded, the file passes the limit of {limit}")


def _syntax_fault(error: yaml.MarkedYAMLError, source: Source) -> Fault:
    lacks_colon = "simple key" in str(error.context)  # which is only noticed on the next line
    mark = error.context_mark if lacks_colon else error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and has a limit of its own
        return Fault(Place(source, line, column), _TOO_DEEP)
    written = "".join(source.lines[line : line + 1])
    indent = written[: len(written) - len(written.lstrip())]
    if indent.strip(" "):
        hint = "Indent with plain spaces: YAML allows no tab here."
    elif written.startswith(("<<<<<<<", "=======", ">>>>>>>")):
        hint = "Resolve the merge conflict."
    elif written.startswith("```"):
        hint = "Remove the Markdown fence."
    elif lacks_colon:
        hint = "Write `key : value`, or indent the line further if it continues a value."
    elif error.context and error.context_mark and error.context_mark.line != line:
        hint = f"This was found {error.context} that starts on line {error.context_mark.line + 1}."
    else:
        hint = "Check the indentation, and put a value that holds `: ` or ` #` in single quotes."
    return Fault(Place(source, line, column), f"this is not valid YAML: {error.problem}", hint)
