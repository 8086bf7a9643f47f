"""L-BFGS with a diagonal preconditioner.

SciPy's spends longer on its own bookkeeping than our kernels do on a gradient, and its strong
Wolfe search stalls at the kinks of a clipped objective. This one uses the weak Wolfe conditions
with bisection (Lewis and Overton, 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from elsewise.core.errors import DivergenceError
from elsewise.core.types import Array
from elsewise.learning.kernels import compiled

Function = Callable[[Array], tuple[float, Array]]

_DECREASE, _CURVATURE, _MAX_TRIALS = 1e-4, 0.9, 25


@dataclass(frozen=True)
class Stopping:
    """Stop once ``patience`` steps in a row each gain less than ``tolerance``, relatively."""

    tolerance: float = 1e-5
    max_iterations: int = 200
    memory: int = 10
    patience: int = 2
    floor: float = 1e-2  # values below it count as this large


@compiled
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compiled
def _direction(
    gradient: Array, diagonal: Array, steps: Array, changes: Array, rho: Array, n_pairs: int
) -> Array:
    """The two-loop recursion, over a ring of the latest pairs."""
    memory = len(rho)
    direction, alpha = -gradient, np.zeros(memory)
    oldest = max(n_pairs - memory, 0)
    for pair in range(n_pairs - 1, oldest - 1, -1):
        slot = pair % memory
        alpha[slot] = amount = rho[slot] * _dot(steps[slot], direction)
        for i in range(len(direction)):
            direction[i] -= amount * changes[slot, i]
    latest = (n_pairs - 1) % memory
    direction *= diagonal / (rho[latest] * _dot(changes[latest], changes[latest] * diagonal))
    for pair in range(oldest, n_pairs):
        slot = pair % memory
        amount = alpha[slot] - rho[slot] * _dot(changes[slot], direction)
        for i in range(len(direction)):
            direction[i] += amount * steps[slot, i]
    return direction


def minimise(
    function: Function, start: Array, stopping: Stopping, curvature: Array | float = 1.0
) -> Array:
    """``curvature`` is a guess at the Hessian's diagonal, up to a factor."""

    def flat(point: Array) -> tuple[float, Array]:
        value, gradient = function(point.reshape(start.shape))
        return value, gradient.ravel()

    point = start.astype(np.float64).ravel()
    diagonal = (np.ones(start.shape) / curvature).ravel()
    value, gradient = flat(point)
    if not (np.isfinite(value) and np.isfinite(gradient).all()):
        raise DivergenceError(
            "The learner diverged: its objective is not finite, so there is no policy. "
            "Try a larger l2 penalty or a smaller clip."
        )
    steps, changes = np.empty((2, stopping.memory, point.size))
    rho, n_pairs, n_idle = np.zeros(stopping.memory), 0, 0
    for _ in range(stopping.max_iterations):
        if n_pairs:
            direction = _direction(gradient, diagonal, steps, changes, rho, n_pairs)
        else:
            direction = -gradient * diagonal
            direction /= max(np.sqrt(direction @ (direction / diagonal) * diagonal.min()), 1e-300)
        found = _line_search(flat, point, value, float(gradient @ direction), direction)
        if found is None:
            break
        step, change, gain = found[0] - point, found[2] - gradient, value - found[1]
        point, value, gradient = found
        if (bend := step @ change) > 1e-100 and change @ change > 1e-200:
            slot = n_pairs % stopping.memory
            steps[slot], changes[slot], rho[slot] = step, change, 1 / bend
            n_pairs += 1
        is_idle = gain <= stopping.tolerance * max(abs(value), stopping.floor)
        n_idle = n_idle + 1 if is_idle else 0
        if n_idle >= stopping.patience:
            break
    return point.reshape(start.shape)


def _line_search(
    function: Function, point: Array, value: float, slope: float, direction: Array
) -> tuple[Array, float, Array] | None:
    short, long, size, best = 0.0, np.inf, 1.0, None
    for _ in range(_MAX_TRIALS):
        # Float32 products cannot resolve a smaller gain than this.
        if not -size * slope > 1e-9 * abs(value):
            break
        trial = point + size * direction
        trial_value, gradient = function(trial)
        trial_slope = gradient @ direction
        if not (trial_value <= value + _DECREASE * size * slope and np.isfinite(trial_slope)):
            long = size
        else:
            best, short = (trial, trial_value, gradient), size
            if trial_slope >= _CURVATURE * slope:
                break
        size = 4 * size if np.isinf(long) else (short + long) / 2 if short else long / 4
    return best


def penalised(function: Function, l2: Array | float, anchor: Array | float = 0.0) -> Function:
    """Add ``sum(l2 * (theta - anchor)^2) / 2``."""

    def total(theta: Array) -> tuple[float, Array]:
        value, gradient = function(theta)
        distance = theta - anchor
        pull = l2 * distance
        return value + float(np.vdot(pull, distance)) / 2, gradient + pull

    return total
