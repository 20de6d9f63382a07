"""Logs each answer's explanation at debug level, at almost no cost while that level is off.

Importing `logging` would be a fifth of start-up, and no level is on before it is imported.
"""

import sys
from functools import cache
from typing import Any

from shardwise.engine.dispatch.result import Result

__all__: list[str] = []

_DEBUG = 10

# Globals for compiled code, which may skip `logged` whenever `is_logging(PROBE)` is False.
GLOBALS: dict[str, Any] = {"is_logging": sys.modules.__contains__, "PROBE": "logging"}


def logged(result: Result[Any, Any]) -> Result[Any, Any]:
    if "logging" in sys.modules and _logger().isEnabledFor(_DEBUG):
        _logger().debug("%s", result.explain())
    return result


@cache
def _logger() -> Any:
    import logging

    logger = logging.getLogger("shardwise")
    # A logger remembers which levels are on. Without that, every call asks it.
    GLOBALS.update(is_logging=getattr(logger, "_cache", {}).get, PROBE=_DEBUG)
    return logger
