"""The learners that ``--method`` names. A setting left as ``None`` is tuned on validation rows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from functools import partial

from elsewise.core.batch import rows_per_batch
from elsewise.core.errors import require
from elsewise.core.progress import track
from elsewise.core.specs import build
from elsewise.core.types import Array
from elsewise.learning import crm
from elsewise.learning.dataset import Dataset, Fold
from elsewise.learning.objectives import PenalisedIPS, PenalisedSNIPS
from elsewise.learning.regression import tune_regression
from elsewise.learning.selection import Candidate, Learner, Yardstick
from elsewise.policies.scorers import Scorer

_VARIANCE_PENALTIES = (1.0, 0.25, 4.0)


@dataclass(frozen=True, kw_only=True)
class _Checked:
    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, int | float):
                is_allowed = {"baseline": math.isfinite(value), "clip": value > 0}.get(
                    field.name, 0 <= value < math.inf
                )
                require(is_allowed, f"{field.name} cannot be {value}. Give a positive number.")


class _Counterfactual(_Checked):
    def search(self, folds: Sequence[Fold]) -> crm.Search:
        raise NotImplementedError

    def tune(self, folds: Sequence[Fold], seed: int) -> list[Candidate]:
        return [crm.Tuner(folds).tune(self.search(folds))]


def _fixed_or(value: float | None, tuned: Sequence[float]) -> Sequence[float]:
    return tuned if value is None else [value]


def _baselines(given: float | None, folds: Sequence[Fold]) -> Sequence[float]:
    """The loss shift. The mean gives the least noise; the worst reward is POEM's own rule."""
    data = folds[0].training
    return _fixed_or(given, [data.mean_reward, float(data.reward.min())])


@dataclass(frozen=True, kw_only=True)
class IPSLearner(_Counterfactual):
    """Maximise the clipped IPS estimate of a linear softmax policy.

    Args:
        clip: The cap on importance weights.
        l2: The pull towards the starting policy, for rewards scaled to unit variance.
        baseline: Subtracted from every reward, so that worse ones push their action down.
    """

    clip: float | None = None
    l2: float | None = None
    baseline: float | None = None

    def search(self, folds: Sequence[Fold]) -> crm.Search:
        baselines = _baselines(self.baseline, folds)
        return crm.Search("ips", PenalisedIPS, None, [0.0], self.l2, self.clip, baselines)


@dataclass(frozen=True, kw_only=True)
class POEM(IPSLearner):
    """IPS less ``variance_penalty`` standard errors (Swaminathan and Joachims, ICML 2015)."""

    variance_penalty: float | None = None

    def search(self, folds: Sequence[Fold]) -> crm.Search:
        penalties = "variance_penalty", _fixed_or(self.variance_penalty, _VARIANCE_PENALTIES)
        baselines = _baselines(self.baseline, folds)
        return crm.Search("poem", PenalisedIPS, *penalties, self.l2, self.clip, baselines)


@dataclass(frozen=True, kw_only=True)
class NormPOEM(_Counterfactual):
    """SNIPS less ``variance_penalty`` standard errors (Swaminathan and Joachims, NIPS 2015).

    It needs no baseline: shifting the rewards changes nothing. ``mean_weight_penalty`` keeps the
    mean weight near 1; at 0 the objective is the paper's.
    """

    variance_penalty: float | None = None
    mean_weight_penalty: float = 10.0
    clip: float | None = None
    l2: float | None = None

    def search(self, folds: Sequence[Fold]) -> crm.Search:
        penalties = "variance_penalty", _fixed_or(self.variance_penalty, _VARIANCE_PENALTIES)
        objective = partial(PenalisedSNIPS, mean_weight_penalty=self.mean_weight_penalty)
        return crm.Search("norm-poem", objective, *penalties, self.l2, self.clip, None)


@dataclass(frozen=True, kw_only=True)
class Linear(_Checked):
    """Predict each action's reward with a linear model, and take the best."""

    l2: float | None = None

    def tune(self, folds: Sequence[Fold], seed: int) -> list[Candidate]:
        tuned = tune_regression(folds, self.l2)
        score = _greedy_score([model.scorer() for model in tuned.models], folds)

        def refit(data: Dataset) -> Scorer:
            return tuned.refit(data).scorer()

        return [Candidate("linear", {"l2": tuned.l2}, score, refit, is_greedy=True)]


def _greedy_score(scorers: Sequence[Scorer], folds: Sequence[Fold]) -> float:
    def log_probs() -> Iterator[Array]:
        for scorer, fold in zip(scorers, folds, strict=True):
            data = fold.validation
            size = rows_per_batch(len(data.space))
            for rows in (slice(at, at + size) for at in range(0, len(data), size)):
                choice = data.space.greedy(scorer.scores(data.design.take(rows)))
                yield choice.log_prob(data.action[rows])

    return Yardstick(folds)(log_probs())


@dataclass(frozen=True)
class Auto:
    """Tune every linear learner, for the yardstick to choose among."""

    def tune(self, folds: Sequence[Fold], seed: int) -> list[Candidate]:
        candidates, tuner = Linear().tune(folds, seed), crm.Tuner(folds)
        for learner in track([POEM(), NormPOEM(), IPSLearner()], "Learning"):
            candidates.append(tuner.tune(learner.search(folds)))
        return candidates


METHODS: dict[str, Callable[..., Learner]] = {
    "auto": Auto,
    "ips": IPSLearner,
    "poem": POEM,
    "norm-poem": NormPOEM,
    "linear": Linear,
}


def parse_method(method: str | Learner) -> Learner:
    if isinstance(method, str):
        return build("method", method, METHODS)
    is_learner = hasattr(method, "tune") and not isinstance(method, type)
    require(is_learner, f"{method!r} is not a method. Pass a name, or an object such as ew.POEM().")
    return method
