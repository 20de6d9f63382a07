"""What must hold for any input to the parsers. The property tests call these checks.

To fuzz one with atheris: python -m tests.generator.fuzz signature -max_total_time=60
"""

import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from generator.diagnostics import Fault, GenerationError, Place, Report, Source, Text
from generator.parse.signature import parse_args, parse_forward, parse_outputs, parse_pairs
from generator.pipeline import analyse
from shardwise import Mesh, ShardingError
from shardwise.engine.notation import notation_op
from shardwise.schema import Argument, Output, Schema

MESH = Mesh(dp=2, tp=4)


def text_of(value):
    return Text(value, Place(Source("ops.yaml", value.split("\n")), 0, 0), value).part(0)


def check_signature(value):
    for parse in (parse_args, parse_outputs, parse_forward, lambda text, _: parse_pairs(text)):
        report = Report()
        try:
            parse(text_of(value), report)
        except Fault as fault:
            report.error(fault)
        for fault in report.errors:
            assert fault.show("error").startswith("ops.yaml:")


def check_spec(text):
    try:
        spec = MESH.parse(text)
    except ShardingError:
        return
    assert MESH.parse(str(spec)) == spec


def check_notation(text):
    args = (Argument("x", "Tensor"), Argument("y", "Tensor"), Argument("h", "int", 2))
    x, y = MESH.parse("[4@dp, 8@tp]"), MESH.parse("[8]")
    with suppress(ShardingError):
        result = notation_op(Schema("f", args, (Output("out"),)), text)(x, y)
        assert (result.inputs.x.shape, result.inputs.y.shape) == (x.shape, y.shape)
        assert result.explain()


def check_yaml(data):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "ops.yaml")
        path.write_bytes(data)
        try:
            analyse([path], [], Report())
        except GenerationError as error:
            assert str(error).startswith(f"{path}:")


if __name__ == "__main__":
    import atheris

    target, ours = sys.argv.pop(1), ("generator", "shardwise")
    for name in [name for name in sys.modules if name.startswith(ours)]:
        del sys.modules[name]  # to import it again, instrumented
    with atheris.instrument_imports(include=ours):
        check = getattr(import_module("tests.generator.fuzz"), f"check_{target}")
    decode = bytes if target == "yaml" else lambda data: data.decode(errors="ignore")
    atheris.Setup(sys.argv, lambda data: check(decode(data)))
    atheris.Fuzz()
