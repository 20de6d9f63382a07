"""Traces one of each set of equal blocks of a model, and repeats its calls for the others.

The model's own loop over its layers runs in full. A block's call is skipped only if an earlier
call had equal arguments, and every attribute that the earlier one read is equal in this block.
"""

__all__: list[str] = []
