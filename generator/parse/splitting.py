"""Cuts text at the commas that stand outside brackets and quotes."""

import re
from collections.abc import Iterator

from ..diagnostics import Fault, Text

STRING = re.compile(r'"(?:[^"\\]|\\.)*+"', re.DOTALL)

_MARK = re.compile(rf'{STRING.pattern}|[",(){{}}\[\]]', re.DOTALL)
_CLOSING = {"(": ")", "{": "}", "[": "]"}  # not `<`, which C++ also uses to shift and compare


def split(text: Text) -> list[Text]:
    """The comma-separated parts. A comma may follow the last."""
    parts, start = [], 0
    for mark in _outer_marks(text):
        if mark[0] == ",":
            part = text.part(start, mark.start())
            if not part.value:
                raise Fault(text.part(*mark.span()), "nothing precedes this comma", "Remove it.")
            parts.append(part)
            start = mark.end()
    last = text.part(start)
    return [*parts, last] if last.value else parts


def bracketed(text: Text) -> tuple[Text, Text] | None:
    """What the round bracket at the start of the text holds, and what follows it."""
    if not text.value.startswith("("):
        return None
    closing = next(_outer_marks(text))
    return text.part(1, closing.start()), text.part(closing.end())


def _outer_marks(text: Text) -> Iterator[re.Match[str]]:
    """The commas and closing brackets that no bracket encloses."""
    opened: list[re.Match[str]] = []
    for mark in _MARK.finditer(text.value):
        if mark[0] == '"':
            hint = "Close it. If it holds ` #`, put the whole value in single quotes."
            raise Fault(text.part(*mark.span()), "this quote is never closed", hint)
        if mark[0] in _CLOSING:
            opened.append(mark)
        elif opened and mark[0] == _CLOSING[opened[-1][0]]:
            opened.pop()
        elif mark[0] in _CLOSING.values():
            message = f"this {mark[0]!r} closes no bracket of its kind"
            raise Fault(text.part(*mark.span()), message, "Check the brackets before it.")
        if not opened and not mark[0].startswith('"'):
            yield mark
    if opened:
        last = opened[-1]
        hint = f"Add {_CLOSING[last[0]]!r}."
        raise Fault(text.part(*last.span()), f"this {last[0]!r} is never closed", hint)
