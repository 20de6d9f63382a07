"""The references of the built-in ops, one module per family."""

from importlib import import_module
from pkgutil import iter_modules

__all__: list[str] = []


def load() -> None:
    """Import every family, which registers its references."""
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
