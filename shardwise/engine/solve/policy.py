"""Choices among sound answers that belong to the caller rather than to the op."""

from collections.abc import Callable
from typing import NamedTuple

from shardwise.engine.solve.problem import Claim, Problem

__all__ = ["DEFAULT_POLICY", "Policy"]


class Policy(NamedTuple):
    # May an axis become sharded in strides? If not, strides only pass through.
    strides: bool = False
    # May a pending reduction pass through the op?
    carries: bool = True
    # May a device run anything but the plain op?
    variants: bool = True
    # The last two are for the Paddle drop-in: problems are private.
    # Narrows the problem before it is solved.
    narrow: Callable[[Problem], None] | None = None
    # Resolves conflicts in the engine's place. Only sound shardings are granted, whatever it asks.
    claims: Callable[[Problem], list[Claim]] | None = None


DEFAULT_POLICY = Policy()
