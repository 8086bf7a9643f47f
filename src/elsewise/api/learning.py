"""``learn``: train on some rows, and judge on the others."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from math import isfinite
from typing import Any

from elsewise.api.evaluating import check_report, judged, require_log
from elsewise.core.batch import Batch
from elsewise.core.display import Block, Displayed, Grid
from elsewise.core.errors import require
from elsewise.core.results import Evaluation, Notice, Outcome, warning_lines
from elsewise.core.types import Array, PathLike
from elsewise.engines.local import fold
from elsewise.evaluation.fitted import FittedLog
from elsewise.evaluation.options import EstimatorSpec, Options
from elsewise.evaluation.run import check_request
from elsewise.evaluation.warnings import reader_notices
from elsewise.learning.methods import parse_method
from elsewise.learning.selection import Learner
from elsewise.learning.training import train
from elsewise.logs.bandit import BanditLog
from elsewise.logs.events import EventTable
from elsewise.logs.survey import Survey
from elsewise.policies.policy import Policy
from elsewise.stats.draws import uniform
from elsewise.stats.summaries import Fieldwise

_CONCLUSIONS = {
    "better": "Verdict: better. The learned policy beats the logging policy on the held-out rows.",
    "worse": "Verdict: worse. The learned policy loses to the logging policy; do not ship it.",
    "cannot tell": "Verdict: cannot tell. The held-out rows do not show that the learned policy "
    "beats the logging policy.",
}


@dataclass(frozen=True, kw_only=True)
class Fit(Displayed):
    """A learned policy, and its verdict.

    Attributes:
        policy: Trained on all rows but the held-out ones, so the verdict is about this very policy.
        evaluation: On the held-out rows; ``None`` with ``holdout=0``.
        method: The learner that was used, or that ``auto`` chose.
        settings: Its settings, as given or tuned.
        leaderboard: Each learner tried, with its score on validation rows.
        warnings: About the training. Those about the verdict are in ``evaluation``.
    """

    policy: Policy
    evaluation: Evaluation | None
    method: str
    settings: dict[str, float | None]
    leaderboard: list[tuple[str, float]]
    training_rows: int
    warnings: list[Notice]
    outcome: Outcome

    def to_dict(self) -> dict[str, Any]:
        judged = self.evaluation.to_dict() if self.evaluation else {"rows": 0, "targets": []}
        return judged | {
            "method": self.method,
            "settings": self.settings,
            "training_rows": self.training_rows,
            "leaderboard": [{"method": name, "score": score} for name, score in self.leaderboard],
            "warnings": [asdict(notice) for notice in self.warnings],
        }

    def _blocks(self) -> list[Block]:
        settings = ", ".join(f"{k} {v:.3g}" for k, v in self.settings.items() if v is not None)
        blocks: list[Block] = [
            f"Learned with {self.method} from {self.training_rows:,} rows ({settings})."
        ]
        if len(self.leaderboard) > 1:
            rows = [[name, f"{self.outcome.own(score):.4g}"] for name, score in self.leaderboard]
            blocks.append(Grid(["method", f"{self.outcome.name} in validation"], rows))
        blocks += warning_lines(self.warnings)
        if self.evaluation is None:
            return [*blocks, "No rows were held out, so there is no verdict."]
        verdict = self.evaluation.targets[0].verdict
        return [*blocks, *self.evaluation._blocks(), _CONCLUSIONS[verdict]]


def learn(
    log: BanditLog,
    *,
    method: str | Learner = "auto",
    holdout: float = 0.3,
    explore: float = 0.0,
    supported_only: bool = False,
    estimators: EstimatorSpec | Sequence[EstimatorSpec] = "auto",
    predictions: Any = None,
    interval: str = "auto",
    confidence: float = 0.95,
    by: str | None = None,
    population: Any = None,
    density_ratio: str = "classifier",
    report: PathLike | None = None,
    seed: int = 0,
) -> Fit:
    """Learn a policy from a log, and judge it on rows that took no part in learning it.

    Args:
        log: From ``elsewise.read``, with its context named.
        method: A name such as ``"poem"`` or ``"poem:variance_penalty=0.5"``, or a learner object.
        holdout: The share of rows, or of units, kept back for the verdict.
        explore: The share of uniform exploration mixed into the policy.
        supported_only: Keep the policy to actions that the training rows show. Otherwise it may
            also take new ones, by their features.
        estimators: For the verdict, as in ``evaluate``; so are ``predictions``, ``interval``,
            ``confidence``, ``by`` and ``report``.
        population: The contexts of a new audience. The policy is learned and judged for it, with
            the log weighted by the ``density_ratio`` method.
        seed: Draws the splits.
    """
    require_log(log)
    require(0 <= holdout < 1, f"--holdout is {holdout}, but it must be from 0 to below 1.")
    require(0 <= explore <= 1, f"--explore is {explore}, but it must be from 0 to 1.")
    require(
        bool(log.context or log.inputs.action_features),
        "Learning needs --context: the columns that were known before each decision. They are "
        "never assumed, because other columns may be outcomes, which would leak.",
    )
    require(
        log.roles.density is None,
        "Policies over continuous actions cannot be learned yet. Compare them with what-if.",
    )
    require(holdout > 0 or report is None, "A report needs held-out rows. Raise --holdout.")
    learner = parse_method(method)
    options = Options.of(
        estimators,
        interval,
        by=by,
        population=population,
        density_ratio=density_ratio,
        wants_profiles=report is not None,
        predictions=predictions,
        confidence=confidence,
        seed=seed,
    )
    check_request(log, options)
    check_report(report, log, population)

    def is_held_out(batch: Batch) -> Array:
        return uniform(batch.identity, seed, "holdout") < holdout

    fingerprint = _check_split(log, is_held_out, holdout)
    training = FittedLog.of(log.where(lambda b: ~is_held_out(b)), seed, population, density_ratio)
    trained = train(training.log, learner, seed, supported_only)
    best, model = trained.candidates[0], replace(trained.model, explore=explore)
    evaluation = None
    if holdout:
        note = f"The new one was learned with {best.method}, from {trained.n_rows:,} other rows."
        evaluation = judged(log.where(is_held_out), [Policy(model)], options, report, note)
    settings = {name: value if isfinite(value) else None for name, value in best.settings.items()}
    about = {
        "method": best.method,
        "settings": settings,
        "log": fingerprint,
        "verdict": evaluation.targets[0].verdict if evaluation else None,
        "action": log.roles.action,
    }
    if isinstance(log.table, EventTable):
        about["event"] = log.table.event
    unjudged = [*training.notices, *reader_notices(log.table.tally)]
    return Fit(
        policy=Policy(replace(model, about=about)),
        evaluation=evaluation,
        method=best.method,
        settings=settings,
        leaderboard=[(candidate.method, candidate.score) for candidate in trained.candidates],
        training_rows=trained.n_rows,
        warnings=[*best.notices, *(() if evaluation else unjudged)],
        outcome=Outcome(log.roles.reward, log.roles.is_cost),
    )


@dataclass(frozen=True, eq=False)
class _Split(Fieldwise):
    survey: Survey
    n_held_out: int


def _check_split(log: BanditLog, is_held_out: Callable[[Batch], Array], holdout: float) -> str:
    """Validate every row before the long work starts, and return the log's fingerprint."""
    split = fold(
        log, lambda batch: _Split(Survey.of(batch, log.has_label_sets), is_held_out(batch).sum())
    )
    if split is None:
        raise log.empty_error()
    require(
        not holdout or 0 < split.n_held_out < split.survey.n_rows,
        f"{log.name} has too few rows or units to hold out {holdout:.0%} of them. Log more, or "
        "pass --holdout 0 to learn without a verdict.",
    )
    return split.survey.fingerprint
