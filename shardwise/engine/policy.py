"""Choices among sound answers that belong to the caller rather than to the op."""

from collections.abc import Callable
from typing import NamedTuple

from shardwise.engine.description import Description

__all__ = ["DEFAULT_POLICY", "Policy"]


class Policy(NamedTuple):
    # May an axis become sharded in strides? If not, strides only pass through.
    strides: bool = False
    # May a pending reduction pass through the op?
    carries: bool = True
    # May a device run anything but the plain op?
    variants: bool = True
    # May a factor be sharded on more than one mesh axis?
    several_axes: bool = True
    # Narrows what the rule allows. It is given the description and the direction.
    restrict: Callable[[Description, str], Description] | None = None


DEFAULT_POLICY = Policy()
