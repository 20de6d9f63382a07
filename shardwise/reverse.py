"""In a checkout, this stands in for generated/reverse.py. In a wheel, that file replaces it."""

from generated.reverse import *  # noqa: F403
from generated.reverse import __all__ as __all__
