"""Checks entries against each other and against the rules, and binds each op to its kernel."""
