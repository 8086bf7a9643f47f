"""Reward predictions for the model-based estimators: the user's own, or cross-fitted."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from elsewise.actions.spaces import ActionSpace
from elsewise.core.batch import Batch
from elsewise.core.errors import InputError, require
from elsewise.core.progress import track
from elsewise.core.types import Array
from elsewise.engines.local import fold
from elsewise.evaluation.subject import PerActionColumns, Subject
from elsewise.policies.encoder import Encoder
from elsewise.stats.draws import Sample, folds

_N_FOLDS = 3
_LARGEST = 1e50


class Predictor(Protocol):
    columns: Sequence[str]
    width: int

    def table(self, batch: Batch, space: ActionSpace) -> Array:
        """Predictions for the actions of ``space``, as ``Distribution.expect`` takes them."""


def _positions(wanted: ActionSpace, known: ActionSpace) -> Array:
    return np.array([known.position.get(key, -1) for key in wanted.position], dtype=np.intp)


class GivenPredictions:
    def __init__(self, subject: Subject, prefix: str) -> None:
        self._given = PerActionColumns(subject, prefix, f"--predictions {prefix}")
        self.columns: Sequence[str] = self._given.columns
        self.width = len(self._given.space)
        self._is_cost = subject.log.roles.is_cost

    def table(self, batch: Batch, space: ActionSpace) -> Array:
        positions = _positions(space, self._given.space)
        if (positions < 0).any():
            raise InputError(self._given.lacks(list(space.position)[int(positions.argmin())]))
        rule = "a prediction must be a finite number. Fill it in."
        table = self._given.read(batch, -_LARGEST, _LARGEST, rule)
        if not np.array_equal(positions, np.arange(self.width)):
            table = table[:, positions]
        return -table if self._is_cost else table


class CrossFitted:
    """Each row is predicted by a regression fitted on a bounded sample of the other folds."""

    def __init__(self, subject: Subject, seed: int) -> None:
        # Deferred, so that evaluation without a model never loads Numba.
        from elsewise.learning.dataset import Dataset
        from elsewise.learning.problem import one_blas_thread
        from elsewise.learning.regression import tune_regression
        from elsewise.learning.training import check_size

        log, self._space, self._seed = subject.log, subject.space, seed
        self.columns: Sequence[str] = log.context
        self.width = len(self._space)
        sample = fold(log, lambda batch: Sample.of(batch, seed), log.context)
        assert sample is not None  # the survey has found rows
        rows = sample.rows
        self._encoder = Encoder.fit(rows, log.context, log.categorical)
        check_size(self._encoder.n_features, len(self._space))
        data, self._models = Dataset.of(rows, self._encoder, self._space), []
        with one_blas_thread():
            for index in track(range(_N_FOLDS), "Fitting the reward model"):
                others = np.flatnonzero(self._fold(rows) != index)
                require(
                    len(others) > 0,
                    f"{log.name} has too few rows or units to fit a reward model on some and judge "
                    "it on others. Pass --predictions, or use ips or snips.",
                )
                part = data.take(others)
                self._models.append(tune_regression(part.split(seed)[:1]).refit(part))

    def _fold(self, batch: Batch) -> Array:
        return folds(batch.identity, _N_FOLDS, self._seed, "cross-fitting")

    def table(self, batch: Batch, space: ActionSpace) -> Array:
        design, fold_of = self._encoder.encode(batch)[0], self._fold(batch)
        positions = _positions(space, self._space)
        parts = [
            model.predictions(design.take(fold_of == index), positions)
            for index, model in enumerate(self._models)
        ]
        table = np.empty((len(batch), parts[0].shape[1]))
        for index, part in enumerate(parts):
            table[fold_of == index] = part
        return table
