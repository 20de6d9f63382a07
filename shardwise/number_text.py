"""Reads whole numbers as people type them, and spots those that cannot be read with certainty."""

import re

__all__: list[str] = []

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,'\N{RIGHT SINGLE QUOTATION MARK}\s])\d{3}(?:\1\d{3})*")
# No item of a list starts with a zero, so here the comma separates thousands.
_SPLIT = re.compile(r"(?<![\w.])\d+,\s*0\d\d(?![\d.])(?:,\d{3}(?!\d))*")
_ABBREVIATED = re.compile(r"(?<![\w.])\d+(?:\.\d+)?[kKmM](?!\w)")
_SEPARATED = re.compile(r"(?<![\w.])\d{1,3}(?:[.'\N{RIGHT SINGLE QUOTATION MARK}\s]\d{3})+(?!\d)")


def read_integer(text: str) -> int:
    """As `int`, with thousands separators too: 8,192 or 8 192. Not for an item of a list."""
    grouped = _GROUPED.fullmatch(text.strip())
    return int(text.replace(grouped[1], "") if grouped else text)


def split_number_hint(text: str) -> str:
    """What to write instead, if a list with commas holds a number such as 32,000; or nothing."""
    found = _SPLIT.search(text)
    if not found:
        return ""
    return (
        f"{found[0]!r} seems to have a thousands separator, but a comma separates items here; "
        "write a number like 32000 or 32_000"
    )


def number_hint(text: str) -> str:
    """What to write instead, if an unreadable list of integers has a separator or a suffix."""
    if found := _ABBREVIATED.search(text):
        return f"write {found[0]!r} in full, since k may be 1000 or 1024"
    if found := _SEPARATED.search(text):
        return f"write {found[0]!r} without separators, or like 32_000"
    return split_number_hint(text)
