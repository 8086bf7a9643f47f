"""What every kind of table offers to the reader."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from elsewise.core.errors import InputError, require


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    format: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        require(self.decimal in (None, ".", ","), f"--decimal is {self.decimal!r}; use '.' or ','.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(
                f"There is no text encoding {self.encoding!r}. Try utf-8, utf-16 or cp1252."
            ) from None
        try:
            pl.Series(["?"]).str.to_datetime(self.date_format or "%Y-%m-%d", strict=False)
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"--date-format {self.date_format!r} cannot be used ({first_line(error)}). "
                "Write it like '%d/%m/%Y %H:%M'."
            ) from None


class Source(Protocol):
    """One file, or one table in memory."""

    name: str

    def columns(self) -> list[str]: ...

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield bounded frames of these columns, and of ``LINE`` where rows have line numbers."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200]


def width_of(schema: pl.Schema) -> int:
    """About how many cells a row has, counting a list as a few dozen."""
    return sum(
        dtype.size if isinstance(dtype, pl.Array) else 64 if dtype.is_nested() else 1
        for dtype in schema.values()
    )
