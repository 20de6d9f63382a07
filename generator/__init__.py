"""Generates a typed package of sharding rules from op definitions in Paddle's YAML dialect.

loader -> entries -> links -> binding -> render -> output; `pipeline` runs them in turn.
"""

from .diagnostics import GenerationError
from .pipeline import Outcome, generate
from .starter import start_project

__all__ = ["GenerationError", "Outcome", "generate", "start_project"]
