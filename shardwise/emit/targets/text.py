"""Text for the emitted files, in which users' words stay words."""

import re
from collections.abc import Iterable
from textwrap import wrap
from typing import Any, NamedTuple

__all__: list[str] = []


class Written(NamedTuple):
    settings: dict[str, Any]
    body: str


def comments(paragraphs: Iterable[str]) -> str:
    """For Python and the shell. Escapes keep a name from ending its line."""
    escaped = [text.encode("unicode_escape").decode() for text in paragraphs]
    # Python takes such a comment in the first two lines for the file's encoding.
    escaped = [re.sub("coding(?=[:=])", "coding ", text) for text in escaped]
    lines = [line for text in escaped for line in wrap(text, 98, break_on_hyphens=False)]
    return "".join(f"# {line}\n" for line in lines)


def call(function: str, keywords: dict[str, str]) -> str:
    """The values are Python source."""
    lines = [f"    {name}={value},\n" for name, value in keywords.items()]
    return f"{function}(\n{''.join(lines)})"
