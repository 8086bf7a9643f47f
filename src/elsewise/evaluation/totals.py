"""The one pass of an evaluation: from a batch to mergeable totals for every target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from elsewise.core.batch import Batch
from elsewise.core.contracts import Estimator, Scored
from elsewise.core.types import Array
from elsewise.evaluation.predictions import Predictor
from elsewise.evaluation.targets import Target
from elsewise.logs.survey import Survey
from elsewise.stats.moments import Moments
from elsewise.stats.summaries import Fieldwise, Range, merged

# Every target's terms start with these. "Above" is the part of a weight above 1, and "below" what
# it lacks of 1: the lift is the reward on the first less the reward on the second.
ONE, REWARD, ABOVE, ABOVE_REWARD, BELOW, BELOW_REWARD, N_SHARED_TERMS = range(7)


@dataclass(frozen=True, eq=False)
class Squares(Fieldwise):
    """Event-weighted sums of squares, row by row even where the moments are by unit."""

    reward: float
    above: float
    below: float
    weight: float


@dataclass(frozen=True, eq=False)
class TargetTotals(Fieldwise):
    moments: Moments
    term_counts: "Constant"
    squares: Squares
    weight: Range
    event_weight: Range
    mass: dict[str, float]  # what the target would do, by action
    unseen: dict[str, int]


@dataclass(frozen=True)
class Constant:
    """What is the same in every batch."""

    value: tuple[int, ...]

    def merge(self, other: Self) -> Self:
        return self


@dataclass(frozen=True, eq=False)
class Totals(Fieldwise):
    survey: Survey
    targets: tuple[TargetTotals, ...]


@dataclass(frozen=True, kw_only=True)
class Plan:
    targets: Sequence[Target]
    estimators: Sequence[Estimator]
    predictor: Predictor | None
    has_label_sets: bool
    has_event_weights: bool
    has_units: bool

    @property
    def columns(self) -> list[str]:
        names = [name for target in self.targets for name in target.columns]
        return list(dict.fromkeys([*names, *(self.predictor.columns if self.predictor else ())]))

    def totals(self, batch: Batch) -> Totals:
        unit = np.unique(batch.identity, return_inverse=True)[1] if self.has_units else None
        targets = tuple(self._target_totals(batch, target, unit) for target in self.targets)
        return Totals(Survey.of(batch, self.has_label_sets), targets)

    def _target_totals(self, batch: Batch, target: Target, unit: Array | None) -> TargetTotals:
        rows, mass, unseen = self._score(batch, target)
        reward, event_weight = rows.reward, batch.event_weight
        above = np.maximum(rows.weight - 1, 0)
        below = np.maximum(1 - rows.weight, 0)
        own = [estimator.terms(rows) for estimator in self.estimators]
        shared = [np.ones(len(batch)), reward, above, above * reward, below, below * reward]
        terms = shared + [term for terms in own for term in terms]
        if self.has_event_weights:
            terms = [term * event_weight for term in terms]
        squares = Squares(
            reward=terms[REWARD] @ reward,
            above=terms[ABOVE] @ above,
            below=terms[BELOW] @ below,
            weight=(event_weight * rows.weight) @ rows.weight,
        )
        if unit is not None:
            terms = [np.bincount(unit, term) for term in terms]
        counts = Constant(tuple(map(len, own)))
        ranges = Range.of(rows.weight), Range.of(event_weight)
        return TargetTotals(Moments.of(terms), counts, squares, *ranges, mass, unseen)

    def _score(
        self, batch: Batch, target: Target
    ) -> tuple[Scored, dict[str, float], dict[str, int]]:
        """Reduce the action axis away, a few rows at a time."""
        mass: dict[str, float] = {}
        unseen: dict[str, int] = {}
        weights, logged, expected = [], [], []
        for piece in batch.split(max(target.width, self.predictor.width if self.predictor else 1)):
            choice = target.choose(piece)
            weights.append(choice.weight)
            unseen = merged(unseen, choice.unseen)
            if choice.space is None or choice.distribution is None:
                continue
            shares = choice.distribution.mass(piece.event_weight).tolist()
            mass = merged(mass, dict(zip(choice.space.position, shares, strict=True)))
            if self.predictor:
                table = self.predictor.table(piece, choice.space)
                logged.append(choice.space.predicted(table, choice.space.logged(piece)))
                expected.append(choice.distribution.expect(table))
        none = [np.zeros(len(batch))]
        predicted = np.concatenate(logged or none), np.concatenate(expected or none)
        return Scored(np.concatenate(weights), batch.reward, *predicted), mass, unseen
