"""How often the 95% interval holds a new audience's truth, with and without ``population``.

Usage: python benchmarks/shift_study.py [LOGS]

The log has 4,000 rows with two standard normal features. The audience has 1,000, with the first
feature's mean at 0.8. The logger is uniform over two actions, and the target always takes one.
"""

import sys

import numpy as np
from scipy.special import expit

import elsewise as ew

SHIFT = np.array([0.8, 0.0])
WAYS = ["uncorrected", "classifier", "ulsif"]


def rate(x):
    return expit(2 * x[:, 0] + x[:, 1] ** 2 / 2 - 1)


def main(n_logs=2000):
    rng, found = np.random.default_rng(0), {way: [] for way in WAYS}
    truth = rate(rng.normal(size=(10**7, 2)) + SHIFT).mean()
    for _ in range(n_logs):
        x, action = rng.normal(size=(4000, 2)), rng.integers(2, size=4000)
        reward = rng.random(4000) < np.where(action, rate(x), 0.45)
        log = ew.read({"action": action, "reward": reward}, propensity=0.5, context=x)
        audience = rng.normal(size=(1000, 2)) + SHIFT
        for way in WAYS:
            options = {} if way == "uncorrected" else {"population": audience, "density_ratio": way}
            target = ew.evaluate(log, "always:1", **options).targets[0]
            (low, high), lift = target.interval, target.lift_interval
            covers = low <= truth <= high, lift[0] <= (truth - 0.45) / 2 <= lift[1]
            found[way].append([target.value - truth, high - low, *covers])
    for way, rows in found.items():
        bias, width, value, lift = np.mean(rows, axis=0)
        print(f"{way:12} bias {bias:+.4f}  width {width:.4f}  covers {value:.1%}  lift {lift:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
