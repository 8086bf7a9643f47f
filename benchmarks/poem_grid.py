"""The whole POEM(B) grid, against plain float64 NumPy and SciPy with cold starts.

Usage: python benchmarks/poem_grid.py DATA_FOLDER DATASET [RUNS]

Both get the same logs, cap, penalties, tolerances and rule of selection.
"""

import sys
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from elsewise.learning.paper import GRID, cap
from elsewise.reproduce.multilabel import find_source, read_split
from elsewise.reproduce.poem_run import Experiment, hamming

OPTIONS = {"maxcor": 50, "ftol": 1e-6, "gtol": 1e-6, "maxiter": 1000}


def matrix(design):
    if design.sparse.nnz:
        return sparse.hstack([sparse.csr_array(design.dense), design.sparse], "csr", float)
    return design.dense.astype(float)


def plain_grid(fold):
    training, validation = fold.training, fold.validation
    x, chosen, reward = matrix(training.design), training.action[:, :-1], training.reward
    n, shape, clip = len(reward), (x.shape[1], chosen.shape[1]), cap(training.log_propensity)

    def weights(scores, data):
        signed = np.where(data.action[:, :-1], scores, -scores)
        return np.exp(log_expit(signed).sum(axis=1) - data.log_propensity)

    def objective(flat, penalty):
        scores = x @ flat.reshape(shape)
        weight = weights(scores, training)
        gain = reward * np.minimum(weight, clip)
        error = gain.std(ddof=1) / np.sqrt(n)
        slope = gain * (weight < clip) * (penalty * (gain - gain.mean()) / ((n - 1) * error) - 1)
        gradient = x.T @ (slope[:, None] * (chosen - expit(scores))) / n
        return penalty * error - gain.mean(), gradient.ravel()

    def fit(penalty):
        start = np.zeros(shape).ravel()
        return minimize(objective, start, (penalty,), "L-BFGS-B", True, options=OPTIONS).x

    def snips(flat):
        scores = matrix(validation.design) @ flat.reshape(shape)
        return np.average(validation.reward, weights=weights(scores, validation))

    critical = reward.mean() / (reward.std(ddof=1) / np.sqrt(n))
    return max((fit(share * critical) for share in GRID), key=snips).reshape(shape)


def main(folder, name, n_runs=10):
    train, test = read_split(Path(folder), find_source(Path(folder), name))
    Experiment(train.take(slice(200)), 0).score("IPS(B)", test)  # loads the compiled kernels
    runs = []
    for seed in range(int(n_runs)):
        experiment = Experiment(train, seed)
        ours = experiment.score("POEM(B)", test)
        start = time.perf_counter()
        theta = plain_grid(experiment.fold)
        seconds = time.perf_counter() - start
        loss = hamming(expit(test.design() @ theta), test)
        runs.append([ours.seconds, ours.expected, seconds, loss])
        print(f"run {seed}:", *(f"{value:8.3f}" for value in runs[-1]), file=sys.stderr, flush=True)
    ours_seconds, ours_loss, seconds, loss = np.mean(runs, axis=0)
    print(f"elsewise              {ours_seconds:8.2f} s   test loss {ours_loss:.3f}")
    print(f"plain NumPy and SciPy {seconds:8.2f} s   test loss {loss:.3f}")
    print(f"ratio                 {seconds / ours_seconds:8.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
