"""`shardwise infer`"""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import Any

from shardwise.cli.arguments import path
from shardwise.cli.importing import load_registry
from shardwise.cli.words import doubts, read_call
from shardwise.engine import Op, Result
from shardwise.errors import ShardingError
from shardwise.files import show
from shardwise.mesh import Mesh
from shardwise.spec import TensorSpec

_JSON_VERSION = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        'example: shardwise infer matmul "[64@dp,1024@tp]" "[1024@tp,4096]" --mesh dp=2,tp=4'
    )
    parser.add_argument("op", help="the op's name; `shardwise ops` lists them")
    parser.add_argument(
        "words",
        nargs="*",
        default=[],
        metavar="ARGUMENT",
        help='a tensor such as "bf16[8@dp,512]{tp:sum}", none, or name=value',
    )
    parser.add_argument("--mesh", required=True, help="the mesh's axes, such as dp=2,tp=4")
    parser.add_argument(
        "--reverse", action="store_true", help="infer the inputs from outputs, given as name=TENSOR"
    )
    parser.add_argument("--explain", action="store_true", help="say why each tensor changed")
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    parser.add_argument(
        "--package", type=path, help="a generated package to use, by name or directory"
    )


def run(options: argparse.Namespace) -> int:
    op = load_registry(options.package, options.op).get(options.op)
    mesh = Mesh.from_string(options.mesh)
    keywords = read_call(op.schema, options.words, mesh, options.reverse)
    for doubt in doubts(options.words):
        print(f"shardwise infer: warning: {doubt}", file=sys.stderr)
    if not options.reverse:
        result = op.infer(op.bind(**keywords), mesh)
    elif op.reverse is not None:
        result = op.reverse(**keywords)
    else:
        raise ShardingError(f"{op.name} has no reverse: only forward ops with a rule do")
    if options.json:
        show(json.dumps(_document(op, mesh, result, options), indent=2))
    else:
        show(result.explain() if options.explain else "\n".join(_lines(result, keywords)))
    return 0


def _lines(result: Result[Any, Any], given: dict[str, Any]) -> Iterator[str]:
    yield "inputs"
    for name, value in result.inputs._asdict().items():
        required, before = _text(value), _text(given.get(name))
        yield f"  {name}: {required}" + ("" if required == before else f"  (given {before})")
    yield "outputs"
    for name, value in result.outputs._asdict().items():
        yield f"  {name}: {_text(value)}"


def _text(value: object) -> str:
    if isinstance(value, tuple | list):
        return "; ".join(map(_text, value))
    return "none" if value is None else str(value)


def _document(
    op: Op, mesh: Mesh, result: Result[Any, Any], options: argparse.Namespace
) -> dict[str, object]:
    return {
        "version": _JSON_VERSION,
        "op": op.name,
        "rule": None if op.is_default else op.rule,
        "direction": "reverse" if options.reverse else "forward",
        "mesh": dict(mesh.axes),
        "inputs": {name: _json(value) for name, value in result.inputs._asdict().items()},
        "outputs": {name: _json(value) for name, value in result.outputs._asdict().items()},
        **({"explanation": result.explain()} if options.explain else {}),
    }


def _json(value: TensorSpec | tuple[TensorSpec, ...] | None) -> object:
    if not isinstance(value, TensorSpec):
        return None if value is None else [_json(item) for item in value]
    return {
        "spec": str(value),
        "shape": value.shape,
        "dtype": value.dtype,
        "dims": value.cuts,
        "partial": dict(value.partial),
    }
