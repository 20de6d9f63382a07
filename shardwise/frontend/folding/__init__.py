"""Traces one of each set of equal layers of a model, and replays its calls for the others.

The model's own loop over its layers runs in full. A layer's call is skipped only if an earlier
call had equal arguments, and every attribute that the earlier one read is equal in this layer.

This only saves tracing. The graph has every layer, and `shardwise.graph` finds its repeated blocks
in the same way whatever it came from.
"""

__all__: list[str] = []
