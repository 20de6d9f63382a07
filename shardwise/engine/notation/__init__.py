"""Rules that are written in the YAML itself, in factor notation."""

from shardwise.engine.notation.kernel import NotationKernel, is_notation, notation_op
from shardwise.engine.notation.parser import NotationError

__all__ = ["NotationError", "is_notation", "notation_op"]

_NotationKernel = NotationKernel  # the name in pickles of release 0.1
