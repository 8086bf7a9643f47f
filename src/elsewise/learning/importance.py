"""Which features a policy heeds: how many of its decisions change when one is shuffled."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from elsewise.core.batch import rows_per_batch
from elsewise.core.types import Array
from elsewise.learning.dataset import Dataset
from elsewise.policies.design import Design
from elsewise.policies.encoder import Encoder
from elsewise.policies.meanings import meanings
from elsewise.policies.model import PolicyModel

_MOST_SUBJECTS = 300
_DECISIONS = 20_000  # over all shuffles
_LEAST_ROWS, _MOST_ROWS = 100, 2000


def _shuffles(design: Design, encoder: Encoder, seed: int) -> Iterator[tuple[str, Design]]:
    """For each column, or element of a vector. Of very many, the commonest are taken."""
    groups: dict[str, list[int]] = {}
    for at, meaning in enumerate(meanings(encoder)[1:], 1):
        groups.setdefault(meaning.subject, []).append(at)
    energy, n_dense = design.energy(), design.dense.shape[1]
    order = np.random.default_rng(seed).permutation(len(design))
    moved = design.sparse[order] - design.sparse
    for name in sorted(groups, key=lambda name: -energy[groups[name]].sum())[:_MOST_SUBJECTS]:
        is_own = np.zeros(design.n_features, dtype=bool)
        is_own[groups[name]] = True
        dense = np.where(is_own[:n_dense], design.dense[order], design.dense)
        change = moved.data * is_own[n_dense:][moved.indices], moved.indices, moved.indptr
        scattered = design.sparse + sparse.csr_array(change, moved.shape)
        yield name, replace(design, dense=dense, sparse=scattered)


def importance(model: PolicyModel, data: Dataset, seed: int) -> dict[str, float]:
    """The share of likeliest actions, or labels, that change. The largest come first."""
    n_shuffles = min(len(model.encoder.features) * data.design.dense.shape[1], _MOST_SUBJECTS)
    n_shuffles = max(min(n_shuffles, data.design.n_features), 1)
    n_rows = min(max(_DECISIONS // n_shuffles, _LEAST_ROWS), _MOST_ROWS)
    n_rows = min(n_rows, max(rows_per_batch(data.width * n_shuffles // 4), _LEAST_ROWS // 4))
    rows = data.design.take(np.random.default_rng(seed).permutation(len(data))[:n_rows])
    if rows.offers and rows.offers.counts is not None:
        rows = replace(rows, offers=rows.offers.ragged(rows.offers.listed(), rows.offers.counts))

    def decided(design: Design) -> Array:
        scores = design.per_action(model.scorer.scores(design))
        return scores >= 0 if data.has_label_sets else scores.argmax(axis=1)

    def variants() -> Iterator[tuple[str, Design]]:
        yield from _shuffles(rows, model.encoder, seed)
        if model.menu and rows.offers:
            for name, features in _shuffles(rows.offers.features, model.menu.encoder, seed):
                offers = replace(rows.offers, features=features)
                yield f"{name} (of the action)", replace(rows, offers=offers)

    usual = decided(rows)
    shares = {name: float(np.mean(decided(design) != usual)) for name, design in variants()}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))
