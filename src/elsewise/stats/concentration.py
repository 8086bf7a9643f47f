"""Bounds on a mean that hold at every sample size."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp

# Stakes from nearly all down to what suits a trillion rows, each with an equal share of the purse.
_STAKES = np.array([0.95, 0.8, *(0.5 ** np.arange(1, 21))])
_CURVATURE = -_STAKES - np.log1p(-_STAKES)


def bernstein_margin(variance: float, span: float, n: int, delta: float) -> float:
    """Maurer and Pontil (2009). ``variance`` is the mean's, and ``span`` the range of one term."""
    level = math.log(2 / delta)
    return math.sqrt(2 * variance * level) + 7 * span * level / (3 * (n - 1))


def sequence_lower_bound(
    sums: Callable[[float], tuple[float, float]], mean: float, delta: float
) -> float:
    """A bound on the mean of non-negative terms that holds at all times at once.

    For a supposed mean, ``sums`` gives the sum of the bets ``term / supposed - 1`` and of their
    squares. A gambler who stakes a share ``s`` on each ends with at least
    ``exp(s sum - curvature(s) squares)`` (Fan, Grama and Liu, 2015), whatever their order. If the
    supposition were true, her wealth would ever reach ``1 / delta`` with a chance below ``delta``.
    """

    def surprise(supposed: float) -> float:
        total, squares = sums(supposed)
        log_wealth = logsumexp(_STAKES * total - _CURVATURE * squares) - math.log(len(_STAKES))
        return float(log_wealth) + math.log(delta)

    # The guaranteed wealth falls again far from the data, though the real one only grows.
    for supposed in mean * (1 - np.geomspace(1e-9, 0.999, 120)) if mean > 0 else ():
        if surprise(supposed) > 0:
            return float(brentq(surprise, supposed, mean))
    return 0.0
