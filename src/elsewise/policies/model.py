"""The parts of a policy: all that its file holds, and the maths that joins them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from elsewise.actions.spaces import ActionSpace
from elsewise.core.batch import Batch
from elsewise.core.contracts import Distribution
from elsewise.core.errors import DivergenceError
from elsewise.policies.encoder import Encoder
from elsewise.policies.scorers import Scorer


@dataclass(frozen=True, eq=False)
class PolicyModel:
    encoder: Encoder
    space: ActionSpace
    scorer: Scorer
    is_greedy: bool  # takes the best score, where otherwise scores are logits
    explore: float = 0.0
    about: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(np.isfinite(array).all() for array in self.scorer.arrays().values()):
            raise DivergenceError.of("the policy's parameters are")

    def choose(self, batch: Batch, greedy: bool = False) -> tuple[Distribution, dict[str, int]]:
        """Return the choice for each row, and the encoder's counts of unseen values."""
        design, unseen = self.encoder.encode(batch)
        scores = self.scorer.scores(design)
        rule = self.space.greedy if greedy or self.is_greedy else self.space.distribution
        return rule(scores, 0.0 if greedy else self.explore), unseen
