"""Checks answers against the simulation, and describes those that fail."""
