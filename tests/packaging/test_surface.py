"""A program written against a release keeps working, so the public surface may only grow."""

import json
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest

from shardwise.cli import main
from tests.packaging import command_surface, python_surface
from tests.packaging.record import COMMAND_LINE, describe

EXTRAS = ("black", "jax", "jinja2", "numpy", "paddle", "torch", "transformers", "yaml")

RELEASED = defaultdict(dict)  # by release and module, and then by name
for record in sorted(Path(__file__).with_name("released").glob("*.jsonl")):
    for module, name, description in map(json.loads, record.read_bytes().splitlines()):
        RELEASED[record.stem, module][name] = description


def imported(module):
    """Only a missing extra is a reason to skip."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        pytest.skip(f"needs {error.name}")


def breaks(release, module):
    now = imported(module)
    for name, old in RELEASED[release, module].items():
        if not hasattr(now, name):
            yield f"{name} is gone"
            continue
        if old["in __all__"] and name not in getattr(now, "__all__", [name]):
            yield f"{name} has left __all__"
        if "same as" in old:
            other_module, other_name = old["same as"]
            old = RELEASED[release, other_module][other_name]
            other = getattr(imported(other_module), other_name, None)
            if "members" in old and getattr(now, name) is not other:
                yield f"{name} is no longer the class {other_module}.{other_name}"
        new = describe(module.replace("generated.", "shardwise."), name)
        yield from python_surface.breaks(name, old, new)


@pytest.mark.parametrize(("release", "module"), [key for key in RELEASED if key[1] != COMMAND_LINE])
def test_a_released_module_gives_what_it_gave(release, module):
    assert list(breaks(release, module)) == []


@pytest.mark.parametrize(
    ("release", "command"),
    [(key[0], command) for key in RELEASED if key[1] == COMMAND_LINE for command in RELEASED[key]],
)
def test_a_released_command_line_means_what_it_meant(release, command):
    old = RELEASED[release, COMMAND_LINE][command]
    assert list(command_surface.breaks(main, command.split(), old)) == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda patch: patch.delattr("shardwise.plan.model.Move"), "Move is gone"),
        (lambda patch: patch.setattr("shardwise.plan.model.__all__", []), "Move has left __all__"),
        (
            lambda patch: patch.setattr("shardwise.plan.model.Move", type("Move", (), {})),
            "Move is no longer the class shardwise.plan.Move",
        ),
    ],
)
def test_the_guard_sees_a_name_go(change, message, monkeypatch):
    change(monkeypatch)
    assert message in breaks("7feb0df", "shardwise.plan.model")
