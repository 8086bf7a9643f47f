"""One decision of a linear policy, beside Vowpal Wabbit's ``predict``.

Each side gets its contexts ready made in its own form: dicts here, and lines of text there.
"""

import time

import numpy as np

import elsewise as ew
from workloads.measuring import Row

N_FEATURES, N_ACTIONS = 20, 80

VW = f"""
import json, sys, time, numpy as np, vowpalwabbit
data = np.load(sys.argv[1])
lines = ["| " + " ".join(f"x{{i}}:{{x:.6g}}" for i, x in enumerate(row)) for row in data["context"]]
workspace = vowpalwabbit.Workspace("--cb {N_ACTIONS} --cb_type mtr --quiet")
for line, action, reward in zip(lines, data["action"], data["reward"]):
    workspace.learn(f"{{action + 1}}:{{-reward}}:{1 / N_ACTIONS} {{line}}")
start = time.perf_counter()
for line in lines:
    workspace.predict(line)
print(json.dumps({{"seconds": (time.perf_counter() - start) / len(lines)}}))
"""


def rows(bench):
    n_rows, rng = bench.size(10_000, 400), np.random.default_rng(0)
    context, action = rng.normal(size=(n_rows, N_FEATURES)), np.arange(n_rows) % N_ACTIONS
    reward = (context[np.arange(n_rows), action % N_FEATURES] > 1).astype(float)
    path, names = bench.folder / "arrays.npz", [f"x{i}" for i in range(N_FEATURES)]
    np.savez(path, context=context, action=action, reward=reward)
    columns = {"action": action, "reward": reward, **dict(zip(names, context.T, strict=True))}
    log = ew.read(columns, propensity=1 / N_ACTIONS, context=names)
    policy = ew.learn(log, method="poem:l2=0.01", holdout=0).policy
    contexts = [dict(zip(names, row, strict=True)) for row in context.tolist()]

    def deciding(greedy):
        def run():
            start = time.perf_counter()
            for each in contexts:
                policy.decide(each, greedy=greedy)
            return {"seconds": (time.perf_counter() - start) / n_rows}

        return run

    drawn, greedy, theirs = bench.medians(
        deciding(False), deciding(True), bench.peer("vw", VW, path)
    )
    for how, ours in {"drawn from the softmax": drawn, "greedy": greedy}.items():
        yield Row(
            work=f"`decide` on a dict, {how}; linear, {N_FEATURES} features, {N_ACTIONS} actions",
            peer="VW's `predict`",
            ours=ours,
            theirs=theirs,
            within=1,
        )
