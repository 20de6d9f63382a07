"""Matches an op to its rule, runs the rule on a call, and freezes what it describes."""
