"""The references of the built-in ops, in the families of `shardwise.rules`.

A large family is a folder. Modules that start with an underscore hold what families share.
"""

from importlib import import_module
from pkgutil import walk_packages

__all__: list[str] = []


def load() -> None:
    """Import every family, which registers its references."""
    for module in walk_packages(__path__, f"{__name__}."):
        import_module(module.name)
