"""Encoded contexts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from elsewise.core.types import Array, Sparse


@dataclass(frozen=True, eq=False)
class Design:
    """A float32 feature matrix in two parts, dense then sparse. The first feature is always 1."""

    dense: Array  # [n, d]
    sparse: Sparse  # [n, m]

    def __len__(self) -> int:
        return len(self.dense)

    @classmethod
    def of(cls, n_rows: int, dense: Sequence[Array], scattered: Sequence[Sparse]) -> Self:
        """Lay blocks of features side by side, after the constant."""
        blocks = [np.ones((1, n_rows)), *(block.T for block in dense)]
        table = np.ascontiguousarray(np.concatenate(blocks, dtype=np.float32).T)
        nothing = sparse.csr_array((n_rows, 0), dtype=np.float32)
        return cls(table, sparse.hstack([nothing, *scattered], format="csr", dtype=np.float32))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([part.dense for part in parts]),
            sparse.vstack([part.sparse for part in parts], format="csr"),
        )

    @property
    def n_features(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]

    def take(self, rows: Array | slice) -> Self:
        return type(self)(self.dense[rows], self.sparse[rows])

    def column_sums(self, row_weight: Array) -> Array:
        return np.concatenate([row_weight @ self.dense, row_weight @ self.sparse])

    def __matmul__(self, weights: Array) -> Array:
        n_dense = self.dense.shape[1]
        product = self.dense @ weights[:n_dense]
        if self.sparse.nnz:
            product += self.sparse @ weights[n_dense:]
        return product
