"""Each kind of break is planted in a small program, and the guard must name it."""

import sys
from types import ModuleType

import pytest

from tests.packaging import command_surface, python_surface

LIBRARY = """
import enum
from dataclasses import dataclass, field
from typing import NamedTuple

UNKNOWN = "?"

class Error(ValueError): ...

class Kind(enum.Enum):
    SUM = "sum"
    MAX = "max"

class Link(NamedTuple):
    latency: float = 1.0; bandwidth: float = 1.0

@dataclass
class Plan:
    graph: str; mesh: str
    links: dict = field(default_factory=dict)

class Graph:
    def __init__(self, name, registry): self.title = name
    def __len__(self): ...
    def save(self, path, indent=0): ...
    @staticmethod
    def load(path): ...
    @property
    def loss(self): ...

def make_plan(graph, layout=None, *, train=False, link=Link()): ...
def call(op, *args): ...
"""

COMMAND = """
import argparse

def main(words):
    if words[0] not in ("plan",):
        return 2
    parser = argparse.ArgumentParser()
    parser.add_argument("model")
    parser.add_argument("more", nargs="*", default=[])
    parser.add_argument("--mesh", action="append", required=True)
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--device-memory")
    parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam")
    parser.parse_intermixed_args(words[1:])
"""


@pytest.fixture
def versions(monkeypatch):
    def load(name, source):
        monkeypatch.setitem(sys.modules, name, ModuleType(name))
        exec(source, vars(sys.modules[name]))
        return vars(sys.modules[name])

    def both(source, before, after):
        assert source.count(before) == 1
        return load("released", source), load("moved", source.replace(before, after))

    return both


@pytest.fixture
def library_breaks(versions):
    def find(before, after):
        old, new = versions(LIBRARY, before, after)
        names = "UNKNOWN", "Error", "Kind", "Link", "Plan", "Graph", "make_plan", "call"
        return [
            found
            for name in names
            for found in python_surface.breaks(
                name, python_surface.describe(old[name]), python_surface.describe(new[name])
            )
        ]

    return find


@pytest.fixture
def command_breaks(versions):
    def find(before, after):
        old, new = versions(COMMAND, before, after)
        described = command_surface.describe(old["main"], ["plan"])
        return list(command_surface.breaks(new["main"], ["plan"], described))

    return find


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (
            "latency: float = 1.0; bandwidth",
            "bandwidth: float = 1.0; latency",
            "Link: its fields were ['latency', 'bandwidth']",
        ),
        ("graph: str; mesh: str", "mesh: str; graph: str", "Plan: its fields were"),
        ("name, registry)", "registry, name)", "Graph: position 0 was name, and is registry"),
        ("class Link(NamedTuple)", "@dataclass\nclass Link", "tuple is no longer among its bases"),
        ("layout=None", "layout", "the default of layout was None, and is gone"),
        ("train=False", "train=True", "the default of train was False, and is True"),
        ("indent=0", "indent", "Graph.save: the default of indent was 0, and is gone"),
        (" = field(default_factory=dict)", "", "Plan: the default of links was {}, and is gone"),
        ("default_factory=dict", "default_factory=list", "the default of links was {}, and is []"),
        ("link=Link()", "link=Link(2.0)", "the default of link was Link(), and is Link(latency"),
        ("train=False", "train=False, device", "make_plan: device is new and required"),
        ("mesh: str", "mesh: str; device: str", "Plan: device is new and required"),
        ("layout=None, *,", "*, layout=None,", "was positional or keyword, and is keyword-only"),
        ("(graph, layout", "(graph, /, layout", "and is positional-only"),
        ("(graph, layout", "(model, layout", "the parameter graph is gone"),
        ("graph, layout=None", "graph, mesh=None, layout=None", "position 1 was layout"),
        ("op, *args", "op, name=None, *args", "position 1 was *args"),
        ("op, *args", "op", "variadic positional is gone"),
        ('    MAX = "max"\n', "", "MAX='max' is no longer among its enum members"),
        ('"max"', '"maximum"', "MAX='max' is no longer among its enum members"),
        ("Error(ValueError)", "Error(Exception)", "ValueError is no longer among its bases"),
        ("self.title", "self._title", "Graph.title is gone"),
        ("__len__", "size", "Graph.__len__ is gone"),
        ("    @property\n", "", "Graph.loss: its kind was attribute, and is method"),
        ("@staticmethod\n    def load(", "def load(self, ", "its kind was class method"),
        ('"?"', '"unknown"', "UNKNOWN: its value was '?'"),
    ],
)
def test_a_break_of_the_library_is_named(before, after, message, library_breaks):
    assert message in "\n".join(library_breaks(before, after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("train=False", "train=False, device=None"),
        ("layout=None", "layout=None, device=None"),
        ("name, registry)", "name, registry=None)"),
        ("bandwidth: float = 1.0", "bandwidth: float = 1.0; hops: int = 1"),
        ('MAX = "max"', 'MAX = "max"; MIN = "min"'),
        ("@staticmethod\n    def load(", "@classmethod\n    def load(cls, "),
        ("class Graph:", "class Graph:\n    pass\nclass Graph(Graph):"),
    ],
)
def test_the_library_may_grow_and_move(before, after, library_breaks):
    assert library_breaks(before, after) == []


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        ('("plan",)', '("search",)', "shardwise plan: it is gone"),
        ('"--train"', '"--backward"', "--train: it is no longer accepted"),
        ('"--train"', '"--training"', "--train: it is no longer accepted"),
        ('"store_true"', '"store"', "--train: it is no longer accepted"),
        ('"adam", "sgd"', '"adam"', "--optimizer sgd: it is no longer a choice"),
        ('default="adam"', 'default="sgd"', "its default was 'adam', and is sgd"),
        ('"append"', '"store"', "--mesh: it can no longer be repeated"),
        ('"--device-memory"', '"--device-memory", required=True', "needs more arguments"),
        ('nargs="*"', 'nargs="?"', "it no longer takes"),
        ("ArgumentParser()", "ArgumentParser(allow_abbrev=False)", "--tr: it no longer means"),
        (
            '"model")',
            '"model"); parser.add_argument("--trainer")',
            "--tr: it no longer means --train",
        ),
        (
            '"model")',
            '"model"); parser.add_argument("--device")',
            "--device: it no longer means --device-memory",
        ),
    ],
)
def test_a_break_of_the_command_line_is_named(before, after, message, command_breaks):
    assert message in "\n".join(command_breaks(before, after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"model")', '"model"); parser.add_argument("--zero")'),
        ('"adam", "sgd"', '"adam", "sgd", "lion"'),
        (
            'add_argument("--train",',
            'add_argument("--trainer"); '
            'parser.add_argument("--train", "--t", "--tr", "--tra", "--trai",',
        ),
    ],
)
def test_the_command_line_may_grow(before, after, command_breaks):
    assert command_breaks(before, after) == []
