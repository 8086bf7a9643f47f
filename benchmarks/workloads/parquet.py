"""An evaluation of a Parquet file, beside a Polars query that only sums the same columns."""

import compileall

import numpy as np
import polars as pl

import elsewise as ew
from workloads.measuring import Row, call, process

N_ACTIONS = 80

SCAN = """
import sys, polars as pl
pl.scan_parquet(sys.argv[1]).select(pl.all().sum()).collect(engine="streaming")
"""


def rows(bench):
    compileall.compile_dir(ew.__path__[0], quiet=2)  # as installing does, and has for the peer
    n_rows, rng = bench.size(10_000_000, 2_000), np.random.default_rng(0)
    path, target = bench.folder / "log.parquet", "action:pick"
    columns = {
        "action": rng.integers(N_ACTIONS, size=n_rows),
        "reward": rng.random(n_rows) < 0.015,
        "propensity": np.full(n_rows, 1 / N_ACTIONS),
        "pick": rng.integers(9, size=n_rows),
    }
    pl.DataFrame(columns).write_parquet(path)
    del columns

    def evaluate():
        ew.evaluate(ew.read(path), target)

    def scan():
        pl.scan_parquet(path).select(pl.all().sum()).collect(engine="streaming")

    command = process("-m", "elsewise", "evaluate", path, "--target", target)
    for how, pair in {
        "in a running process": (call(evaluate), call(scan)),
        "as a whole process": (command, process("-c", SCAN, path)),
    }.items():
        ours, theirs = bench.medians(*pair)
        yield Row(
            work=f"Evaluation from Parquet, {how}; {n_rows:,} rows",
            peer="a bare Polars scan",
            ours=ours,
            theirs=theirs,
            within=1.5,
        )
