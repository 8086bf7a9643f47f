"""Finding a log's files, and streaming the text of one."""

import glob
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import zstandard

from elsewise.core.errors import InputError, require
from elsewise.core.types import PathLike

FORMATS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
VW_SUFFIXES = (".vw", ".dat", ".dsjson")
OPENERS: dict[str, Callable[..., IO[Any]]] = {
    ".gz": gzip.open,
    ".xz": lzma.open,
    ".zst": zstandard.open,
}
BLOCK_CHARS = 1 << 22
MAX_LINE_CHARS = 1 << 24


def suffix_of(path: PathLike) -> str:
    """The lower-case suffix that names the format, under any that names a compression."""
    name = Path(Path(path).name.lower())
    return (name.with_suffix("") if name.suffix in OPENERS else name).suffix


def find_files(location: PathLike, any_suffix: bool) -> list[Path]:
    path = Path(location).expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [
            file
            for file in path.rglob("*")
            # Writers such as Spark keep their own records in names that start so.
            if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
        ]
        if not any_suffix:
            tables = [file for file in found if suffix_of(file) in FORMATS.keys() - {".txt"}]
            found = tables or [file for file in found if suffix_of(file) in VW_SUFFIXES]
    else:
        require(
            not path.exists(),
            f"{location} is not an ordinary file, and a log is read more than once. "
            "Save it to a file first.",
        )
        found = [Path(name) for name in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    files = sorted(file for file in found if file.is_file())
    require(bool(files), f"There is no log file at {location}. Check the path.")
    return files


@contextmanager
def open_text(path: Path, encoding: str = "utf-8", errors: str = "strict") -> Iterator[IO[str]]:
    opener = OPENERS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rt", encoding=encoding, errors=errors) as stream:
            yield stream
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Name its encoding, as in --encoding cp1252 "
            "or --encoding utf-16, or its format with --format."
        ) from None
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError) as error:
        raise InputError(f"Cannot read {path}: {error}. Check that it is whole.") from None


def blocks(stream: IO[str], path: Path, quote: str | None = None) -> Iterator[str]:
    """Yield runs of whole lines that never end inside quotes. A leading BOM is left out."""
    block = stream.read(BLOCK_CHARS).removeprefix("\ufeff")
    while block:
        tail = [stream.readline(MAX_LINE_CHARS)]
        length = len(tail[0])
        n_quotes = sum(text.count(quote) for text in (block, tail[0]) if quote and quote in text)
        while n_quotes % 2 and tail[-1] and length < MAX_LINE_CHARS:
            tail.append(stream.readline(MAX_LINE_CHARS))
            n_quotes, length = n_quotes + tail[-1].count(quote or ""), length + len(tail[-1])
        require(
            length < MAX_LINE_CHARS,
            f"{path} has a record of over {MAX_LINE_CHARS:,} characters, which is the limit. "
            "Look for a quote that is never closed, or check --format.",
        )
        yield block + "".join(tail)
        block = stream.read(BLOCK_CHARS)
