"""Parquet files, streamed by Polars."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import polars as pl

from elsewise.core.batch import rows_per_batch
from elsewise.core.errors import InputError
from elsewise.logs.native import read_metadata
from elsewise.logs.source import FileOptions, Layout, Source, Tally, first_line, width_of


class ParquetFile(Source):
    def __init__(self, path: Path, options: FileOptions, expected: Sequence[str]) -> None:
        self.name = str(path)
        self._scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        self._path = path

    @cached_property
    def _described(self) -> tuple[Layout, Tally]:
        with self._explained(), self._path.open("rb") as file:
            return read_metadata(pl.read_parquet_metadata(file), self.name)

    def layout(self) -> Layout:
        return self._described[0]

    def columns(self) -> list[str]:
        with self._explained():
            return self._scan.collect_schema().names()

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        with self._explained():
            scan = self._scan.select(columns or self.columns()[:1])
            size = rows_per_batch(width_of(scan.collect_schema()))
            yield from scan.collect_batches(chunk_size=size)
        self.tally = self._described[1]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise InputError(
                f"Cannot read {self.name} as Parquet: {first_line(error)}. "
                "Check that it is whole, or name its format with --format."
            ) from None
