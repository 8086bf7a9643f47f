"""The local engine: one machine, a few threads."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import polars as pl

from elsewise.core.batch import Batch
from elsewise.core.contracts import Log, Summary
from elsewise.core.progress import track

S = TypeVar("S", bound=Summary)
T = TypeVar("T")

_MAX_THREADS = 8  # each holds a batch, and reading cannot feed more
_SPILL_ABOVE_BYTES = 1 << 25
_BUCKETS = 256
_BUCKET = "\x1fbucket"


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batches(log: Log, columns: Sequence[str] = ()) -> Iterator[Batch]:
    """Scan the log in order. No batch is empty."""
    for part in log.partitions():
        yield from filter(len, log.read(part, columns))


def fold(
    log: Log,
    step: Callable[[Batch], S],
    columns: Sequence[str] = (),
    group_by: str | None = None,
) -> S | None:
    """Summarise every batch and merge the summaries in order; ``None`` for an empty log.

    With ``group_by``, a column of hashes, the rows that share one reach ``step`` together.
    """
    stream = batches(log, columns)
    if group_by is not None:
        stream = _grouped(stream, group_by)
    total: S | None = None
    with closing(track(in_parallel(step, stream), "Reading the log")) as summaries:
        for summary in summaries:
            total = summary if total is None else total.merge(summary)
    return total


def in_parallel(work: Callable[[Batch], T], stream: Iterable[Batch]) -> Iterator[T]:
    """Map in order. Unlike ``Executor.map``, it reads only a few batches ahead."""
    n_threads = min(n_cores(), _MAX_THREADS)
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for batch in stream:
            pending.append(pool.submit(work, batch))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _grouped(stream: Iterator[Batch], key: str) -> Iterator[Batch]:
    """Yield a small log whole, and a large one through buckets on disk."""
    with tempfile.TemporaryDirectory(prefix="elsewise-") as folder:
        files: dict[int, list[Path]] = {}
        held: list[Batch] = []

        def spill() -> None:
            frame = Batch.concat(held).frame.with_columns((pl.col(key) % _BUCKETS).alias(_BUCKET))
            held.clear()
            buckets = frame.partition_by(_BUCKET, as_dict=True, include_key=False)
            for (bucket,), rows in buckets.items():
                paths = files.setdefault(bucket, [])
                paths.append(Path(folder, f"{bucket}-{len(paths)}.arrow"))
                rows.write_ipc(paths[-1], compression="lz4")

        for batch in stream:
            held.append(batch)
            if sum(part.frame.estimated_size() for part in held) > _SPILL_ABOVE_BYTES:
                spill()
        if held and files:
            spill()
        if held:
            yield Batch.concat(held)
        for bucket in sorted(files):
            yield Batch.concat([Batch(pl.read_ipc(path)) for path in files[bucket]])
