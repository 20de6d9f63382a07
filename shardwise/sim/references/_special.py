"""Special functions that NumPy lacks. Outside their domains they give NaN."""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from shardwise.sim.reference import Array

_SHIFT = 12  # the asymptotic series below are exact to 1e-12 from here on


def _on_arrays(
    function: Callable[[float], float], at_poles: Callable[[float], float] = lambda _: math.nan
) -> Callable[[Array], Array]:
    def total(value: float) -> float:
        try:
            return function(value)
        except ValueError:
            return at_poles(value)
        except OverflowError:
            return math.inf

    return np.vectorize(total, otypes=[np.float64])


erf = _on_arrays(math.erf)
erfinv = _on_arrays(
    lambda value: NormalDist().inv_cdf((value + 1) / 2) / math.sqrt(2),
    lambda value: value * math.inf if abs(value) == 1 else math.nan,
)
lgamma = _on_arrays(math.lgamma, lambda _: math.inf)


def sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def digamma(x: Array) -> Array:
    """For x > 0, by recurrence from the series at a larger argument."""
    far = x + _SHIFT
    series = np.polyval([1 / 240, -1 / 252, 1 / 120, -1 / 12, 0], far**-2.0)
    return np.asarray(np.log(far) - 0.5 / far + series - sum(1 / (x + k) for k in range(_SHIFT)))


def trigamma(x: Array) -> Array:
    """The derivative of digamma, for x > 0."""
    far = x + _SHIFT
    series = np.polyval([-1 / 30, 1 / 42, -1 / 30, 1 / 6, 1], far**-2.0) / far
    return np.asarray(0.5 / far**2 + series + sum((x + k) ** -2.0 for k in range(_SHIFT)))
