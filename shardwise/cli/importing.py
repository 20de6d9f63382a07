"""Finds the user's modules and generated packages, given by name or by path."""

import os
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from shardwise.errors import ShardingError

if TYPE_CHECKING:
    from shardwise.engine import Registry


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


def load_registry(package: str | None) -> "Registry":
    """The ops of a generated package, or ours."""
    if package is None:
        from shardwise.registry import OPS

        return OPS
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
