"""Traces a live module, with all that an export alone would lose of it."""
