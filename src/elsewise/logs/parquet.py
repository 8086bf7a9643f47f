"""Parquet files, streamed by Polars."""

from collections.abc import Iterable, Iterator, Sequence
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
            yield from _evened(scan.collect_batches(), size)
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


def _evened(frames: Iterable[pl.DataFrame], size: int) -> Iterator[pl.DataFrame]:
    """Cut long frames and join short ones, to at most ``size`` rows.

    Frames of exactly that size would straddle the row groups, and every column would be copied.
    """
    held: list[pl.DataFrame] = []
    n_held = 0
    for frame in filter(len, frames):
        n_pieces = -(-len(frame) // size)
        for piece in frame.iter_slices(-(-len(frame) // n_pieces)):
            if n_held + len(piece) > size:
                yield pl.concat(held, rechunk=len(held) > 1)
                held, n_held = [], 0
            held.append(piece)
            n_held += len(piece)
    if held:
        yield pl.concat(held, rechunk=len(held) > 1)
