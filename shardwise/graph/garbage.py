"""Keeps the garbage collector out of a pass that makes many small objects and few cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

__all__: list[str] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Else a pass sets off full collections, which walk all that PyTorch and the user hold."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
