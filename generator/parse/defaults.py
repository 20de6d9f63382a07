"""Argument types, and their defaults, which are C++ text such as `1.0f/8` or `{1, 1}`."""

import ast
import math
import operator
import re
from collections.abc import Callable
from typing import Any

from shardwise import dtypes
from shardwise.errors import ShardingError
from shardwise.number_text import split_number_hint

from ..diagnostics import Fault, Report, Text, quoted
from .splitting import STRING, split

# Each type in Paddle's spelling, and the kind of its value, or of its items.
KINDS = {
    "Tensor": "tensor",
    "int": "int",
    "int64_t": "int",
    "float": "float",
    "double": "float",
    "bool": "bool",
    "str": "str",
    "Scalar": "number",
}
KINDS |= {f"{name}[]": kind for name, kind in KINDS.items()}
KINDS |= {f"Scalar({name})": KINDS[name] for name in ("int", "int64_t", "float", "double")}
KINDS |= {"IntArray": "int", "DataType": "dtype", "Place": "place"}

_EXAMPLES = {
    "int": "an integer, such as -1",
    "float": "a number, such as 1e-5",
    "number": "a number, such as 1.0",
    "bool": "true or false",
    "str": 'text in double quotes, such as "NCHW"',
    "dtype": "a type such as DataType::FLOAT32, or DataType::UNDEFINED",
    "place": "{} or CPUPlace()",
}
_CONSTANTS = {
    "INT_MAX": 2**31 - 1,
    "INT_MIN": -(2**31),
    "INT32_MAX": 2**31 - 1,
    "INT32_MIN": -(2**31),
    "INT64_MAX": 2**63 - 1,
    "INT64_MIN": -(2**63),
    "INFINITY": math.inf,
}
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", '"': '"', "'": "'"}
_ARITHMETIC = re.compile(r"[\w .+\-*/<>()]{1,200}", re.ASCII)
_SUFFIXED = re.compile(r"(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(?:[fF]|[uU]?[lL]{0,2})\b")


def is_list(type_name: str) -> bool:
    return type_name.endswith("[]") or type_name == "IntArray"


def parse_default(type_name: str, text: Text, report: Report) -> object:
    """The Python value. A list is a tuple, a dtype its name, an undefined dtype or place None."""
    kind = KINDS[type_name]
    if kind == "tensor":
        raise Fault(text, "a tensor takes no default", "List it under `optional` instead.")
    if not is_list(type_name):
        return _value(type_name, text, report)
    if text.value.startswith("{") and text.value.endswith("}"):
        if kind != "str" and (hint := split_number_hint(text.value)):
            raise Fault(text, hint)
        return tuple(_value(type_name, item, report) for item in split(text.part(1, -1)))
    message = f"{quoted(text.value)} is not a default of type {type_name}"
    raise Fault(text, message, "Write a list in braces, such as {1, 2} or {}.")


def _value(type_name: str, text: Text, report: Report) -> object:
    kind = KINDS[type_name]
    try:
        return _READERS[kind](text.value)
    except (ValueError, KeyError, SyntaxError, ArithmeticError, ShardingError):
        message = f"{quoted(text.value)} is not a default of type {type_name}"
        fault = Fault(text, message, f"Write {_EXAMPLES[kind]}.")
    if kind == "int" and text.value in ("true", "false"):
        report.tolerate(fault)
        return int(_bool(text.value))
    raise fault


def _bool(text: str) -> bool:
    return {"true": True, "false": False}[text]


def _int(text: str) -> int:
    value = _number(text)
    if not isinstance(value, int) or not -(2**63) <= value < 2**64:
        raise ValueError(text)
    return value


def _scalar(text: str) -> float:
    if text in ("true", "false"):
        return _bool(text)
    return float(_string(text)) if text.startswith('"') else _number(text)


def _string(text: str) -> str:
    if not STRING.fullmatch(text):
        raise ValueError(text)
    return re.sub(r"\\(.)", lambda escape: _ESCAPES[escape[1]], text[1:-1], flags=re.DOTALL)


def _dtype(text: str) -> str | None:
    scope, _, name = text.removeprefix("phi::").partition("::")
    if scope != "DataType":
        raise ValueError(text)
    return None if name == "UNDEFINED" else dtypes.canonical(name.lower())


def _place(text: str) -> str | None:
    return {"{}": None, "CPUPlace()": "cpu", "GPUPlace()": "gpu"}["".join(text.split())]


def _number(text: str) -> float:
    """Python's parser reads C++ arithmetic once the literals have lost their suffixes."""
    text = " ".join(text.split())
    if not _ARITHMETIC.fullmatch(text):
        raise ValueError(text)
    text = _SUFFIXED.sub(r"\1", text)
    if re.search(r"\b\d[\w.]*[g-wyzG-WYZ]", text):  # Python would warn about `1if`
        raise ValueError(text)
    return _evaluate(ast.parse(text, mode="eval").body)


def _evaluate(node: ast.expr) -> float:
    match node:
        case ast.Constant(int() | float() as value) if not isinstance(value, bool):
            return value
        case ast.Name(name):
            return _CONSTANTS[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate(operand)
        case ast.UnaryOp(ast.UAdd(), operand):
            return _evaluate(operand)
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_evaluate(left), _evaluate(right))
    raise ValueError(node)


def _divide(left: float, right: float) -> float:
    if isinstance(left, int) and isinstance(right, int):  # C++ rounds towards zero
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return left / right


def _shift(left: float, right: float) -> float:
    if not (isinstance(left, int) and isinstance(right, int) and right < 64):
        raise ValueError(right)
    return left << right


_OPERATORS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.LShift: _shift,
}
_READERS: dict[str, Callable[[str], Any]] = {
    "int": _int,
    "float": lambda text: float(_number(text)),
    "number": _scalar,
    "bool": _bool,
    "str": _string,
    "dtype": _dtype,
    "place": _place,
}
