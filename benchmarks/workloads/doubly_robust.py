"""IPS, SNIPS and DR with intervals, from arrays in memory, beside Open Bandit Pipeline."""

import numpy as np

import elsewise as ew
from workloads.measuring import Row, call, require_agreement

N_ACTIONS = 80
NAMES = "ips", "snips", "dr"

OBP = """
import json, sys, time, numpy as np
from obp import ope
data = dict(np.load(sys.argv[1]))
target, predictions = data.pop("target"), data.pop("predictions")
feedback = dict(data, n_rounds=len(target), n_actions=target.shape[1], position=None)
feedback["context"] = np.zeros((len(target), 1))  # required, but not used
estimators = [
    ope.InverseProbabilityWeighting(estimator_name="ips"),
    ope.SelfNormalizedInverseProbabilityWeighting(estimator_name="snips"),
    ope.DoublyRobust(estimator_name="dr"),
]
start = time.perf_counter()
evaluation = ope.OffPolicyEvaluation(feedback, estimators)
values = evaluation.estimate_policy_values(target, predictions)
evaluation.estimate_intervals(target, predictions, n_bootstrap_samples=100, random_state=0)
print(json.dumps({"seconds": time.perf_counter() - start, **values}))
"""


def rows(bench):
    n_rows, rng = bench.size(1_000_000, 2_000), np.random.default_rng(0)
    log = {
        "action": rng.integers(N_ACTIONS, size=n_rows),
        "reward": (rng.random(n_rows) < 0.015).astype(int),
        "pscore": np.full(n_rows, 1 / N_ACTIONS),
    }
    target = rng.dirichlet(np.ones(N_ACTIONS), size=n_rows)[:, :, None]
    predictions = rng.uniform(0, 0.03, size=target.shape)
    path = bench.folder / "arrays.npz"
    np.savez(path, target=target, predictions=predictions, **log)

    def evaluate():
        opened = ew.read(log, propensity="pscore")
        (found,) = ew.evaluate(opened, target, estimators=NAMES, predictions=predictions).targets
        return {name: found.estimates[name].value for name in NAMES}

    ours, theirs = bench.medians(call(evaluate), bench.peer("obp", OBP, path))
    require_agreement(ours, theirs, *NAMES)
    yield Row(
        work=f"IPS, SNIPS and DR with intervals; {n_rows:,} rows, {N_ACTIONS} actions",
        peer="obp, 100 resamples",
        ours=ours,
        theirs=theirs,
        faster=20,
    )
