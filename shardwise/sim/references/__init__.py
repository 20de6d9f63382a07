"""The references of the built-in ops, in the families of `shardwise.rules`.

A large family is a folder. Modules that start with an underscore hold what families share.
"""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from shardwise.sim.reference import REFERENCES, VARIANTS, Reference

__all__: list[str] = []


def find_reference(op: str) -> Reference | None:
    _load()
    return REFERENCES.get(op)


def find_variant(op: str, name: str) -> Callable[..., Any] | None:
    _load()
    return VARIANTS.get((op, name))


@cache
def _load() -> None:
    """Import every family, which declares its references."""
    for module in walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
