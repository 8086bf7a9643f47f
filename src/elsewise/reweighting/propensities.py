"""Propensities estimated from the context (Narita, Yasui and Yata, 2019).

Frequencies and logistic regressions are fitted on the very rows that they then weigh, since that is
where the saving in variance comes from. Trees would memorise those rows, so they are cross-fitted.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from elsewise.core.batch import ACTION, LOG_PROPENSITY, PROPENSITY, Batch
from elsewise.core.results import Calibration, Notice, Propensities
from elsewise.core.types import Array
from elsewise.core.values import as_keys
from elsewise.engines.local import fold
from elsewise.learning.classifier import CrossFit, tune_classifier
from elsewise.learning.dataset import Dataset
from elsewise.learning.problem import one_blas_thread
from elsewise.learning.selection import choices
from elsewise.learning.training import first_look
from elsewise.logs.bandit import BanditLog

_MAX_CELLS = 100_000
_ROWS_PER_CELL, _THIN_SHARE = 5, 0.01
_BIN_EDGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8])
_NOTABLE, _STANDARD_ERRORS = 0.2, 4.0

LogPropensity = Callable[[Batch], Array]


def _cell_of(batch: Batch, context: Sequence[str]) -> pl.DataFrame:
    keys = pl.DataFrame([as_keys(batch[name]) for name in context])
    return pl.DataFrame({"context": keys.hash_rows(), "action": as_keys(batch[ACTION])})


@dataclass(frozen=True, eq=False)
class _Cells:
    """Rows and events for each context and action, or ``None`` once there are too many."""

    table: pl.DataFrame | None

    @classmethod
    def of(cls, batch: Batch, context: Sequence[str]) -> Self:
        if any(batch[name].dtype.is_nested() for name in (*context, ACTION)):
            return cls(None)
        return cls._summed(_cell_of(batch, context).with_columns(rows=1, events=batch.event_weight))

    @classmethod
    def _summed(cls, table: pl.DataFrame) -> Self:
        cells = table.group_by("context", "action", maintain_order=True).sum()
        return cls(cells if len(cells) <= _MAX_CELLS else None)

    def merge(self, other: Self) -> Self:
        if self.table is None or other.table is None:
            return type(self)(None)
        return self._summed(pl.concat([self.table, other.table]))

    def frequencies(self) -> pl.DataFrame | None:
        """They cannot be misspecified, so they are used wherever the cells are well filled."""
        if self.table is None:
            return None
        rows = self.table["rows"]
        if rows.filter(rows < _ROWS_PER_CELL).sum() > _THIN_SHARE * float(rows.sum()):
            return None
        return self.table.with_columns(total=pl.col("events").sum().over("context"))


def _calibration(parts: Iterable[tuple[Array, Array, Array]]) -> list[Calibration]:
    """Each part holds chances, the share of times that they came true, and how often they stood."""
    sums = np.zeros((3, len(_BIN_EDGES) + 1))
    for chance, happened, count in parts:
        bins = np.searchsorted(_BIN_EDGES, chance.ravel())
        for row, term in zip(sums, (np.ones(chance.shape), chance, happened), strict=True):
            row += np.bincount(bins, (term * count).ravel(), len(row))
    return [Calibration(float(p / n), float(hits / n), float(n)) for n, p, hits in sums.T if n]


def _from_frequencies(table: pl.DataFrame, log: BanditLog) -> tuple[LogPropensity, Propensities]:
    def estimate(batch: Batch) -> Array:
        cells = _cell_of(batch, log.context)
        found = cells.join(table, ["context", "action"], how="left", maintain_order="left")
        return np.log((found["events"] / found["total"]).to_numpy())

    share = (table["events"] / table["total"]).to_numpy()
    bins = _calibration([(share, share, table["total"].to_numpy())])
    return estimate, Propensities("frequencies", bins)


def _from_classifier(log: BanditLog, seed: int) -> tuple[LogPropensity, Propensities]:
    space, encoder, rows = first_look(log, seed)
    data = Dataset.of(rows, encoder, space)
    with one_blas_thread():
        classifier = tune_classifier(data, seed)
        model = (
            CrossFit(classifier, data, seed) if "trees" in classifier.name else classifier.fit(data)
        )

    def estimate(batch: Batch) -> Array:
        parts = []
        for piece in batch.split(len(space)):
            design = encoder.encode(piece)[0]
            is_crossed = isinstance(model, CrossFit)
            scores = model.scores(design, piece.identity) if is_crossed else model.scores(design)  # type: ignore[call-arg]
            parts.append(space.distribution(scores).log_prob(space.logged(piece)))
        return np.concatenate(parts)

    held = classifier.validation
    bins = _calibration(
        (
            choice.marginals(),
            space.certain(held.action[some]).marginals(),
            held.records.event_weight[some, None],
        )
        for some, choice in choices(classifier.validated, held, greedy=False)
    )
    return estimate, Propensities(classifier.name, bins)


def with_estimated_propensities(log: BanditLog, seed: int) -> tuple[BanditLog, Propensities]:
    cells = fold(log, lambda batch: _Cells.of(batch, log.context), log.context)
    if cells is None:
        raise log.empty_error()
    table = cells.frequencies()
    estimate, facts = (
        _from_classifier(log, seed) if table is None else _from_frequencies(table, log)
    )

    def fill(batch: Batch) -> Batch:
        column = pl.Series(LOG_PROPENSITY, estimate(batch))
        return Batch(batch.frame.drop(PROPENSITY).with_columns(column))

    return log.mapped(fill, log.context), facts


def propensity_notices(facts: Propensities) -> list[Notice]:
    message = (
        f"The propensities are estimated, by {facts.model}. The result is right only if the "
        "logging policy used nothing but the --context columns. Add any that it did use."
    )
    notices = [Notice("estimated_propensities", message)]
    for each in facts.calibration:
        noise = _STANDARD_ERRORS * np.sqrt((each.predicted + 1 / each.count) / each.count)
        if abs(each.observed - each.predicted) > max(_NOTABLE * each.predicted, noise):
            message = (
                f"Actions with an estimated chance of {each.predicted:.2g} were taken at a rate of "
                f"{each.observed:.2g}, so the model misses how the logger works and there is no "
                "verdict. Log the real propensities, or give the context as the logger saw it."
            )
            return [*notices, Notice("poor_calibration", message)]
    return notices
