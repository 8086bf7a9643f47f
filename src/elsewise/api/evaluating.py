"""``evaluate``."""

from collections.abc import Sequence
from typing import Any

from elsewise.core.errors import require
from elsewise.core.results import Evaluation
from elsewise.evaluation.run import EstimatorSpec, Evaluator, Options, name_estimators
from elsewise.logs.bandit import BanditLog


def require_log(log: object) -> None:
    require(
        isinstance(log, BanditLog),
        f"A {type(log).__name__} is not a log. Open it with elsewise.read(...) first.",
    )


def evaluate(
    log: BanditLog,
    targets: Any,
    *,
    estimators: EstimatorSpec | Sequence[EstimatorSpec] = "auto",
    predictions: str | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> Evaluation:
    """Estimate what other policies would have earned, and whether they beat the logging policy.

    Args:
        log: From ``elsewise.read``.
        targets: One or a list of: a policy, a policy file, ``"always:ACTION"``, ``"uniform"``,
            ``"action:COLUMN"``, ``"probability:COLUMN"`` or ``"probabilities:PREFIX"``.
        estimators: Names such as ``"dr"`` or ``"ips:clip=5"``, or estimator objects. The first
            gives the verdict.
        predictions: The prefix of columns that predict each action's outcome. Without it, the
            estimators that need a model cross-fit one on the log's context.
        confidence: The level of the intervals.
        seed: Draws the folds for cross-fitting.
    """
    require_log(log)
    options = Options(
        estimators=name_estimators(estimators),
        predictions=predictions,
        confidence=confidence,
        seed=seed,
    )
    listed = targets if isinstance(targets, list | tuple) else [targets]
    return Evaluator(log, listed, options).run()
