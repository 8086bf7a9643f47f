"""Peak memory and time of ``elsewise evaluate`` on a large Parquet log, beside a bare scan of it.

Usage: python benchmarks/evaluation.py [ROWS]    (Linux or macOS)
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

N_ACTIONS = 80

WRITE = f"""
import sys, numpy as np, polars as pl
n, rng = int(sys.argv[2]), np.random.default_rng(0)
pl.DataFrame({{
    "action": rng.integers({N_ACTIONS}, size=n), "propensity": np.full(n, 1 / {N_ACTIONS}),
    "reward": rng.random(n) < 0.015, "x": rng.normal(size=n), "pick": rng.integers(9, size=n),
}}).write_parquet(sys.argv[1])
"""
SCAN = """
import sys, polars as pl
pl.scan_parquet(sys.argv[1]).select(pl.all().sum()).collect(engine="streaming")
"""


def measure(*arguments):
    """Seconds and peak megabytes of a Python process. This one stays small: children inherit it."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main(n_rows=10_000_000):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.parquet")
        measure("-c", WRITE, log, n_rows)
        evaluate = ["-m", "elsewise", "evaluate", log, "--target", "action:pick"]
        runs = {
            "bare Polars scan": ["-c", SCAN, log],
            "one target": evaluate,
            "three targets": [*evaluate, "--target", "uniform", "--target", "always:3"],
            "cross-fitted DR": [*evaluate, "--estimator", "dr", "--context", "x"],
        }
        results = {name: measure(*arguments) for name, arguments in runs.items()}
    floor = results["bare Polars scan"][0]
    for name, (seconds, megabytes) in results.items():
        print(f"{name:20}{seconds:7.1f} s{seconds / floor:7.1f} x{megabytes:7.0f} MB")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
