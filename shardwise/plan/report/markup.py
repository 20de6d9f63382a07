"""Builds HTML in which every plain string is escaped."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from shardwise.plan.report.text import printable


class Markup(str):
    """HTML that `tag` made, and that is therefore safe to insert."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(selector: str, /, *content: Content, **attributes: object) -> Markup:
    """`tag("td.number", "8", data_tile=3)`. An attribute that is None or False is left out."""
    name, *classes = selector.split(".")
    written = "".join(
        f' {key.replace("_", "-")}="{"" if value is True else _escaped(str(value))}"'
        for key, value in {"class": " ".join(classes) or None, **attributes}.items()
        if value is not None and value is not False
    )
    closing = "" if name in ("input", "meta") else f"</{name}>"
    return Markup(f"<{name}{written}>{_flat(content)}{closing}")


def _flat(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else _escaped(content)
    return "".join(map(_flat, content or ()))


def _escaped(text: str) -> str:
    return escape("\n".join(map(printable, text.split("\n"))))


def table(columns: Iterable[str], rows: Iterable[Iterable[Content]]) -> Markup:
    """A table that scrolls sideways by itself. A column named like `>bytes` holds numbers."""
    names = list(columns)
    kinds = [".number" if name.startswith(">") else "" for name in names]
    head = tag("tr", (tag(f"th{kind}", name.lstrip(">")) for name, kind in zip(names, kinds)))
    body = (tag("tr", (tag(f"td{kind}", cell) for cell, kind in zip(row, kinds))) for row in rows)
    return tag("div.scrolls", tag("table", tag("thead", head), tag("tbody", body)))
