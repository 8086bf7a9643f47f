"""Local spellings of numbers and dates in a text file, rewritten to the plain ones.

A file's spelling is settled once, from its first block, so that all its rows are read alike.
"""

import re
from dataclasses import dataclass
from typing import Self

import polars as pl

from elsewise.core.errors import InputError
from elsewise.core.values import as_numbers, is_missing
from elsewise.logs.source import FileOptions

_GAPS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'"
_OTHER_MARK = {".": ",", ",": "."}
_DAY_FIRST_OR_NOT = [f"%{a}{s}%{b}{s}%{y}" for y in "yY" for s in "/.-" for a, b in ("dm", "md")]
_DATES = [*_DAY_FIRST_OR_NOT, "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y"]
_CLOCKS = ["", " %H:%M:%S%.f", " %H:%M", "T%H:%M:%S%.f", " %I:%M:%S %p", " %I:%M %p"]
_LOOKS_LIKE_DATE = re.compile(
    r"(\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d|\d{4}[/.]\d\d?[/.]\d\d?"
    r"|\d\d?[ -][a-z]{3,9}[ -]\d{4}|[a-z]{3,9} \d\d?, \d{4})([ t]\d\d?:.*)?",
    re.IGNORECASE,
)

SERIAL = "serial"  # a spreadsheet's count of days
_NAMED_LIKE_DATE = re.compile("date|datum|day|time", re.IGNORECASE)
_SERIAL_OF_1970, _SERIALS_THIS_CENTURY = 25569, (36526, 73050)


def _number(mark: str) -> str:
    """The pattern of a number with this decimal mark, grouped in thousands or not."""
    whole = rf"(\d+|[1-9]\d{{0,2}}([{_OTHER_MARK[mark]}{_GAPS}]\d{{3}})+)"
    return rf"^\s*[-+\u2212]?{whole}([{mark}]\d+)?([eE][-+]?\d+)?\s*%?\s*$"


def _proves(mark: str, head: pl.DataFrame) -> bool:
    """Is there a column of numbers that only this decimal mark explains? 1,234 proves nothing."""
    for column in head:
        if not column.str.contains(mark, literal=True).any():
            continue
        cells = column.filter(~is_missing(column))
        fits = cells.str.contains(_number(mark))
        if fits.all() and not cells.str.contains(_number(_OTHER_MARK[mark])).all():
            return True
    return False


def _date_layout(column: pl.Series, given: str | None, source: str) -> str | None:
    if given == SERIAL:
        return SERIAL if _may_be_serial(column) else _date_layout(column, None, source)
    first = next((cell.strip() for cell in column.drop_nulls().head(20) if len(cell) > 4), "")
    if not (given or _LOOKS_LIKE_DATE.fullmatch(first)):
        return None
    dates = [given] if given else _DATES
    layouts = [date + clock for date in dates for clock in _CLOCKS if "%H" not in date or not clock]
    layouts = [layout for layout in layouts if _parse(pl.Series([first]), layout).count()]
    cells = column.filter(~is_missing(column))
    readings = {layout: _parse(cells, layout) for layout in layouts}
    most = max((times.count() for times in readings.values()), default=0)
    if 2 * most <= len(cells):
        return None
    best, *rivals = (layout for layout, times in readings.items() if times.count() == most)
    for rival in rivals:
        if rival.lower() != best.lower() and not readings[rival].equals(readings[best]):
            raise InputError(
                f"{source}: the dates in {column.name!r}, such as {first!r}, may have the day or "
                f"the month first. Pass --date-format '{best}' or --date-format '{rival}'."
            )
    return best


def _serials(cells: pl.Series) -> pl.Series:
    return as_numbers(cells.str.replace(",", ".", literal=True))


def _may_be_serial(column: pl.Series) -> bool:
    if not _NAMED_LIKE_DATE.search(column.name):
        return False
    days = _serials(column).drop_nulls()
    return len(days) > 0 and days.is_between(*_SERIALS_THIS_CENTURY).all()


def _parse(cells: pl.Series, layout: str) -> pl.Series:
    if layout == SERIAL:
        seconds = ((_serials(cells) - _SERIAL_OF_1970) * 86400).round()
        return (seconds * 1e6).cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    return cells.str.strip_chars().str.to_datetime(layout, strict=False, time_unit="us")


@dataclass(frozen=True)
class Spelling:
    decimal: str | None
    date_layouts: dict[str, str]
    leaves_serials: bool  # as numbers, which they may well be

    @classmethod
    def of(
        cls, wanted: pl.DataFrame, head: pl.DataFrame, source: str, options: FileOptions
    ) -> Self:
        """Settle the dates of the ``wanted`` columns, and the decimal mark from all of ``head``."""
        layouts = {c.name: _date_layout(c, options.date_format, source) for c in wanted}
        mark = options.decimal or next((mark for mark in ".," if _proves(mark, head)), None)
        leaves_serials = any(_may_be_serial(c) for c in wanted if not layouts[c.name])
        return cls(mark, {name: each for name, each in layouts.items() if each}, leaves_serials)

    @property
    def foreign(self) -> str:
        """The characters that a number needs rewriting for."""
        return "" if self.decimal is None else "," + _GAPS + ("." if self.decimal == "," else "")

    def plain(self, column: pl.Series, may_be_foreign: bool = True) -> pl.Series:
        """Rewrite what can be read. The rest stays as it is, for validation to point at."""
        if column.name in self.date_layouts:
            times = _parse(column, self.date_layouts[column.name]).cast(pl.Datetime("us"))
            return times.cast(pl.String).fill_null(column)
        if not (self.decimal and may_be_foreign and column.str.contains(f"[{self.foreign}]").any()):
            return column
        grouping = f"[{_OTHER_MARK[self.decimal]}{_GAPS}]"
        rewritten = column.str.replace_all(grouping, "").str.replace(",", ".", literal=True)
        return rewritten.zip_with(column.str.contains(_number(self.decimal)), column)
