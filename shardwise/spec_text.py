"""Reads the text form of a spec, such as `bf16[8@dp, 512, 1024@(a,b)]{tp:sum}`."""

import re
from typing import NamedTuple

from shardwise.errors import ShardingError
from shardwise.number_text import number_hint, split_number_hint

__all__: list[str] = []

_TOKEN = re.compile(r"-?[0-9]+(?:_[0-9]+)*|[^\s\[\]{}(),:@?*]+|\S")
_NUMBER = re.compile(r"-?[0-9][0-9_]{0,29}")
_END = ""


class SpecParts(NamedTuple):
    """As they are written: nothing is checked against a mesh."""

    shape: list[int] | None
    dims: list[list[str | int]] | None
    partial: dict[str, str]
    dtype: str


def parse_spec(text: str) -> SpecParts:
    if not isinstance(text, str):
        raise TypeError(f"a spec's text must be a string such as '[8@dp, 16]', not {text!r}")
    if hint := split_number_hint(text):
        raise ShardingError(f"cannot read {text!r}: {hint}")
    reader = _Reader(text)
    dtype = "float32" if reader.peek() == "[" else reader.dtype()
    reader.expect("[")
    axes = None if reader.accept("*") else reader.axes()
    reader.expect("]")
    partial = reader.partial() if reader.accept("{") else {}
    reader.expect(_END)
    if axes is None:
        return SpecParts(None, None, partial, dtype)
    return SpecParts([size for size, _ in axes], [cuts for _, cuts in axes], partial, dtype)


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        tokens = [(match.group(), match.start()) for match in _TOKEN.finditer(text)]
        self._unread = [(_END, len(text)), *reversed(tokens)]

    def peek(self) -> str:
        return self._unread[-1][0]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        if found:
            self._unread.pop()
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self._error(repr(token) if token else "the end")

    def name(self, what: str) -> str:
        if not self.peek().isidentifier():
            raise self._error(what)
        return self._unread.pop()[0]

    def dtype(self) -> str:
        if not self.peek().replace(".", "_").isidentifier():  # as in torch.bfloat16
            raise self._error("a dtype or '['")
        return self._unread.pop()[0]

    def axes(self) -> list[tuple[int, list[str | int]]]:
        axes = []
        while self.peek() != "]":
            size = -1 if self.accept("?") else self._number("a size")
            axes.append((size, self._cuts() if self.accept("@") else []))
            if not self.accept(","):
                break
        return axes

    def partial(self) -> dict[str, str]:
        kinds = {}
        while self.peek() != "}":
            if self.peek() in kinds:
                raise self._error("a mesh axis that is not listed yet")
            axis = self.name("a mesh axis")
            kinds[axis] = self.name("a partial kind").lower() if self.accept(":") else "sum"
            if not self.accept(","):
                break
        self.expect("}")
        return kinds

    def _cuts(self) -> list[str | int]:
        if not self.accept("("):
            return [self.name("a mesh axis")]
        cuts: list[str | int] = []
        while not cuts or self.accept(","):
            is_name = self.peek().isidentifier()
            cuts.append(self.name("a mesh axis") if is_name else self._number("a mesh axis"))
        self.expect(")")
        return cuts

    def _number(self, what: str) -> int:
        if not _NUMBER.fullmatch(self.peek()):
            raise self._error(what)
        return int(self._unread.pop()[0])

    def _error(self, expected: str) -> ShardingError:
        token, start = self._unread[-1]
        if hint := number_hint(self._text):
            return ShardingError(f"cannot read {self._text!r}: {hint}")
        return ShardingError(
            f"cannot read {self._text!r}: expected {expected} at column {start + 1}, found "
            f"{repr(token) if token else 'the end'}. A spec looks like bf16[8@dp, 512]{{tp:sum}}"
        )
