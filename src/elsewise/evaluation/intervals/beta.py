"""The default interval."""

import math

from scipy.special import ndtri, stdtrit

from elsewise.core.contracts import Estimator
from elsewise.core.types import Bounds
from elsewise.estimators.formulas import SNIPS
from elsewise.evaluation.evidence import Evidence
from elsewise.evaluation.intervals.method import IntervalMethod, around, defined
from elsewise.evaluation.totals import ABOVE, ABOVE_REWARD, BELOW, BELOW_REWARD
from elsewise.stats import beta


def joined(gain: Bounds, loss: Bounds) -> Bounds:
    """The margins of a difference, from those of its sides: MOVER (Zou and Donner, 2008)."""
    return math.hypot(gain[0], loss[1]), math.hypot(gain[1], loss[0])


class Beta(IntervalMethod):
    """Skewed intervals that allow for unseen rewards; see ``stats/beta.py``.

    SNIPS gives the shape, since it always lies within the reward's range. The estimator gives the
    centre and the variance.
    """

    name = "beta"
    takes_fitted_weights = True

    def _margins(
        self, evidence: Evidence, mean: float, variance: float, event: float, alpha: float
    ) -> Bounds:
        # Few units make the variance itself uncertain.
        freedom = max(evidence.effective_units - 1, 1.0)
        student = (stdtrit(freedom, alpha / 2) / ndtri(alpha / 2)) ** 2
        return beta.margins(mean, variance * student, event, evidence.bounds, alpha)

    def logged(self, evidence: Evidence, alpha: float) -> Bounds:
        mean, event = evidence.logged, evidence.clump / evidence.n_events
        margins = self._margins(evidence, mean.value, evidence.variance(mean), event, alpha)
        return around(mean.value, margins)

    def value(self, evidence: Evidence, estimator: Estimator, alpha: float) -> Bounds:
        estimate, shape = defined(evidence, estimator), defined(evidence, SNIPS())
        event = evidence.event_share(evidence.totals.squares.weight, evidence.weight)
        margins = self._margins(evidence, shape.value, evidence.variance(estimate), event, alpha)
        return around(estimate.value, margins)

    def lift(self, evidence: Evidence, estimator: Estimator, alpha: float) -> Bounds:
        """The lift is the mass that the target moves, times the gap in reward between where it
        puts that mass and where it takes it from. Each of the two gets its own skewed interval.
        """
        means, squares = evidence.means, evidence.totals.squares
        lift = defined(evidence, estimator) - evidence.logged
        reference = defined(evidence, SNIPS()) - evidence.logged
        taken = means[BELOW].value
        put = max(taken, means[ABOVE].value / evidence.weight.value)
        sides = [
            (means[ABOVE], means[ABOVE_REWARD], squares.above, put),
            (means[BELOW], means[BELOW_REWARD], squares.below, taken),
        ]
        gain, loss = (
            (reward / mass if mass.value else means[0].scaled(evidence.logged.value)).scaled(size)
            for mass, reward, _, size in sides
        )
        # The two sides give the shape; the estimator's own variance is shared out between them.
        variance, plain = evidence.variance(lift), evidence.variance(reference)
        if plain > 0:
            variance *= max(1.0, min(evidence.variance(gain - loss) / plain, 1e6))
        parts = evidence.variance(gain), evidence.variance(loss)
        margins = []
        for (mass, _, square, size), side, part in zip(sides, (gain, loss), parts, strict=True):
            if size == 0:
                margins.append((0.0, 0.0))
                continue
            own = variance * (part / sum(parts) if sum(parts) else 0.5) / size**2
            event = evidence.event_share(square, mass) if mass.value else 1e9
            below, above = self._margins(evidence, side.value / size, own, event, alpha)
            margins.append((size * below, size * above))
        return around(lift.value, joined(*margins))
