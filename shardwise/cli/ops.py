"""`shardwise ops`"""

import argparse
from collections.abc import Iterator

from shardwise.cli.arguments import path
from shardwise.cli.importing import load_registry
from shardwise.engine import Op
from shardwise.files import show
from shardwise.schema import REQUIRED, Argument, Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("op", nargs="?", help="an op to show; without it, all are listed")
    parser.add_argument(
        "--package", type=path, help="a generated package to use, by name or directory"
    )


def run(options: argparse.Namespace) -> int:
    registry = load_registry(options.package, options.op or "")
    if options.op is not None:
        show("\n".join(_details(registry.get(options.op))))
        return 0
    width = max(map(len, registry.names()), default=0)
    for name in sorted(registry.names()):
        show(f"{name:{width}}  {_rule(registry.get(name))}")
    return 0


def _details(op: Op) -> Iterator[str]:
    args = ", ".join(map(_declaration, op.schema.args))
    yield f"{op.name}({args}) -> ({', '.join(map(_declaration, op.schema.outputs))})"
    for line in op.schema.description.splitlines():
        yield f"  {line if line.isprintable() else repr(line)}"
    yield f"rule: {_rule(op)}"
    yield f"reverse: {'yes' if op.has_reverse else 'no'}"
    if op.forward:
        yield f"forward: {op.forward.name}"
    if op.backward:
        yield f"backward: {op.backward.name}"


def _declaration(declared: Argument | Output) -> str:
    text = f"{declared.name}: {declared.type}{' | None' if declared.optional else ''}"
    if isinstance(declared, Argument) and declared.default is not REQUIRED:
        return f"{text} = {declared.default!r}"
    return text


def _rule(op: Op) -> str:
    rule = " ".join((op.rule or "").split())
    if not op.is_default:
        return rule
    return f"replicated default (no kernel serves {rule})" if rule else "replicated default"
