"""Fashion-MNIST and CIFAR-10, from their usual files. None is a pickle."""

import gzip
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from elsewise.core.errors import InputError
from elsewise.core.types import Array

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True, eq=False)
class Images:
    pixels: Array  # [n, height, width, channels] of bytes
    labels: Array


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, tarfile.TarError) as error:
        raise InputError(f"Cannot read {path}: {error}. Check that it is whole.") from None


def _find(folders: list[Path], name: str) -> Path | None:
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def _idx(path: Path, offset: int, *shape: int) -> Array:
    with _explained(path), gzip.open(path) as stream:
        return np.frombuffer(stream.read(), np.uint8, offset=offset).reshape(-1, *shape)


def fashion_mnist(data: Path | None) -> tuple[Images, Images]:
    folders = [*([data, data / "fashion-mnist"] if data else []), DEBIAN_FASHION_MNIST]
    found = _find(folders, "train-images-idx3-ubyte.gz")
    if found is None:
        raise InputError(
            "Fashion-MNIST is not here. Install Debian's package dataset-fashion-mnist, or name "
            "the folder of its four .gz files with --data."
        )
    train, test = (
        Images(
            _idx(found.with_name(f"{part}-images-idx3-ubyte.gz"), 16, 28, 28, 1),
            _idx(found.with_name(f"{part}-labels-idx1-ubyte.gz"), 8).astype(np.int64),
        )
        for part in ("train", "t10k")
    )
    return train, test


def cifar10(data: Path | None) -> tuple[Images, Images]:
    folders = [data, data / "cifar-10-batches-bin", data / "cifar10-jpeg"] if data else []
    if found := _find(folders, "test_batch.bin"):
        return _binary(sorted(found.parent.glob("data_batch_*.bin"))), _binary([found])
    if found := _find(folders, "cifar10-jpeg-test.tar.xz"):
        return _archive(found.with_name("cifar10-jpeg-train.tar.xz")), _archive(found)
    raise InputError(
        "CIFAR-10 is not here. With --data, name the folder of its binary version (test_batch.bin) "
        "or of its images (cifar10-jpeg-train.tar.xz and cifar10-jpeg-test.tar.xz)."
    )


def _binary(paths: list[Path]) -> Images:
    with _explained(paths[0] if paths else Path("data_batch_1.bin")):
        records = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(-1, 3073)
    pixels = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Images(np.ascontiguousarray(pixels), records[:, 0].astype(np.int64))


def _archive(path: Path) -> Images:
    """Images in a folder per class. They are decoded in memory, and never unpacked."""
    from PIL import Image

    pixels, classes = [], []
    with _explained(path), tarfile.open(path, "r|*") as archive:
        for member in archive:
            if member.isfile() and (stream := archive.extractfile(member)):
                pixels.append(np.asarray(Image.open(stream).convert("RGB")))
                classes.append(Path(member.name).parent.name)
        return Images(np.stack(pixels), np.unique(classes, return_inverse=True)[1])
