"""A column of ids, dictionary-encoded so that per-id work is done once."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from elsewise.core.types import Array
from elsewise.core.values import as_keys

MAX_ACTIONS = 100_000  # in a log, and on offer in one event
WHOLE_NUMBER = r"0|-?[1-9][0-9]{0,17}"
_TABLE_LOOKUP_BELOW = 1 << 16


@dataclass(frozen=True, eq=False)
class Ids:
    """Cell ``i`` holds ``values[codes[i]]``, which is matched by ``keys[codes[i]]``.

    A missing cell has the key ``None``. Two spellings of one id share a key.
    """

    values: list[Any]
    keys: list[str]
    codes: Array

    @classmethod
    def of(cls, column: pl.Series) -> Self:
        if column.is_empty():
            return cls([], [], np.zeros(0, dtype=np.intp))
        if column.dtype.is_integer() and not column.has_nulls():
            numbers = column.to_numpy()
            if numbers.min() >= 0 and numbers.max() < _TABLE_LOOKUP_BELOW:
                # Small integers are the usual ids, and a table is many times faster than a hash.
                numbers = numbers.astype(np.intp, copy=False)
                present = np.bincount(numbers) > 0
                values = np.flatnonzero(present).tolist()
                return cls(values, list(map(str, values)), (np.cumsum(present) - 1)[numbers])
        if not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
            column = column.cast(pl.String)
        distinct = column.unique(maintain_order=True)
        codes = column.replace_strict(distinct, np.arange(len(distinct)), return_dtype=pl.Int64)
        return cls(distinct.to_list(), as_keys(distinct).to_list(), codes.to_numpy())

    def positions(self, position_by_key: dict[str, int]) -> Array:
        """Find each cell in another list of ids; -1 where it is not there."""
        found = [position_by_key.get(key, -1) for key in self.keys]
        return np.array(found, dtype=np.intp)[self.codes]

    def missing(self) -> Array:
        return np.array([key is None for key in self.keys], dtype=bool)[self.codes]


def typed(texts: list[str]) -> list[Any]:
    """Read a CSV file's ids as numbers only if that gives every one back as it was written."""
    if all(re.fullmatch(WHOLE_NUMBER, text) for text in texts):
        return [int(text) for text in texts]
    if all(re.fullmatch(r"-?[0-9]+\.[0-9]+", t) and repr(float(t)) == t for t in texts):
        return [float(text) for text in texts]
    return texts


def flatten(lists: pl.Series) -> tuple[pl.Series, Array]:
    """Return the items of a list column, and offsets: row ``i`` owns ``offsets[i:i + 2]``."""
    lengths = lists.list.len().fill_null(0).to_numpy()
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    return lists.explode(empty_as_null=False, keep_nulls=False), offsets


def nest(items: pl.Series, lengths: Array) -> pl.Series:
    """Gather items into a list column whose rows have these lengths: the reverse of flatten."""
    owner = pl.Series(owners(lengths)).set_sorted()
    lists = pl.DataFrame({"owner": owner, "item": items}).group_by("owner", maintain_order=True)
    grouped = lists.agg("item").get_column("item")
    empty = pl.Series([[]], dtype=grouped.dtype)
    # The empty list goes first, and every row without items points at it.
    return pl.concat([empty, grouped]).gather(np.cumsum(lengths > 0) * (lengths > 0))


def rows_with(marked: Array, offsets: Array) -> Array:
    """Mark the rows of a flattened list column that own a marked item."""
    return np.diff(np.append(0, np.cumsum(marked))[offsets]) > 0


def owners(lengths: Array) -> Array:
    """For each item of lists with these lengths, its row."""
    return np.repeat(np.arange(len(lengths)), lengths)


def starts(lengths: Array) -> Array:
    """For each of lists with these lengths, where it begins among all their items."""
    return np.cumsum(lengths) - lengths


def places(lengths: Array) -> Array:
    """For each item of lists with these lengths, its place in its own list."""
    return np.arange(lengths.sum()) - np.repeat(starts(lengths), lengths)


def filled(lengths: Array) -> Array:
    """Mark the cells that such lists fill in a table as wide as the longest."""
    return np.arange(lengths.max(initial=1)) < lengths[:, None]


def padded(items: Array, lengths: Array, fill: float = 0) -> Array:
    mask = filled(lengths)
    table = np.full(mask.shape, fill, dtype=items.dtype)
    table[mask] = items
    return table
