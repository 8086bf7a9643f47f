"""IPS, SNIPS and the Cressie-Read interval, from arrays in memory, beside vw-estimators."""

import numpy as np

import elsewise as ew
from workloads.measuring import Row, call, require_agreement

N_ACTIONS = 80
NAMES = "ips", "snips"

VW = """
import json, sys, time, numpy as np
from estimators.bandits import cressieread, ips, snips
data = np.load(sys.argv[1])
columns = [data[name].tolist() for name in ("propensity", "reward", "target")]
start = time.perf_counter()
plain, normalised, interval = ips.Estimator(), snips.Estimator(), cressieread.Interval()
for propensity, reward, target in zip(*columns):
    plain.add_example(propensity, reward, target)
    normalised.add_example(propensity, reward, target)
    interval.add_example(propensity, reward, target)
values, _ = {"ips": plain.get(), "snips": normalised.get()}, interval.get()
print(json.dumps({"seconds": time.perf_counter() - start, **values}))
"""


def rows(bench):
    n_rows, rng = bench.size(10_000_000, 2_000), np.random.default_rng(0)
    log = {
        "action": rng.integers(N_ACTIONS, size=n_rows),
        "reward": (rng.random(n_rows) < 0.015).astype(float),
        "propensity": np.full(n_rows, 1 / N_ACTIONS),
        "target": rng.exponential(1 / N_ACTIONS, size=n_rows).clip(max=1),
    }
    path = bench.folder / "arrays.npz"
    np.savez(path, **log)

    def evaluate():
        (found,) = ew.evaluate(
            ew.read(log), "probability:target", estimators=NAMES, interval="cressie-read"
        ).targets
        return {name: found.estimates[name].value for name in NAMES}

    ours, theirs = bench.medians(call(evaluate), bench.peer("vw", VW, path))
    require_agreement(ours, theirs, *NAMES)
    yield Row(
        work=f"IPS, SNIPS and Cressie-Read; {n_rows:,} rows",
        peer="vw-estimators",
        ours=ours,
        theirs=theirs,
        faster=100,
    )
