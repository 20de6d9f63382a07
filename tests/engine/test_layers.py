"""Imports point one way: values <- engine <- rules <- generated <- tools <- command line."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = [
    "errors memo moved dtypes cuts spec number_text spec_text mesh schema scratch files",
    "resharding __init__",
    "engine",
    "rules",
    "generated ops reverse registry",
    "generator sim verify graph frontend plan compat exchange torch",
    "cli",
]
LAYER_OF = {name: height for height, names in enumerate(LAYERS) for name in names.split()}
SOURCES = sorted(
    p
    for top in ("shardwise", "generated", "generator")
    for p in (ROOT / top).rglob("*.py")
    if p.name != "__main__.py"
)


def part_of(module):
    top, *rest = module.split(".")
    return top if top != "shardwise" else rest[0] if rest else "__init__"


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module == "shardwise":
            modules = [
                f"shardwise.{a.name}" if a.name in LAYER_OF else "shardwise" for a in node.names
            ]
        else:
            modules = [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
        yield from (
            part_of(m)
            for m in modules
            if m.split(".")[0] in ("shardwise", *LAYER_OF.keys() & {"generated", "generator"})
        )


@pytest.mark.parametrize("layer", range(len(LAYERS)), ids=LAYERS)
def test_no_module_imports_from_a_higher_layer(layer):
    parts = {
        path: part_of(".".join(path.relative_to(ROOT).with_suffix("").parts)) for path in SOURCES
    }
    members = [path for path, part in parts.items() if LAYER_OF[part] == layer]
    assert members
    upward = [
        (p.name, part) for p in members for part in imported_parts(p) if LAYER_OF[part] > layer
    ]
    assert upward == []
