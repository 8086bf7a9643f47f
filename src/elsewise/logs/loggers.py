"""A log that several policies wrote, read as the log of their mixture (Agarwal et al., 2017)."""

from functools import cached_property

import numpy as np
import polars as pl

from elsewise.core.batch import PROPENSITY, Batch
from elsewise.core.errors import require
from elsewise.core.ids import Ids
from elsewise.logs.roles import Roles, read_ids
from elsewise.logs.table import Table

MAX_LOGGERS = 1000


class Loggers:
    """``column`` names each row's logger. ``prefix`` and a logger's name is the column of the
    chance that this logger would have given the row's action.
    """

    def __init__(self, table: Table, roles: Roles, column: str, prefix: str) -> None:
        self._table, self._roles, self._prefix = table, roles, prefix
        self.column = table.header.find(column)

    @cached_property
    def _events(self) -> dict[str, float]:
        events: dict[str, float] = {}
        columns = [self.column, *filter(None, [self._roles.weight])]
        for part in self._table.partitions():
            for batch in filter(len, self._table.read(part, columns)):
                ids = Ids.of(read_ids(batch, self.column, "a logger"))
                counts = np.bincount(ids.codes, self._roles.event_weight(batch))
                for key, count in zip(ids.keys, counts, strict=True):
                    events[key] = events.get(key, 0.0) + count
                require(
                    len(events) <= MAX_LOGGERS,
                    f"{self.column!r} names more than {MAX_LOGGERS:,} loggers, which is the limit.",
                )
        return events

    @cached_property
    def columns(self) -> list[str]:
        cure = "Each logger needs a column with its chance of every row's logged action."
        return [self._table.header.find(self._prefix + key, cure) for key in self._events]

    def balance(self, batch: Batch) -> Batch:
        own = Ids.of(batch[self.column]).positions({key: i for i, key in enumerate(self._events)})
        total, mixed = sum(self._events.values()), np.zeros(len(batch))
        for index, (name, events) in enumerate(
            zip(self.columns, self._events.values(), strict=True)
        ):
            rule = "a logger's probability must be a number from 0 to 1. Correct it."
            chance = batch.numbers(name, lambda p: (p >= 0) & (p <= 1), rule)
            rule = "this logger took the action, so it had some chance. Export it unrounded."
            batch.refuse((own == index) & (chance < 1e-290), name, rule)
            mixed += chance * (events / total)
        return Batch(batch.frame.with_columns(pl.Series(PROPENSITY, mixed)))
