"""The contracts between the layers. ``docs/architecture.md`` explains how they fit together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from elsewise.core.batch import Batch
from elsewise.core.lazy import lazy
from elsewise.core.types import Array

Partition = Any  # opaque to everything but the log that listed it


class Log(Protocol):
    """Rows that can be read again and again, one partition at a time."""

    def partitions(self) -> Sequence[Partition]: ...

    def read(self, part: Partition, columns: Sequence[str]) -> Iterator[Batch]: ...


class Summary(Protocol):
    """What a step keeps of its rows. It has a bounded size, and merging is associative."""

    def merge(self, other: Self) -> Self: ...


class Distribution(Protocol):
    """A policy's choice for each row of a batch. Actions are coded by their action space."""

    def prob(self, action: Array) -> Array: ...

    def log_prob(self, action: Array) -> Array: ...

    def expect(self, predictions: Array) -> Array:
        """Average a reward model's predictions over the choice, row by row."""

    def sample(self, rng: np.random.Generator) -> Array: ...

    def marginals(self) -> Array:
        """The chance of each action or label, shape ``[n_rows, n_actions]``."""

    def mass(self, event_weight: Array | None) -> Array:
        """The column sums of ``marginals``, weighted or not, without having to build them."""


@dataclass(frozen=True, eq=False)
class Scored:
    """All that an estimator sees of a batch. Every field has shape ``[n_rows]``."""

    weight: Array
    reward: Array
    predicted_logged: Array
    predicted_target: Array

    @lazy
    def weighted_reward(self) -> Array:
        """Estimators that return the very same array share the work on its moments."""
        return self.weight * self.reward


class Estimator(Protocol):
    """A smooth function of the means of per-row terms."""

    @property
    def needs_predictions(self) -> bool: ...

    def terms(self, rows: Scored) -> tuple[Array, ...]: ...

    def value(self, mean: Array) -> float: ...

    def gradient(self, mean: Array) -> tuple[float, ...]: ...

    def unbiased(self) -> "Estimator":
        """The nearest estimator that trades no bias for variance: itself, if it trades none."""
