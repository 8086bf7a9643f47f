"""Scorers map features to one score per action. Each saves as a few named arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Protocol, Self

import numpy as np

from elsewise.core.types import Array
from elsewise.policies.design import Design
from elsewise.policies.network import NetworkScorer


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


@dataclass(frozen=True, eq=False)
class MLPScorer:
    """Layers with a ReLU between them. Each layer's first row of weights is its bias."""

    layers: Sequence[Array]
    kind: ClassVar[str] = "mlp"

    def __post_init__(self) -> None:
        if any(after.shape[0] != before.shape[1] + 1 for before, after in pairwise(self.layers)):
            raise ValueError("its layers do not fit each other")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layers[0].shape[0], self.layers[-1].shape[1]

    @cached_property
    def _precise(self) -> list[Array]:
        return [layer.astype(np.float64) for layer in self.layers]

    def scores(self, design: Design) -> Array:
        table = design @ self._precise[0]
        for layer in self._precise[1:]:
            table = np.maximum(table, 0, out=table) @ layer[1:] + layer[0]
        return table

    def arrays(self) -> dict[str, Array]:
        return {f"layer_{index}": layer for index, layer in enumerate(self.layers)}

    @classmethod
    def from_arrays(cls, arrays: dict[str, Array]) -> Self:
        return cls([arrays[f"layer_{index}"] for index in range(max(len(arrays), 1))])


SCORERS: dict[str, type[Scorer]] = {
    scorer.kind: scorer for scorer in (LinearScorer, MLPScorer, NetworkScorer)
}
