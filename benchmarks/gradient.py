"""One POEM objective and gradient, against the two matrix products that it cannot do without.

Usage: python benchmarks/gradient.py
"""

import timeit

import numpy as np
from scipy.special import log_softmax

from elsewise.actions.spaces import OneOf
from elsewise.learning import kernels
from elsewise.learning.dataset import Dataset
from elsewise.learning.losses import Counterfactual
from elsewise.learning.objectives import PenalisedIPS
from elsewise.learning.problem import Problem, one_blas_thread
from elsewise.policies.design import Design

N_ROWS, N_FEATURES, N_ACTIONS, BLOCK = 400_000, 64, 32, 1024


def main():
    rng = np.random.default_rng(0)
    design = Design.of(N_ROWS, [rng.normal(size=(N_ROWS, N_FEATURES - 1))], [])
    action, reward = rng.integers(N_ACTIONS, size=N_ROWS), rng.normal(size=N_ROWS)
    log_propensity, ones = np.full(N_ROWS, -np.log(N_ACTIONS)), np.ones(N_ROWS)
    space = OneOf(tuple(range(N_ACTIONS)))
    data = Dataset(space, design, action, reward, log_propensity, ones, np.arange(N_ROWS))
    theta = rng.normal(size=(N_FEATURES, N_ACTIONS)) * 0.1
    x, x64, narrow = design.dense, design.dense.astype(float), theta.astype(np.float32)
    loss = Counterfactual(PenalisedIPS(1.0), clip=100)
    one, every = Problem(data, kernels.SOFTMAX, n_threads=1), Problem(data, kernels.SOFTMAX)

    def products():
        # In blocks that stay in cache: the fastest way to do them, and so the strictest yardstick.
        for start in range(0, N_ROWS, BLOCK):
            rows = x[start : start + BLOCK]
            rows.T @ (rows @ narrow)

    def plain():
        table = log_softmax(x64 @ theta, axis=1)
        gain = reward * np.minimum(np.exp(table[np.arange(N_ROWS), action] - log_propensity), 100)
        slope = gain * (1 - (gain - gain.mean()) * np.sqrt(N_ROWS) / (gain.std() * (N_ROWS - 1)))
        slopes = -np.exp(table) * slope[:, None]
        slopes[np.arange(N_ROWS), action] += slope
        return x64.T @ slopes

    contenders = {
        "two bare float32 products": products,
        "elsewise, one thread": lambda: one.value_and_gradient(theta, loss),
        "elsewise, all cores": lambda: every.value_and_gradient(theta, loss),
        "plain float64 NumPy": plain,
    }
    with one_blas_thread():
        rounds = [[timeit.timeit(f, number=1) for f in contenders.values()] for _ in range(15)]
    seconds = np.median(rounds, axis=0)
    for name, taken in zip(contenders, seconds, strict=True):
        print(f"{name:28}{taken:8.3f} s{taken / seconds[0]:8.2f} x")


if __name__ == "__main__":
    main()
