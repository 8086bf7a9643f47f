"""``predict``."""

import warnings
from typing import Any

import polars as pl

from elsewise.core.types import PathLike
from elsewise.policies.encoder import unseen_notices
from elsewise.policies.policy import Policy, Predictions, load, model_of


def predict(
    policy: Policy | PathLike, rows: Any, *, greedy: bool = False, seed: int | None = 0
) -> pl.DataFrame:
    """Decide for every row, in order. Returns the columns ``action`` and ``propensity``.

    Args:
        policy: A policy, or its file.
        rows: A path, a frame, a dict of arrays or a matrix, with the policy's context.
        greedy: Take the likeliest action, with a propensity of 1, and do not explore.
        seed: Draws the actions. Change it from run to run if the decisions will be logged.
    """
    policy = policy if isinstance(policy, Policy) else load(policy)
    predictions = Predictions(model_of(policy), rows, greedy=greedy, seed=seed)
    decisions = predictions.collect()
    for notice in unseen_notices(predictions.unseen):
        warnings.warn(notice.message, stacklevel=2)
    return decisions
