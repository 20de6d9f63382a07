"""In a checkout, this stands in for generated/ops.py. In a wheel, that file replaces it."""

from generated.ops import *  # noqa: F403
from generated.ops import __all__ as __all__
