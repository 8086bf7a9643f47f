"""The peers' learners, as programs for their own interpreters.

Each reads a file that ``save`` wrote, and prints its time and its actions for the test rows.
"""

import numpy as np

_LOAD = """
import json, sys, time, warnings, numpy as np
warnings.simplefilter("ignore")
data = dict(np.load(sys.argv[1]))
x, action, propensity, reward = (data[name] for name in ("x", "action", "propensity", "reward"))
n_actions = int(action.max()) + 1
"""
_REPORT = """
print(json.dumps({"seconds": seconds, "chosen": list(map(int, chosen))}))
"""

# One pass over a text file, whose writing is not timed.
VW = f"""{_LOAD}
import os, vowpalwabbit
layout = "| " + " ".join(f"x{{i}}:%.6g" for i in range(x.shape[1]))
path = sys.argv[1] + ".vw"
if not os.path.exists(path):
    with open(path, "w") as file:
        for row, a, p, r in zip(x, action.tolist(), propensity.tolist(), reward.tolist()):
            print(f"{{a + 1}}:{{-r}}:{{p:.6g}}", layout % tuple(row.tolist()), file=file)
start = time.perf_counter()
learner = vowpalwabbit.Workspace(f"--cb {{n_actions}} --cb_type mtr -d {{path}} --quiet")
seconds = time.perf_counter() - start
chosen = [learner.predict(layout % tuple(row)) - 1 for row in data["test_x"].tolist()]
{_REPORT}"""


def _obp(learner):
    return f"""{_LOAD}
from obp.policy import IPWLearner, NNPolicyLearner
from sklearn.ensemble import RandomForestClassifier
learner = {learner}
start = time.perf_counter()
learner.fit(x, action, reward, propensity)
seconds = time.perf_counter() - start
chosen = learner.predict(data["test_x"])[:, :, 0].argmax(axis=1)
{_REPORT}"""


OBP = _obp("IPWLearner(n_actions)")
OBP_FOREST = _obp("IPWLearner(n_actions, base_classifier=RandomForestClassifier(random_state=0))")
OBP_NETWORK = _obp(
    'NNPolicyLearner(n_actions, dim_context=x.shape[1], off_policy_objective="ipw", random_state=0)'
)


def save(path, task):
    names = "x", "action", "propensity", "reward", "test_x"
    np.savez(path, **{name: getattr(task, name) for name in names})
