"""In a checkout, this stands in for generated/registry.py. In a wheel, that file replaces it."""

from generated.registry import *  # noqa: F403
from generated.registry import __all__ as __all__
