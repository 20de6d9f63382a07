"""Generates a typed package of sharding rules from op definitions in Paddle's YAML dialect.

parse -> check -> emit -> output; `pipeline` runs them in turn.
"""

from . import _moved  # noqa: F401
from .diagnostics import GenerationError
from .pipeline import Outcome, generate
from .starter import start_project

__all__ = ["GenerationError", "Outcome", "generate", "start_project"]
