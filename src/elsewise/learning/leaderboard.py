"""Candidates of every kind, ranked by one pessimistic value on the same validation rows.

The value is doubly robust, with the best blend of the candidates' predictions as its model. That
blend's own policy is the one to beat. Another is charged for the noise of its difference from it,
which is far smaller than the noise of either value.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from elsewise.core.batch import rows_per_batch
from elsewise.core.contracts import Distribution
from elsewise.core.types import Array
from elsewise.learning.dataset import Dataset, Fold, Records
from elsewise.learning.selection import Candidate
from elsewise.learning.stacking import Blend, blend, stacked
from elsewise.policies.scorers import LINKS, EnsembleScorer, Member, Scorer
from elsewise.stats.gamma import gamma_bounds

_MOST_CELLS = 1 << 22  # validation rows times actions, which are kept for each candidate
_CHARGE = 2.0  # standard errors of the difference
_SHORTFALL_ALPHA = 0.002


@dataclass(frozen=True, eq=False)
class Entry:
    candidate: Candidate
    tables: list[Array]  # each action's score, for each piece of the validation rows

    def predictions(self) -> Iterator[Array]:
        return (LINKS[self.candidate.link or ""](table) for table in self.tables)


@dataclass(frozen=True, eq=False)
class _Outcome:
    gain: Array  # each row's doubly robust term
    weight: Array


class Leaderboard:
    def __init__(self, folds: Sequence[Fold]) -> None:
        self._pieces: list[tuple[int, Dataset]] = []
        for index, fold in enumerate(folds):
            cells = max(len(fold.validation.space), 16)
            rows = fold.validation.thinned(max(_MOST_CELLS // cells // len(folds), 2000))
            size = rows_per_batch(rows.width)
            self._pieces += [
                (index, rows.take(slice(a, a + size))) for a in range(0, len(rows), size)
            ]
        parts = [Records(p.reward, p.log_propensity, p.event_weight) for _, p in self._pieces]
        self.records, self._space = Records.concat(parts), folds[0].validation.space
        self._share = self.records.event_weight / self.records.event_weight.sum()
        self._can_blend = folds[0].validation.design.offers is None
        self.entries: list[Entry] = []
        self._predicted: dict[Entry, Array] = {}  # for the logged actions

    def add(self, candidate: Candidate) -> Entry:
        tables = [
            rows.design.per_action(candidate.scorers[index].scores(rows.design))
            for index, rows in self._pieces
        ]
        entry = Entry(candidate, tables)
        self.entries.append(entry)
        if candidate.link:
            pairs = zip(entry.predictions(), self._pieces, strict=True)
            logged = [self._space.predicted(table, rows.action) for table, (_, rows) in pairs]
            self._predicted[entry] = np.concatenate(logged)
        return entry

    def remove(self, entry: Entry) -> None:
        self.entries.remove(entry)
        self._predicted.pop(entry, None)

    def fit_of(self, entry: Entry) -> Blend:
        """How well it predicts the rewards, on its own."""
        return blend([self._predicted[entry]], (0,), self.records)

    @property
    def least_error(self) -> float:
        return min(self.fit_of(entry).error for entry in self._predicted)

    def standings(self) -> list[Candidate]:
        """Every candidate with its score, and the blend if it has several members; best first."""
        best = stacked(list(self._predicted.values()), self.records)
        members = [list(self._predicted)[at] for at in best.members]
        blended: list[Any] = [
            sum(share * table for share, table in zip(best.shares, tables, strict=True))
            for tables in zip(*(member.predictions() for member in members), strict=True)
        ]
        entries, leader = list(self.entries), members[int(best.shares.argmax())]
        if len(members) > 1 and self._can_blend:
            leader = Entry(_ensemble([member.candidate for member in members], best), blended)
            entries.append(leader)
        outcome = partial(self._outcome, blended=blended, best=best)
        to_beat = outcome(leader)
        noise = self._noise(to_beat.gain)

        def scored(entry: Entry) -> Candidate:
            own = outcome(entry)
            charge = noise + _CHARGE * self._noise(own.gain - to_beat.gain)
            return replace(entry.candidate, score=self._value(own) - charge)

        entries.sort(key=lambda entry: entry is not leader)  # so that it wins a tie
        return sorted(map(scored, entries), key=lambda candidate: -candidate.score)

    def _outcome(self, entry: Entry, blended: list[Array], best: Blend) -> _Outcome:
        rule = self._space.greedy if entry.candidate.is_greedy else self._space.distribution
        choices: list[Distribution] = [rule(table) for table in entry.tables]
        expected = [choice.expect(table) for choice, table in zip(choices, blended, strict=True)]
        log_prob = [
            c.log_prob(rows.action) for c, (_, rows) in zip(choices, self._pieces, strict=True)
        ]
        weight = np.exp(np.minimum(np.concatenate(log_prob) - self.records.log_propensity, 100))
        return _Outcome(best.level + np.concatenate(expected) + weight * best.residual, weight)

    def _noise(self, terms: Array) -> float:
        return float(np.linalg.norm(self._share * (terms - self._share @ terms)))

    def _value(self, own: _Outcome) -> float:
        """Where the weights show that the logger never goes, the worst reward is assumed."""
        value, mean_weight = float(self._share @ own.gain), float(self._share @ own.weight)
        heaviest = float((self._share * own.weight).max())
        variance = self._noise(own.weight) ** 2
        covered = min(float(gamma_bounds(mean_weight, variance, heaviest, _SHORTFALL_ALPHA)[1]), 1)
        return covered * value + (1 - covered) * min(float(self.records.reward.min()), value)


def _ensemble(candidates: Sequence[Candidate], best: Blend) -> Candidate:
    def joined(scorers: Sequence[Scorer]) -> Scorer:
        pairs = zip(scorers, candidates, strict=True)
        return EnsembleScorer([Member(scorer, c.link or "") for scorer, c in pairs], best.shares)

    def refit(data: Dataset) -> Scorer:
        return joined([candidate.refit(data) for candidate in candidates])

    settings = {c.method: float(share) for c, share in zip(candidates, best.shares, strict=True)}
    scorers = [joined(own) for own in zip(*(c.scorers for c in candidates), strict=True)]
    return Candidate("ensemble", settings, 0.0, refit, True, scorers)
