"""The local engine: one machine, a few threads."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import polars as pl

from elsewise.core.batch import Batch
from elsewise.core.contracts import Log, Summary
from elsewise.core.progress import track
from elsewise.core.threads import in_parallel

S = TypeVar("S", bound=Summary)

_SPILL_ABOVE_BYTES = 1 << 25
_BUCKETS = 256
_BUCKET = "\x1fbucket"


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
