"""Reads the short notation that `cases.text` writes, and that docs/paddle.md uses."""

import json
import re

_TOKEN = re.compile(r"\[([^\]]*)\](?:P(\d+))?|[()]|[^\s()]+")


def parse_case(written):
    rule, direction, mesh, args = written.split(" ", 3)
    sizes = [int(size) for size in mesh.split("x")]
    return {"rule": rule, "direction": direction, "mesh": sizes, "args": _parse(args, _tensor)}


def parse_answer(written):
    inputs, outputs = written.split(" -> ")
    return {"inputs": _parse(inputs, _attribute), "outputs": _parse(outputs, _attribute)}


def _parse(written, read_axes):
    lists = [[]]
    for token in _TOKEN.finditer(written):
        if token[0] == "(":
            lists.append([])
        elif token[0] == ")":
            lists[-2].append(lists.pop())
        elif token[1] is not None:
            axes = token[1].split(",") if token[1] else []
            lists[-1].append(read_axes(axes) | {"partial": _digits(token[2] or "")})
        else:
            lists[-1].append(_scalar(token[0]))
    return lists[0]


def _tensor(axes):
    parts = [axis.partition("@") for axis in axes]
    return {"shape": [int(part[0]) for part in parts], "dims": [_digits(part[2]) for part in parts]}


def _attribute(axes):
    return {"dims": [_digits(axis.strip("-")) for axis in axes]}


def _digits(written):
    return [int(digit) for digit in written]


def _scalar(written):
    try:
        return json.loads(written.lower())
    except ValueError:
        return written
