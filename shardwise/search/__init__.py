"""Finds how to shard a model. It needs the `search` extra."""

from shardwise.search.inner.problem import FoundLayout
from shardwise.search.inner.search import find_layout

__all__ = ["FoundLayout", "find_layout"]
