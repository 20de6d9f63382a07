"""Finds the user's modules and generated packages, given by name or by path."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from shardwise.cli.arguments import path as path_argument
from shardwise.errors import ShardingError

if TYPE_CHECKING:
    from shardwise.engine import Registry


def add_import_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        type=path_argument,
        default=[],
        metavar="MODULE",
        help="a module that defines PyTorch operators, by name or path; may be repeated",
    )


def import_modules(given: Sequence[str]) -> list[str]:
    """Import the modules, and give the names by which other processes can."""
    names = [module_name(each) for each in given]
    for name in names:
        try:
            import_module(name)
        except Exception as error:  # the user's module can raise anything
            frames = traceback.extract_tb(error.__traceback__)
            places = [f"{at.filename}:{at.lineno}: " for at in frames if at.name == "<module>"]
            raise ShardingError(
                f"{''.join(places[:1])}cannot import {name}: {type(error).__name__}: {error}"
            ) from None
    return names


def module_name(given: str) -> str:
    """The name to import a module by. Its root and the current directory go on `sys.path`."""
    _search(Path.cwd())
    if all(part.isidentifier() for part in given.split(".")) and not given.endswith(".py"):
        return given
    path = Path(os.path.abspath(given))
    if not path.exists():
        raise ShardingError(f"{given} is neither a module's name nor an existing path")
    path = path.parent if path.name == "__init__.py" else path
    root = _import_root(path)
    parts = path.relative_to(root).with_name(path.name.removesuffix(".py")).parts
    if not all(part.isidentifier() for part in parts):
        raise ShardingError(f"Python cannot import {given}: name it with letters, digits and _")
    _search(root)
    return ".".join(parts)


def load_registry(package: str | None, op: str = "") -> "Registry":
    """The ops of a generated package, or those of ours among which this op would be."""
    if package is None:
        from shardwise.built_in import registry_for

        return registry_for(op)
    name = _mounted(Path(package)) if Path(package).is_dir() else module_name(package)
    if Path(package).is_dir() and not Path(package, "registry.py").exists():
        raise ShardingError(
            f"cannot import the package {package}: it has no registry.py. Give the directory "
            "that `shardwise generate` wrote."
        )
    try:
        registry: Registry = import_module(f"{name}.registry").OPS
    except (ImportError, SyntaxError, AttributeError) as error:
        raise ShardingError(
            f"cannot import the package {package}: {str(error).replace(name, package)}. Give the "
            "directory that `shardwise generate` wrote, and run where its rules can be imported."
        ) from None
    return registry


def _mounted(directory: Path) -> str:
    """A private name for a package, whose own name may be taken by one that is already imported."""
    path = Path(os.path.abspath(directory))
    _search(Path.cwd())
    _search(_import_root(path))  # for its rules
    name = f"_package_{len(sys.modules)}"
    sys.modules[name] = ModuleType(name)
    sys.modules[name].__path__ = [str(path)]
    return name


def _import_root(path: Path) -> Path:
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    return root


def _search(directory: Path) -> None:
    if sys.path[:1] != [str(directory)]:
        sys.path.insert(0, str(directory))
