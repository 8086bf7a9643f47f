"""When each decision was made, for judging on later rows what earlier ones teach."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from elsewise.core.batch import Batch
from elsewise.core.errors import require
from elsewise.core.types import Array
from elsewise.core.values import as_numbers, as_times
from elsewise.logs.bandit import BanditLog

TIME = "\x1ftime"


def _with_time(batch: Batch, seconds: Array) -> Batch:
    return Batch(batch.frame.with_columns(pl.Series(TIME, seconds)))


def _read_time(column: str, batch: Batch) -> Batch:
    cells = batch[column]
    rule = (
        "every row needs its time: a number, or a date like 2024-01-31 09:30:00. Fill it in, or "
        "name the column's layout with --date-format."
    )
    batch.refuse(np.bool_(cells.dtype.is_nested() or cells.dtype == pl.Object), column, rule)
    times = as_numbers(cells)
    if 2 * times.count() <= len(cells):
        times = as_times(cells).dt.epoch("us") / 1e6
    batch.refuse(~np.isfinite(times.to_numpy()), column, rule)
    return _with_time(batch, times.to_numpy())


def timed(log: BanditLog, column: str) -> BanditLog:
    return log.mapped(partial(_read_time, column), [column])


def first_late(times: Array, share: float) -> float:
    """The time from which on the rows are nearest to ``share`` of all. Some rows come before it."""
    distinct, counts = np.unique(times, return_counts=True)
    late_shares = 1 - np.cumsum(counts)[:-1] / len(times)
    return distinct[1 + np.abs(late_shares - share).argmin()]


@dataclass(frozen=True)
class Timeline:
    """In ``log``, a unit's rows all have the time of its last one.

    So a unit is never split, and nothing is learned from after the cut.
    """

    log: BanditLog
    cut: float

    @classmethod
    def of(cls, log: BanditLog, share: float) -> "Timeline":
        parts = [
            (b.identity, b[TIME].to_numpy()) for p in log.partitions() for b in log.read(p, ())
        ]
        if not any(len(times) for _, times in parts):
            raise log.empty_error()
        identity, times = map(np.concatenate, zip(*parts, strict=True))
        if log.roles.unit is not None:
            units, owner = np.unique(identity, return_inverse=True)
            last = np.full(len(units), -np.inf)
            np.maximum.at(last, owner, times)
            log = log.mapped(lambda b: _with_time(b, last[np.searchsorted(units, b.identity)]))
            times = last[owner]
        subject = "row of {} has" if log.roles.unit is None else "unit of {} ends at"
        require(
            times.min() < times.max(),
            f"Every {subject.format(log.name)} the same {log.inputs.time!r}, so it cannot be split "
            "by time. Name another column, or leave out --time.",
        )
        return cls(log, first_late(times, share) if share else np.inf)

    def is_late(self, batch: Batch) -> Array:
        return batch[TIME].to_numpy() >= self.cut
