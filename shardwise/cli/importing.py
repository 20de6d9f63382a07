"""Finds the user's modules and generated packages, given by name or by path."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from shardwise.errors import ShardingError

if TYPE_CHECKING:
    from shardwise.engine import Registry


def module_name(given: str) -> str:
    """The name to import a module by. Its place is put on `sys.path`.

    As with `python -m`, that place is the current directory, if the module can be reached from it.
    """
    _search(Path.cwd())
    if all(part.isidentifier() for part in given.split(".")) and not given.endswith(".py"):
        return given
    path = Path(os.path.abspath(given))
    if not path.exists():
        raise ShardingError(f"{given} is neither a module's name nor an existing path")
    path = path.parent if path.name == "__init__.py" else path
    root = path.parent
    while (root / "__init__.py").exists() and root != root.parent:
        root = root.parent
    parts = path.relative_to(root).with_name(path.name.removesuffix(".py")).parts
    if not all(part.isidentifier() for part in parts):
        raise ShardingError(f"Python cannot import {given}: name it with letters, digits and _")
    _search(root)
    return ".".join(parts)


def load_registry(package: str | None) -> "Registry":
    """The ops of a generated package, or ours."""
    name = "shardwise" if package is None else module_name(package)
    try:
        module = import_module(f"{name}.registry")
    except ImportError as error:
        if package is None:
            raise
        raise ShardingError(
            f"cannot import the package {package}: {error}. Give the directory that `shardwise "
            "generate` wrote, and run where its rules can be imported."
        ) from None
    if not hasattr(module, "OPS"):
        raise ShardingError(f"{package} is not a package that `shardwise generate` wrote")
    registry: Registry = module.OPS
    return registry


def _search(directory: Path) -> None:
    if sys.path[:1] != [str(directory)]:
        sys.path.insert(0, str(directory))
