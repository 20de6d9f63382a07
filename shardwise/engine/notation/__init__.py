"""Rules that are written in the YAML itself, in factor notation."""

from shardwise.engine.notation.kernel import NotationKernel, is_notation, notation_of, notation_op
from shardwise.engine.notation.syntax import Notation, NotationError

__all__ = ["Notation", "NotationError", "is_notation", "notation_of", "notation_op"]

_NotationKernel = NotationKernel  # the name in pickles of release 0.1
