"""A table of past decisions, read as a log of validated batches."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from numbers import Real
from typing import Any, Self

import polars as pl

from elsewise.core.batch import Batch
from elsewise.core.errors import InputError, require
from elsewise.core.types import Array
from elsewise.logs.densities import Density, names_density
from elsewise.logs.loggers import Loggers
from elsewise.logs.memory import is_matrix
from elsewise.logs.names import Header, split_names
from elsewise.logs.roles import Roles, holds_label_sets
from elsewise.logs.source import FileOptions
from elsewise.logs.table import Part, Table

MATRIX_COLUMN = "context"


class BanditLog:
    """A log of decisions, made by ``elsewise.read``. It holds no rows of a file: it streams them.

    Attributes:
        context: The context columns, with globs expanded.
    """

    def __init__(
        self, table: Table, roles: Roles, context: Sequence[str], categorical: Sequence[str]
    ) -> None:
        self.table, self.roles = table, roles
        self.context, self.categorical = tuple(context), tuple(categorical)
        self.name = table.name
        self.is_balanced = False
        self._steps: tuple[Callable[[Batch], Batch], ...] = ()
        self._step_columns: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<log of {self.name}: action {self.roles.action!r}, reward {self.roles.reward!r}>"

    @cached_property
    def has_label_sets(self) -> bool:
        for part in self.partitions():
            for batch in filter(len, self.table.read(part, [self.roles.action])):
                return holds_label_sets(batch[self.roles.action].head(100))
        return False

    def partitions(self) -> Sequence[Part]:
        return self.table.partitions()

    def read(self, part: Part, columns: Sequence[str]) -> Iterator[Batch]:
        columns = [*columns, *self._step_columns]
        spent = [name for name in self.roles.columns if name not in columns]
        for raw in filter(len, self.table.read(part, [*self.roles.columns, *columns])):
            found = self.roles.validate(raw, self.has_label_sets)
            added = [pl.Series(name, values) for name, values in found.items()]
            batch = Batch(raw.frame.drop(set(spent)).with_columns(added))
            for step in self._steps:
                batch = step(batch) if len(batch) else batch
            yield batch

    def mapped(self, step: Callable[[Batch], Batch], columns: Sequence[str] = ()) -> Self:
        """The same log, with every batch passed through a step that needs these columns."""
        log = copy.copy(self)
        log._steps, log._step_columns = (*self._steps, step), (*self._step_columns, *columns)
        return log

    def where(self, keep: Callable[[Batch], Array]) -> Self:
        """The same log, confined to the rows that ``keep`` marks."""
        return self.mapped(lambda batch: batch.filter(keep(batch)))

    def empty_error(self) -> InputError:
        return InputError(f"{self.name} has no rows. Export it again, with some decisions in it.")


def read(
    data: Any,
    *,
    action: str = "action",
    reward: str | None = None,
    cost: str | None = None,
    propensity: str | float | None = None,
    log_propensity: str | None = None,
    estimate_propensity: bool = False,
    density: str | None = None,
    logger: str | None = None,
    logger_propensity: str | None = None,
    context: Any = None,
    categorical: str | Sequence[str] | None = None,
    weight: str | None = None,
    unit: str | None = None,
    format: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    date_format: str | None = None,
) -> BanditLog:
    """Open a log. Column names are checked now, and rows whenever they are read.

    Args:
        data: A file, folder or glob; a pandas, Polars or Arrow frame; or a dict of arrays.
        action: The column of logged actions: ids, or lists of labels.
        reward: The column of outcomes, where higher is better; ``"reward"`` by default.
        cost: In place of ``reward``, where lower is better.
        propensity: The column of each logged action's probability, ``"propensity"`` by
            default; or one number, for a uniform experiment.
        log_propensity: In place of ``propensity``: the column of its natural logarithm.
        estimate_propensity: Fit the logging policy from ``context``; recorded ones are not read.
        density: For a continuous action: the column of its density, or the logger itself, as in
            ``"lognormal:mean=1,sigma=0.3"``.
        logger: Where several policies wrote the log: the column that says which.
        logger_propensity: With it, the prefix of each logger's column of the chance that it would
            have given the logged action.
        context: Names or globs of what was known before each decision; or a NumPy or SciPy
            sparse matrix with a row for each row of ``data``. Never assumed.
        categorical: Context columns to treat as categories though they look like numbers.
        weight: The column of event weights, for a down-sampled log.
        unit: The column of the user or session whose rows belong together.
        format: ``csv``, ``parquet`` or ``jsonl``, where the file's name does not say.
        encoding: The encoding of a text file.
        decimal: A CSV file's decimal mark, where its numbers leave that open.
        date_format: The layout of a text file's dates, such as ``"%d/%m/%Y"``, likewise.
    """
    require(reward is None or cost is None, "Give --reward or --cost, not both.")
    require(
        sum(each is not None for each in (propensity, log_propensity, density, logger)) <= 1,
        "Give one of --propensity, --log-propensity, --density and --logger, not both.",
    )
    require(
        (logger is None) == (logger_propensity is None),
        "--logger and --logger-propensity go together. Give both.",
    )
    require(
        not (estimate_propensity and (density or logger)),
        "--estimate-propensity cannot go with --density or --logger. For several loggers, put the "
        "column that names them in --context.",
    )
    outcome = cost or reward or "reward"
    chance = log_propensity or ("propensity" if propensity is None else propensity)
    named = [action, outcome, chance, weight, unit]
    require(
        all(name is None or isinstance(name, str | Real) for name in named),
        "action, reward, propensity, weight and unit take column names. "
        "Put the arrays in a dict, and pass that as the data.",
    )
    extra = {MATRIX_COLUMN: context} if is_matrix(context) else {}
    patterns = list(extra) or split_names(context)
    options = FileOptions(
        format=format, encoding=encoding, decimal=decimal, date_format=date_format
    )
    table = Table(data, options, [str(name) for name in (*named, *patterns) if name], extra)
    header = table.header
    if estimate_propensity or density or logger:
        chance, log_propensity = 1.0, None  # a placeholder, until the real ones are known
    roles = Roles(
        action=header.find(action, "Name the column of logged actions with --action."),
        reward=header.find(outcome, "Name the column of outcomes with --reward or --cost."),
        is_cost=cost is not None,
        propensity=header.find(log_propensity) if log_propensity else _propensity(header, chance),
        is_log_propensity=log_propensity is not None,
        weight=None if weight is None else header.find(weight),
        unit=None if unit is None else header.find(unit),
        density=None if density is None else _density(header, density),
        estimates_propensity=estimate_propensity,
    )
    categories = header.expand(split_names(categorical))
    columns = header.expand(patterns)
    for name in categories:
        require(name in columns, f"{name!r} is in --categorical. Add it to --context too.")
    refuse_leaks(roles, columns, table.name)
    require(
        bool(columns) or not estimate_propensity,
        "--estimate-propensity needs --context: every column that the logging policy looked at.",
    )
    log = BanditLog(table, roles, columns, categories)
    if logger is not None and logger_propensity is not None:
        loggers = Loggers(table, roles, logger, logger_propensity)
        for name in loggers.columns:
            refuse_leaks(replace(roles, propensity=name), columns, table.name)
        log = log.mapped(loggers.balance, [loggers.column, *loggers.columns])
        log.is_balanced = True
    return log


def _density(header: Header, given: str) -> Density | str:
    is_family = names_density(given) and given not in header
    return Density.parse(given, header) if is_family else header.find(given)


def refuse_leaks(roles: Roles, context: Sequence[str], source: str) -> None:
    meanings = {
        roles.density: "density",
        roles.propensity: "propensity",
        roles.weight: "event weight",
        roles.action: "action",
        roles.reward: "cost" if roles.is_cost else "reward",
    }
    for name in reversed(meanings):
        require(
            name not in context,
            f"{source}: {name!r} is the {meanings[name]}, which is not known before the decision "
            "and would leak into the policy. Take it out of --context.",
        )


def _propensity(header: Header, given: str | float) -> str | float:
    if isinstance(given, str) and given in header:
        return header.find(given)
    try:
        number = float(Fraction(given) if isinstance(given, str) and "/" in given else given)
    except (ValueError, ZeroDivisionError):
        return header.find(
            str(given),
            "Name the column of logging probabilities with --propensity, or pass one number "
            "for a uniform experiment. If none were logged, see --estimate-propensity.",
        )
    require(
        0 < number <= 1,
        f"--propensity is {given}, but a propensity must be above 0 and at most 1. "
        "For a uniform experiment among K actions, pass 1/K.",
    )
    return number
