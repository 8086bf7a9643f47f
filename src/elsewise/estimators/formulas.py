"""The estimators. ``w`` is the weight, ``r`` the reward and ``q`` the predicted reward."""

from dataclasses import dataclass, replace
from typing import ClassVar

from elsewise.core.contracts import Estimator, Scored
from elsewise.core.types import Array
from elsewise.estimators.weights import Transform


class _MeanOfOneTerm:
    def value(self, mean: Array) -> float:
        return mean[0]

    def gradient(self, mean: Array) -> tuple[float, ...]:
        return (1.0,)


@dataclass(frozen=True)
class _Weighted:
    transform: Transform | None = None

    def _weight(self, rows: Scored) -> Array:
        return rows.weight if self.transform is None else self.transform(rows.weight)

    def unbiased(self) -> Estimator:
        return replace(self, transform=None)  # type: ignore[return-value]


@dataclass(frozen=True)
class IPS(_MeanOfOneTerm, _Weighted):
    """Inverse propensity scoring: ``mean(w r)`` (Horvitz and Thompson, 1952)."""

    needs_predictions: ClassVar[bool] = False

    def terms(self, rows: Scored) -> tuple[Array, ...]:
        return (self._weight(rows) * rows.reward,)


@dataclass(frozen=True)
class SNIPS(_Weighted):
    """Self-normalised IPS: ``mean(w r) / mean(w)`` (Swaminathan and Joachims, 2015)."""

    needs_predictions: ClassVar[bool] = False

    def terms(self, rows: Scored) -> tuple[Array, ...]:
        weight = self._weight(rows)
        return weight * rows.reward, weight

    def value(self, mean: Array) -> float:
        return mean[0] / mean[1]

    def gradient(self, mean: Array) -> tuple[float, ...]:
        # The denominator is random too, so the interval must account for it.
        return 1 / mean[1], -self.value(mean) / mean[1]


@dataclass(frozen=True)
class DM(_MeanOfOneTerm):
    """The direct method: ``mean(q(target))``. It is only as right as the reward model."""

    needs_predictions: ClassVar[bool] = True

    def terms(self, rows: Scored) -> tuple[Array, ...]:
        return (rows.predicted_target,)

    def unbiased(self) -> Estimator:
        return DR()


@dataclass(frozen=True)
class DR(_MeanOfOneTerm, _Weighted):
    """Doubly robust: ``DM + mean(w (r - q(logged)))`` (Dudík, Langford and Li, 2011)."""

    needs_predictions: ClassVar[bool] = True

    def terms(self, rows: Scored) -> tuple[Array, ...]:
        residual = rows.reward - rows.predicted_logged
        return (rows.predicted_target + self._weight(rows) * residual,)


@dataclass(frozen=True)
class SNDR(_Weighted):
    """Self-normalised DR: ``DM`` plus the SNIPS estimate of the model's residual."""

    needs_predictions: ClassVar[bool] = True

    def terms(self, rows: Scored) -> tuple[Array, ...]:
        residuals = replace(rows, reward=rows.reward - rows.predicted_logged)
        return rows.predicted_target, *SNIPS(self.transform).terms(residuals)

    def value(self, mean: Array) -> float:
        return mean[0] + SNIPS().value(mean[1:])

    def gradient(self, mean: Array) -> tuple[float, ...]:
        return 1.0, *SNIPS().gradient(mean[1:])
