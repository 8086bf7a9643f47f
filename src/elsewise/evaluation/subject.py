"""A log under evaluation, and what has been found out about it so far."""

from functools import cached_property

import numpy as np
import polars as pl

from elsewise.actions.spaces import ActionSpace, OneOf
from elsewise.core.batch import Batch
from elsewise.core.errors import InputError, listing, require
from elsewise.core.types import Array
from elsewise.core.values import as_keys
from elsewise.engines.local import batches, fold
from elsewise.logs.bandit import BanditLog
from elsewise.logs.names import folded
from elsewise.logs.survey import Survey


class Subject:
    """The survey costs a pass, so it is taken only if a target or a model needs the actions."""

    def __init__(self, log: BanditLog) -> None:
        self.log = log

    @cached_property
    def space(self) -> ActionSpace:
        survey = fold(self.log, lambda batch: Survey.of(batch, self.log.has_label_sets))
        if survey is None:
            raise self.log.empty_error()
        return survey.space(self.log)


class PerActionColumns:
    """One number per action: in columns named ``PREFIX`` and an id, or in one column of vectors."""

    def __init__(self, subject: Subject, prefix: str, option: str) -> None:
        log, self._option = subject.log, option
        require(
            not log.has_label_sets,
            f"{option} has a column per action, which cannot describe sets of labels.",
        )
        header = log.table.header
        self._vector = _vector_column(log, prefix)
        if self._vector:
            self.columns, ids = [self._vector[0]], list(map(str, range(self._vector[1])))
        else:
            self.columns = [
                name
                for name in header.names
                if name.lower().startswith(prefix.lower())
                and len(name) > len(prefix)
                and name not in log.roles.columns
            ]
            require(
                bool(self.columns),
                f"{option} needs columns named {prefix!r} and then an action, but {header.source} "
                f"has none. It has {listing(header.names)}.",
            )
            ids = _as_logged(subject, [name[len(prefix) :].strip() for name in self.columns])
        self.space = OneOf(tuple(ids))
        self._prefix = prefix

    def read(self, batch: Batch, low: float, high: float, rule: str) -> Array:
        def allowed(values: Array) -> Array:
            return (values >= low) & (values <= high)

        lacking = self.space.logged(batch) < 0
        if lacking.any():
            index = int(np.argmax(lacking))
            action = batch.action.keys[batch.action.codes[index]]
            raise InputError(f"{batch.place(index)}: {self.lacks(action)}")
        if not self._vector:
            return np.array([batch.numbers(name, allowed, rule) for name in self.columns]).T
        table = batch[self.columns[0]].to_numpy()
        batch.refuse(~allowed(table).all(axis=1), self.columns[0], rule)
        return table

    def lacks(self, action: str) -> str:
        return (
            f"{self._option} has no column for the action {action!r}. "
            f"Add {self._prefix + action!r}; it has columns for {listing(self.space.ids)}."
        )


def _vector_column(log: BanditLog, prefix: str) -> tuple[str, int] | None:
    if prefix not in log.table.header:
        return None
    name = log.table.header.find(prefix)
    dtype = next((batch[name].dtype for batch in batches(log, [name])), None)
    return (name, dtype.size) if isinstance(dtype, pl.Array) and dtype.inner.is_numeric() else None


def _as_logged(subject: Subject, suffixes: list[str]) -> list[str]:
    """Headers may differ from the ids in case and spacing, as any header may."""
    keys = as_keys(pl.Series(suffixes)).to_list()
    if all(suffix.isdecimal() for suffix in suffixes):
        return keys
    logged = subject.space.position
    alike = {folded(key): key for key in logged}
    return [key if key in logged else alike.get(folded(key), key) for key in keys]
