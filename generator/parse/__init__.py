"""Reads YAML files into entries, checking all that one entry can tell."""
