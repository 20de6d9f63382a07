"""Finds a built-in op by name. Those of aten.yaml are loaded only when one is asked for."""

from shardwise.engine import Registry

__all__: list[str] = []

ATEN_PREFIX = "aten_"


def registry_for(name: str) -> Registry:
    if name.startswith(ATEN_PREFIX):
        from shardwise.aten.registry import OPS
    else:
        from shardwise.registry import OPS
    return OPS
