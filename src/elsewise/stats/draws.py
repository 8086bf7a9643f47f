"""Random draws that depend on a row's identity and the seed, never on its place in a batch."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import pdtr

from elsewise.core.batch import ROW, Batch
from elsewise.core.types import Array

_SAMPLE_ROWS = 500_000
_SAMPLE_BYTES = 1 << 27
_RESAMPLE_CELLS = 1 << 17


def _mix(state: Array) -> Array:
    """The SplitMix64 output function (Steele, Lea and Flood, 2014)."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


def _bits(identity: Array, seed: int, purpose: str) -> Array:
    salt = _mix(np.array([zlib.crc32(f"{seed} {purpose}".encode())], dtype=np.uint64))
    return _mix(_mix(identity) ^ salt)


def uniform(identity: Array, seed: int, purpose: str) -> Array:
    """Draw one number in [0, 1) per identity. Draws for different purposes are independent."""
    return (_bits(identity, seed, purpose) >> np.uint64(11)) * 2.0**-53


def resampled_sums(terms: Array, identity: Array, n_resamples: int, seed: int) -> Array:
    """Sum ``[k, n]`` terms with a Poisson(1) count for each identity, once for each resample."""
    # A 16-bit draw is fine enough for a count, so one hash serves four resamples.
    count_of = np.searchsorted(pdtr(np.arange(12), 1), (np.arange(1 << 16) + 0.5) / (1 << 16))
    count_of, streams = (
        count_of.astype(float),
        _mix(np.arange(-(-n_resamples // 4), dtype=np.uint64)),
    )
    bits, sums = _bits(identity, seed, "bootstrap"), np.zeros((len(terms), 4 * len(streams)))
    size = max(_RESAMPLE_CELLS // n_resamples, 1)
    for at in range(0, len(bits), size):
        draws = _mix(bits[at : at + size, None] ^ streams).view(np.uint16)
        sums += terms[:, at : at + size] @ count_of[draws]
    return sums.T[:n_resamples]


def folds(identity: Array, n_folds: int, seed: int, purpose: str) -> Array:
    return (uniform(identity, seed, purpose) * n_folds).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Sample:
    """A uniform sample of bounded size: the rows whose draws fall below a shrinking share."""

    parts: tuple[tuple[Batch, Array], ...]
    share: float = 1.0

    @classmethod
    def of(cls, batch: Batch, seed: int) -> Self:
        # Rows are drawn one by one, so that one huge unit cannot fill or empty the sample.
        row_identity = _mix(batch.identity) + batch[ROW].to_numpy().astype(np.uint64)
        return cls(((batch, uniform(row_identity, seed, "sample")),))

    @property
    def rows(self) -> Batch:
        return Batch.concat([batch for batch, _ in self.parts])

    def merge(self, other: Self) -> Self:
        share = min(self.share, other.share)
        joined = type(self)(self._below(share).parts + other._below(share).parts, share)
        while joined._is_too_large():
            joined = joined._below(joined.share / 2)
        return joined

    def _below(self, share: float) -> Self:
        if share == self.share:
            return self
        kept = [(batch.filter(draw < share), draw[draw < share]) for batch, draw in self.parts]
        rows = Batch(Batch.concat([batch for batch, _ in kept]).frame.rechunk())
        return type(self)(((rows, np.concatenate([draw for _, draw in kept])),), share)

    def _is_too_large(self) -> bool:
        batches = [batch for batch, _ in self.parts]
        n_bytes = sum(batch.frame.estimated_size() for batch in batches)
        return sum(map(len, batches)) > _SAMPLE_ROWS or n_bytes > _SAMPLE_BYTES
