"""A progress bar on standard error, for work that turns out to be long."""

import sys
import threading
from collections.abc import Generator, Iterable, Sized
from typing import TypeVar

T = TypeVar("T")

_SHOW_AFTER_SECONDS = 0.5
_terminal = threading.Lock()  # held by the outermost loop, so that bars never nest


def track(items: Iterable[T], description: str) -> Generator[T, None, None]:
    """Yield the items. In a terminal, draw a bar once they have taken half a second."""
    if not (sys.stderr and sys.stderr.isatty() and _terminal.acquire(blocking=False)):
        yield from items
        return
    try:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        task = bar.add_task(description, total=len(items) if isinstance(items, Sized) else None)
        reveal = threading.Timer(_SHOW_AFTER_SECONDS, bar.start)
        reveal.start()
        try:
            for item in items:
                yield item
                bar.advance(task)
        finally:
            reveal.cancel()
            reveal.join()
            bar.stop()
    finally:
        _terminal.release()
