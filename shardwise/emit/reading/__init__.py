"""Reads from a plan's specs how it uses its mesh."""
