"""Scorers map features to one score per action. Each saves as a few named arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol, Self

import numpy as np

from elsewise.core.types import Array
from elsewise.policies.design import Design


class Scorer(Protocol):
    kind: ClassVar[str]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of features and of actions."""

    def scores(self, design: Design) -> Array:
        """Shape ``[n_rows, n_actions]``; float64, so that batching changes no decision."""

    def arrays(self) -> dict[str, Array]: ...

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self: ...


@dataclass(frozen=True, eq=False)
class LinearScorer:
    weights: Array  # [n_features, n_actions]
    kind: ClassVar[str] = "linear"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.weights.shape

    @cached_property
    def _precise(self) -> Array:
        return self.weights.astype(np.float64)

    def scores(self, design: Design) -> Array:
        return design @ self._precise

    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls(arrays["weights"])


SCORERS: dict[str, type[Scorer]] = {LinearScorer.kind: LinearScorer}
