"""Writing files so that a failure leaves the earlier file, or none."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from elsewise.core.errors import InputError, require
from elsewise.core.types import PathLike


def check_writable(path: PathLike) -> None:
    """Refuse a hopeless output path before the work that would fill it."""
    target = Path(path)
    require(not target.is_dir(), f"{target} is a folder. Give the name of a file to write.")
    require(
        target.parent.is_dir(),
        f"Cannot write {target}: there is no folder {target.parent}. Create it first.",
    )
    require(
        target.is_file() or not target.exists(),
        f"{target} is not an ordinary file. Give the name of a file to write.",
    )


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    check_writable(path)
    target = Path(path).resolve()  # write through a link, not over it
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Free some space or choose "
            "another place; any earlier file of that name is untouched."
        ) from error
    finally:
        draft.unlink(missing_ok=True)


def make_folder(path: PathLike) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot make the folder {path}: {error.strerror}. Choose another."
        ) from None
    return Path(path)


def check_distinct(output: PathLike, *inputs: PathLike) -> None:
    """Refuse to write a result over what it is made from."""
    for source in inputs:
        require(
            Path(output).resolve() != Path(source).resolve(),
            f"Writing {output} would destroy an input. Choose another name.",
        )
