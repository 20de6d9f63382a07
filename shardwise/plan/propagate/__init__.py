"""Chooses how each operation runs, by spreading a layout's annotations over the graph."""
