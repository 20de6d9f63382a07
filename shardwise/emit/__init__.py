"""Writes a plan as the settings of a trainer."""

from shardwise.emit.emitting import TARGETS, Emitted, NotExpressibleError, Screen, emit

__all__ = ["TARGETS", "Emitted", "NotExpressibleError", "Screen", "emit"]
