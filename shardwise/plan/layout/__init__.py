"""Layouts: how they are written and read, and what they fix in a graph."""

from shardwise.plan.layout.layout import Layout

__all__ = ["Layout"]
