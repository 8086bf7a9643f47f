"""The policy as users hold it: decide, predict, save and load."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from elsewise.core.contracts import Distribution
from elsewise.core.errors import require
from elsewise.core.progress import track
from elsewise.core.types import Array, PathLike
from elsewise.engines.local import batches
from elsewise.logs.bandit import BanditLog
from elsewise.logs.memory import is_matrix
from elsewise.logs.source import FileOptions
from elsewise.logs.table import Table
from elsewise.policies.features import SparseVector, Vector
from elsewise.policies.file import read_policy, write_policy
from elsewise.policies.model import PolicyModel
from elsewise.stats.summaries import merged


@dataclass(frozen=True)
class Decision:
    """An action, and the probability with which it was chosen. Log both."""

    action: Any
    propensity: float


class Policy:
    """A learned policy. Get one from ``elsewise.learn`` or ``elsewise.load``.

    Wherever a method takes ``rows``, they may be a path, a frame, a dict of arrays, a log, or a
    matrix whose columns are the policy's context in order.
    """

    def __init__(self, model: PolicyModel, name: str = "learned policy") -> None:
        self._model = model
        self.name = name

    def __repr__(self) -> str:
        return f"<policy {self.name!r}: {len(self.actions)} actions, context {self.context}>"

    @property
    def actions(self) -> list[Any]:
        """The action ids, or the labels, in the order of the columns of ``probabilities``."""
        return list(self._model.space.ids)

    @property
    def context(self) -> list[str]:
        """The columns that a decision needs."""
        return self._model.encoder.columns

    def decide(
        self, context: Any, *, greedy: bool = False, seed: int | np.random.Generator | None = None
    ) -> Decision:
        """Choose for one context: a dict by column, with ``None`` for a missing value, or a vector.

        Each call draws afresh unless it is given a seed. ``greedy`` takes the likeliest action.
        """
        if isinstance(context, Mapping):
            rows: Any = {name: _one_row(value) for name, value in context.items()} or {"": [0]}
        else:
            rows = context if is_matrix(context) else np.array([context], dtype=object)
        chosen = Predictions(self._model, rows, greedy=greedy, seed=seed).collect()
        require(len(chosen) == 1, "decide takes one context. For many rows, use predict.")
        return Decision(*chosen.row(0))

    def probabilities(self, rows: Any) -> Array:
        """The chance of each action, or of each label, with shape ``[n_rows, n_actions]``."""
        choices = Predictions(self._model, rows).choices()
        return np.concatenate([choice.marginals() for choice in choices])

    def save(self, path: PathLike) -> None:
        """Write the policy to one file, atomically."""
        write_policy(self._model, path)


def load(path: PathLike, *, network: Any = None) -> Policy:
    """Read a policy file. Loading never runs code from the file.

    So the file of a policy learned with your own PyTorch ``network`` holds only its parameters.
    Pass a module of the same design, and a copy of it gets them.
    """
    return Policy(read_policy(path, network), Path(path).name)


def model_of(policy: Policy) -> PolicyModel:
    return policy._model


def _one_row(value: Any) -> Any:
    return value if is_matrix(value) else [value]


class Predictions:
    """A policy's decisions for a table, streamed. It counts rows and unseen values as it goes."""

    def __init__(
        self,
        model: PolicyModel,
        rows: Any,
        *,
        greedy: bool = False,
        seed: int | np.random.Generator | None = None,
        options: FileOptions | None = None,
    ) -> None:
        self._model, self._greedy, self._seed = model, greedy, seed
        self._table = _table(model, rows, options)
        self.n_rows = 0
        self.unseen: dict[str, int] = {}

    def choices(self) -> Iterator[Distribution]:
        model = self._model
        for batch in track(batches(self._table, model.encoder.columns), "Deciding"):
            for piece in batch.split(len(model.space)):
                choice, unseen = model.choose(piece, self._greedy)
                self.n_rows += len(piece)
                self.unseen = merged(self.unseen, unseen)
                yield choice
        require(self.n_rows > 0, f"{self._table.name} has no rows. Give some contexts to decide.")

    def frames(self) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(self._seed)
        for choice in self.choices():
            action = choice.sample(rng)
            ids = self._model.space.decode(action)
            yield pl.DataFrame({"action": ids, "propensity": choice.prob(action)})

    def collect(self) -> pl.DataFrame:
        return pl.concat(self.frames())


def _table(model: PolicyModel, rows: Any, options: FileOptions | None) -> Table:
    columns = model.encoder.columns
    if is_matrix(rows):
        features = model.encoder.features
        if len(features) == 1 and isinstance(features[0], Vector | SparseVector):
            rows = {columns[0]: rows}
        else:
            require(
                isinstance(rows, np.ndarray) and rows.shape[1] == len(columns),
                f"The policy needs the columns {columns}. Pass them by name, or as a dense matrix.",
            )
            rows = dict(zip(columns, rows.T, strict=True))
    table = rows.table if isinstance(rows, BanditLog) else Table(rows, options, columns)
    for name in columns:
        table.header.find(name, "The policy needs it; an empty value will do where it is unknown.")
    return table
