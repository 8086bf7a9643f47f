"""Work shared out among a few threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import numpy as np

S = TypeVar("S")
T = TypeVar("T")

_MAX_THREADS = 8  # each holds a batch, and reading cannot feed more
_LARGEST_RECYCLED_BYTES = 31 << 20


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _OneBlasThread:
    """BLAS's own threads would only fight ours for the cores.

    The limit is the whole process's, so of passes that overlap, the last one lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._n_passes = threading.RLock(), 0
        self._libraries: Any = None

    def __enter__(self) -> None:
        from threadpoolctl import ThreadpoolController

        with self._lock:
            self._libraries = self._libraries or ThreadpoolController().select(user_api="blas")
            if not self._n_passes:
                self._limit = self._libraries.limit(limits=1)
            self._n_passes += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_passes -= 1
            if not self._n_passes:
                self._limit.restore_original_limits()


_one_blas_thread = _OneBlasThread()


def _recycle_memory() -> None:
    """Until it has seen a large block freed, glibc hands each batch's arrays back to the system.

    Faulting them in again costs more than the arithmetic on them. This block is never touched.
    """
    np.empty(_LARGEST_RECYCLED_BYTES, dtype=np.uint8)


def in_parallel(work: Callable[[S], T], stream: Iterable[S]) -> Iterator[T]:
    """Map in order. Unlike ``Executor.map``, it reads only a few items ahead."""
    items, n_threads = iter(stream), min(n_cores(), _MAX_THREADS)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    _recycle_memory()
    with _one_blas_thread, ThreadPoolExecutor(n_threads) as pool:
        pending: deque[Future[T]] = deque(pool.submit(work, item) for item in first)
        del first
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Make the next item on another thread, while this one is used. No item may be ``None``."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(lambda: next(items, None))
            yield item
    finally:
        pool.shutdown(wait=False)  # the collector may close this generator on that very thread
