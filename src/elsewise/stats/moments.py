"""Joint means and covariances that merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from elsewise.core.types import Array


@dataclass(frozen=True, eq=False)
class Moments:
    n: int
    mean: Array  # [k]
    scatter: Array  # [k, k]; centred, because raw sums of squares cancel

    @classmethod
    def of(cls, terms: Sequence[Array] | Array) -> Self:
        table = np.array(terms, dtype=np.float64)  # [k, n]
        n = table.shape[1]
        mean = table.sum(axis=1) / max(n, 1)
        table -= mean[:, None]
        return cls(n, mean, table @ table.T)

    def merge(self, other: Self) -> Self:
        n = self.n + other.n
        share, gap = other.n / max(n, 1), other.mean - self.mean
        scatter = self.scatter + other.scatter + self.n * share * np.outer(gap, gap)
        return type(self)(n, self.mean + share * gap, scatter)

    def variance(self, gradient: Array) -> float:
        """The delta-method variance of a function of the means that has this gradient."""
        spread = float(gradient @ self.scatter @ gradient)
        return max(spread, 0.0) / max(self.n * (self.n - 1), 1)
