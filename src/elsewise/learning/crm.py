"""Counterfactual risk minimisation of a linear policy, with its settings tuned on validation rows.

The fit starts from a linear imitation of the logging policy, and the L2 penalty pulls back to it
(London and Sandler, 2019): where the log says little, the policy stays as it was.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

import numpy as np

from elsewise.core.types import Array
from elsewise.learning.dataset import Dataset, Fold
from elsewise.learning.lbfgs import Stopping, minimise, penalised
from elsewise.learning.losses import Counterfactual, Imitation, Loss
from elsewise.learning.objectives import Objective
from elsewise.learning.problem import Problem, policy_head
from elsewise.learning.selection import Candidate, Yardstick, climb, descending
from elsewise.policies.scorers import LinearScorer

_SHARPNESS = (1.0, 3.0, 10.0, 30.0)
_STOPPING = Stopping(tolerance=1e-4, max_iterations=100)


@dataclass(frozen=True)
class Settings:
    l2: float
    penalty: float  # the objective's own parameter
    clip: float
    baseline: float


@dataclass(frozen=True)
class Search:
    """What to try. A setting with one value is fixed, and the first of several is tried first."""

    method: str
    objective: Callable[[float], Objective]
    penalty_name: str | None
    penalties: Sequence[float]
    l2: float | None
    clip: float | None
    baselines: Sequence[float]


class _Fitter:
    def __init__(self, data: Dataset, search: Search) -> None:
        self._data, self._search = data, search
        self._problem = Problem(data, policy_head(data))
        zeros = np.zeros(self._problem.shape)
        self.anchor = self._solve(Imitation(), 1 / len(data), zeros, zeros)

    def fit(self, settings: Settings, start: Array) -> Array:
        objective = self._search.objective(settings.penalty)
        loss = Counterfactual(objective, settings.clip, settings.baseline, self._data.reward_scale)
        return self._solve(loss, settings.l2, self.anchor, start)

    def _solve(self, loss: Loss, l2: float, anchor: Array, start: Array) -> Array:
        function = penalised(partial(self._problem.value_and_gradient, loss=loss), l2, anchor)
        curvature = self._data.feature_energy[:, None] / start.shape[1] + max(l2, 1e-6)
        return minimise(function, start, _STOPPING, curvature)


@dataclass(frozen=True, eq=False)
class _Trial:
    settings: Settings
    thetas: list[Array]  # one per fold
    score: float
    sharpness: float


class _Tuner:
    def __init__(self, folds: Sequence[Fold], search: Search) -> None:
        self._fitters = [_Fitter(fold.training, search) for fold in folds]
        self._judges = [Problem(fold.validation, policy_head(fold.validation)) for fold in folds]
        self._yardstick = Yardstick(folds)

    def trial(self, settings: Settings, starts: Sequence[Array]) -> _Trial:
        thetas = [f.fit(settings, start) for f, start in zip(self._fitters, starts, strict=True)]
        # A strong penalty finds a good direction but leaves the policy timid, so try it bolder.
        scores = [
            self._yardstick(
                judge.outputs(sharpness * theta)
                for judge, theta in zip(self._judges, thetas, strict=True)
            )
            for sharpness in _SHARPNESS
        ]
        return _Trial(settings, thetas, max(scores), _SHARPNESS[int(np.argmax(scores))])

    def path(self, settings: Settings, l2s: Sequence[float]) -> Iterator[_Trial]:
        starts = [fitter.anchor for fitter in self._fitters]
        for l2 in l2s:
            trial = self.trial(replace(settings, l2=l2), starts)
            starts = trial.thetas
            yield trial


def tune(search: Search, folds: Sequence[Fold]) -> Candidate:
    """Follow the L2 path with warm starts, then vary the other settings one at a time."""
    tuner, data = _Tuner(folds, search), folds[0].training
    l2s = [search.l2] if search.l2 is not None else descending(0.3, 0.01 / len(data), 4)
    clips = [search.clip] if search.clip is not None else _clips(data)
    first = Settings(l2s[0], search.penalties[0], clips[0], search.baselines[0])
    best = climb(tuner.path(first, l2s), lambda trial: trial.score)
    others = {"penalty": search.penalties, "clip": clips, "baseline": search.baselines}
    for name, values in others.items():
        for value in values[1:]:
            trial = tuner.trial(replace(best.settings, **{name: value}), best.thetas)
            best = max(best, trial, key=lambda trial: trial.score)

    def refit(all_rows: Dataset) -> LinearScorer:
        theta = _Fitter(all_rows, search).fit(best.settings, np.mean(best.thetas, axis=0))
        return LinearScorer((best.sharpness * theta).astype(np.float32))

    settings = asdict(best.settings) | {"sharpness": best.sharpness}
    penalty = settings.pop("penalty")
    if search.penalty_name:
        settings[search.penalty_name] = penalty
    return Candidate(search.method, settings, best.score, refit, is_greedy=False)


def _clips(data: Dataset) -> list[float]:
    """Caps around sqrt(n) (Ionides, 2008), less those that no weight could reach."""
    root = float(np.sqrt(len(data)))
    reach = float(np.exp(min(-data.log_propensity.min(), 100.0)))
    clips = [max(root, 2.0), max(root / 8, 2.0), max(root * 8, 2.0)]
    distinct = {min(clip, 2 * reach): clip for clip in reversed(clips)}
    return [clip for clip in dict.fromkeys(clips) if clip in distinct.values()]
