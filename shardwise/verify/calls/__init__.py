"""The calls that a rule is asked: examples with data, their layouts, and smaller versions."""
