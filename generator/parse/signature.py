"""The small grammars inside an entry: `args`, `output`, `forward` and `inplace`.

A fault in one argument is reported and the rest are still read. One that leaves no parts to
read, such as an open bracket, is raised.
"""

import keyword
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from shardwise.errors import did_you_mean
from shardwise.schema import REQUIRED, Argument, Output

from ..diagnostics import Fault, Report, Text, quoted
from .defaults import KINDS, parse_default
from .splitting import bracketed, split

_NAME = re.compile(r"[A-Za-z]\w{0,199}", re.ASCII)
_TYPE = re.compile(r"Scalar\s*+\(\s*+\w++\s*+\)|\w++(?:\s*+\[\s*+\])?")
_OUTPUT = re.compile(r"(?:\((?P<name>[^()@]*+)(?:@\w++\s*+)?\))?\s*+(?:\{(?P<length>.*)\})?", re.S)

Declared = TypeVar("Declared", Argument, Output)


class Signature(NamedTuple):
    """Arguments and outputs, each with the text of its name."""

    args: dict[Text, Argument]
    outputs: dict[Text, Output]


def python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def gradient_name(name: str) -> str:
    """`in` is `in_` in Python, but its gradient is still `in_grad`."""
    return f"{name}grad" if python_name(name[:-1]) == name else f"{name}_grad"


def parse_name(text: Text) -> str:
    if not _NAME.fullmatch(text.value):
        hint = "Use up to 200 ASCII letters, digits and underscores, starting with a letter."
        raise Fault(text, f"{quoted(text.value)} is not a name", hint)
    return python_name(text.value)


def parse_args(text: Text, report: Report) -> dict[Text, Argument]:
    """`(Tensor x, int axis = -1)`"""
    inside, rest = bracketed(text) or (text, text)
    if rest.value:
        hint = "Write them like (Tensor x, int axis = -1)."
        raise Fault(rest, "the arguments must stand in one pair of round brackets", hint)
    return _declarations(split(inside), _argument, report)


def parse_outputs(text: Text, report: Report) -> dict[Text, Output]:
    """`Tensor(out), Tensor[](parts){num}`"""
    return _declarations(split(text), _output, report)


def parse_forward(text: Text, report: Report) -> tuple[Text, Signature]:
    """`abs (Tensor x) -> Tensor(out)`: the op's name, and its signature."""
    start = max(text.value.find("("), 0)
    args, rest = bracketed(text.part(start)) or (text, text)
    if not start or not rest.value.startswith("->"):
        hint = "Write it like abs (Tensor x) -> Tensor(out)."
        raise Fault(text, "`forward` must restate the forward op's signature", hint)
    name = text.part(0, start)
    parse_name(name)
    return name, Signature(
        _declarations(split(args), _argument, report), parse_outputs(rest.part(2), report)
    )


def parse_pairs(text: Text) -> list[tuple[Text, Text]]:
    """`(x -> out), (mean -> mean_out)`, or several pairs in one bracket."""
    pairs = []
    for group in split(text):
        inside, rest = bracketed(group) or (group, group)
        for pair in split(inside):
            if rest.value or (arrow := pair.value.find("->")) < 0:
                raise Fault(group, "cannot read this pair", "Write it like (x -> out).")
            pairs.append((pair.part(0, arrow), pair.part(arrow + 2)))
    return pairs


def _declarations(
    parts: Iterable[Text], parse: Callable[[Text, Report], tuple[Text, Declared]], report: Report
) -> dict[Text, Declared]:
    declared: dict[Text, Declared] = {}
    names: set[str] = set()
    for part in parts:
        try:
            text, declaration = parse(part, report)
            if declaration.name in names:
                raise Fault(text, f"the name {declaration.name!r} is used twice", "Rename one.")
        except Fault as fault:
            report.error(fault)
        else:
            names.add(declaration.name)
            declared[text] = declaration
    return declared


def _argument(text: Text, report: Report) -> tuple[Text, Argument]:
    type_name, rest = _type(text, KINDS)
    written, equals, _ = rest.value.partition("=")
    name = rest.part(0, len(written))
    if not name.value or len(name.value.split()) > 1:
        hint = "Write a type and a name, like `int axis = -1`, and a comma between arguments."
        raise Fault(text, f"cannot read the argument {quoted(text.value)}", hint)
    default = parse_default(type_name, rest.part(len(written) + 1), report) if equals else REQUIRED
    return name, Argument(parse_name(name), type_name, default)


def _output(text: Text, report: Report) -> tuple[Text, Output]:
    type_name, rest = _type(text, ("Tensor", "Tensor[]"))
    match = _OUTPUT.fullmatch(rest.value)
    if not match or (match["length"] is not None and type_name == "Tensor"):
        hint = "Write it like Tensor(out) or Tensor[](out){x.size()}, with commas between outputs."
        raise Fault(text, f"cannot read the output {quoted(text.value)}", hint)
    length = " ".join((match["length"] or "").split()) or None
    if match["name"] is None:
        return text, Output("out", type_name, length=length)
    name = rest.part(*match.span("name"))
    return name, Output(parse_name(name), type_name, length=length)


def _type(text: Text, allowed: Iterable[str]) -> tuple[str, Text]:
    """The type that the text starts with, and the rest."""
    match = _TYPE.match(text.value)
    written = text.part(0, match.end()) if match else text
    type_name = "".join(written.value.split())
    if type_name not in allowed:
        hint = did_you_mean(type_name, allowed) or f"The types here are {', '.join(allowed)}."
        raise Fault(written, f"unknown type {quoted(written.value)}", hint)
    return type_name, text.part(len(written.value))
