"""In a checkout, this stands in for generator/. In a wheel, that package replaces it."""

from generator import *  # noqa: F403
from generator import __all__ as __all__
