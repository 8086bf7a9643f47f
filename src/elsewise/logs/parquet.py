"""Parquet files, streamed by Polars."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from elsewise.core.batch import rows_per_batch
from elsewise.core.errors import InputError
from elsewise.logs.source import FileOptions, Source, first_line, width_of


class ParquetFile(Source):
    def __init__(self, path: Path, options: FileOptions, expected: Sequence[str]) -> None:
        self.name = str(path)
        self._scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)

    def columns(self) -> list[str]:
        with self._explained():
            return self._scan.collect_schema().names()

    def frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        with self._explained():
            scan = self._scan.select(columns or self.columns()[:1])
            size = rows_per_batch(width_of(scan.collect_schema()))
            yield from scan.collect_batches(chunk_size=size)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise InputError(
                f"Cannot read {self.name} as Parquet: {first_line(error)}. "
                "Check that it is whole, or name its format with --format."
            ) from None
