"""Work shared out among a few threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

_MAX_THREADS = 8  # each holds a batch, and reading cannot feed more


def n_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[S], T], stream: Iterable[S]) -> Iterator[T]:
    """Map in order. Unlike ``Executor.map``, it reads only a few items ahead."""
    n_threads = min(n_cores(), _MAX_THREADS)
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(n_threads) as pool:
        for item in stream:
            pending.append(pool.submit(work, item))
            if len(pending) > n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
