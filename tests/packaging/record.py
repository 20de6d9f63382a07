"""Prints the public surface of the shardwise that is imported. It needs every extra.

At a release: `python -m tests.packaging.record > tests/packaging/released/COMMIT.jsonl`.
A record is never written again.
"""

import json
import pkgutil
from importlib import import_module

from tests.packaging import command_surface, python_surface

COMMAND_LINE = "command line"


def describe(module, name):
    value = getattr(import_module(module), name)
    found = python_surface.describe(value)
    if module in ("shardwise.ops", "shardwise.reverse"):  # results are read by these names
        outputs = import_module("shardwise.registry").get(name).schema.outputs
        found["outputs"] = [output.name for output in outputs]
    return found


def _public_names():
    """Each `__all__`, and the kernels, which generated packages import from where they are."""
    modules = ["shardwise", "generator"]
    for package in "shardwise", "generated":
        found = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
        modules += [each.name for each in found if not each.name.endswith("__main__")]
    for module in sorted(modules, key=lambda name: (name.startswith("gen"), name)):
        for name in getattr(import_module(module), "__all__", ()):
            yield module, name, True
    for kernel in import_module("shardwise.rules").KERNELS:
        yield kernel.module, kernel.attribute, False


def _lines():
    first_names = {}
    for module, name, is_in_all in _public_names():
        value = getattr(import_module(module), name)
        first = first_names.setdefault(id(value), (module, name))
        is_repeated = callable(value) and first != (module, name)
        found = {"same as": first} if is_repeated else describe(module, name)
        yield module, name, found | {"in __all__": is_in_all}
    cli = import_module("shardwise.cli")
    for command in "", *cli._COMMANDS:
        yield COMMAND_LINE, command, command_surface.describe(cli.main, command.split())


if __name__ == "__main__":
    for line in _lines():
        print(json.dumps(line, separators=(",", ":")))
