"""Imports point one way, between packages and between files. Those inside functions count too."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
VALUES = "errors memo moved dtypes cuts spec number_text spec_text mesh schema scratch files"
# A part imports only from itself and from earlier lines.
LAYERS = [
    "values",
    "resharding",
    "shardwise engine",
    "rules",
    "aten",
    "generated generator",
    "graph compat exchange",
    "plan targets",
    "frontend sim cost",
    "emit",
    "verify torch search",
    "cli",
    "__main__",
]
HEIGHTS = {part: height for height, line in enumerate(LAYERS) for part in line.split()}
PARTS = {
    **{f"shardwise.{name}": "values" for name in VALUES.split()},
    **{f"shardwise.{name}": "generated" for name in ("ops", "reverse", "registry", "built_in")},
    "shardwise.plan.frontend": "frontend",  # a released import path
    "generator.__main__": "__main__",
}
# A mesh makes specs, and a spec has a mesh. This half is for the type checker alone.
FOR_ANNOTATIONS = ("shardwise.spec", "shardwise.mesh")


def part_of(module):
    top, *rest = module.split(".")
    return PARTS.get(module) or (rest[0] if top == "shardwise" and rest else top)


def imported(source, package, modules):
    """Those of the modules that a source imports."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield from [name for name in (f"{base}.{alias.name}", base) if name in modules][:1]


@cache
def imports():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for top in ("shardwise", "generated", "generator")
        for path in (ROOT / top).rglob("*.py")
    }
    found = {}
    for module, path in paths.items():
        package = ".".join(path.relative_to(ROOT).parent.parts)
        targets = imported(path.read_text(encoding="utf-8"), package, paths)
        found[module] = {target for target in targets if (module, target) != FOR_ANNOTATIONS}
    return found


def test_every_way_to_write_an_import_is_seen():
    source = "import a.b, os\nfrom a import c, name\nfrom .d import x\ndef f():\n from .. import e"
    modules = {"a", "a.b", "a.c", "a.p.d", "a.e"}
    assert set(imported(source, "a.p", modules | {"a.unused"})) == modules


def test_every_package_has_a_layer_and_a_place_in_the_manual():
    assert set(map(part_of, imports())) == set(HEIGHTS)
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    packages = [path.parent.name for path in (ROOT / "shardwise").glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}/`" not in page] == []


def test_a_package_imports_only_from_lower_layers():
    upward = [
        (module, target)
        for module, targets in imports().items()
        for target in targets
        if part_of(target) != part_of(module)
        if HEIGHTS[part_of(target)] >= HEIGHTS[part_of(module)]
    ]
    assert upward == []


@pytest.mark.parametrize("depth", [None, 3], ids=["files", "folders"])
def test_imports_make_no_circle(depth):
    sorter = TopologicalSorter()
    for module, targets in imports().items():
        own, *others = [tuple(name.split(".")[:depth]) for name in (module, *targets)]
        sorter.add(own, *set(others) - {own})
    assert list(sorter.static_order())  # or a CycleError, which names the circle
