"""The ads workload: 80 actions, logged uniformly, whose click rates are known."""

import numpy as np
from scipy.special import expit

N_FEATURES, N_ACTIONS = 20, 80
CONTEXT = [f"x{index}" for index in range(N_FEATURES)]


def _bent(x):
    """Twenty features of unit variance: plain ones, then products, sizes, steps and waves."""
    products = x[:, 4:8] * x[:, 8:12]
    sizes = (np.abs(x[:, 12:16]) - 0.8) / 0.6
    steps = (1.0 * (np.abs(x[:, 16:]) < 0.674) - 0.5) * 2
    return np.hstack([x[:, :4], products, sizes, steps, np.sin(2 * x[:, 4:8]) * 1.41])


class Ads:
    def __init__(self, n_rows=1_000_000, is_linear=True, seed=0):
        rng = np.random.default_rng(seed)
        weights = rng.normal(size=(N_FEATURES, N_ACTIONS)) / np.sqrt(N_FEATURES)
        shaped = (lambda x: x) if is_linear else _bent
        self.x, self.test_x = (rng.normal(size=(n, N_FEATURES)) for n in (n_rows, n_rows // 10))
        self.action = rng.integers(N_ACTIONS, size=n_rows)
        self.propensity = np.full(n_rows, 1 / N_ACTIONS)
        logit = np.einsum("nd,nd->n", shaped(self.x), weights.T[self.action])
        self.reward = (rng.random(n_rows) < expit(logit - 4.65)).astype(int)
        self._test_rates = expit(shaped(self.test_x) @ weights - 4.65)

    @property
    def columns(self):
        outcome = {"action": self.action, "propensity": self.propensity, "reward": self.reward}
        return dict(zip(CONTEXT, self.x.T, strict=True)) | outcome

    def value(self, chosen):
        """The true click rate of the actions chosen for the test rows."""
        return float(self._test_rates[np.arange(len(chosen)), chosen].mean())
