"""Array types, and arrays that live on disk."""

import math
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
SMALL = 2**20  # bytes that are not worth a file
TAKEN_ROWS = 100_000


def offsets_of(lengths: Array) -> Array:
    """Where each of several runs starts when they are laid end to end, and where the last one ends."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths, dtype=np.int64)])


def ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.asarray(np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1]))


def rounded_down(levels: Array) -> Array:
    """Round each of these ascending levels as far as keeps it apart from the one before.

    A model folder gets passed around, and a quantile is often one customer's exact figure.
    """
    levels = levels.astype(np.float64)
    gaps = np.diff(levels)
    gaps = np.append(gaps[:1] if len(gaps) else np.abs(levels) + 1e-30, gaps)
    step = 10.0 ** np.floor(np.log10(gaps / 2))
    rounded = np.array([float(f"{level:.9g}") for level in np.floor(levels / step + 1e-6) * step])
    return np.unique(np.minimum(rounded, levels))


def pack(costs: Array, budget: float) -> list[slice]:
    """Cut a list of items into consecutive groups of about `budget` each. A larger item is never split."""
    group = offsets_of(costs)[:-1] // max(int(budget), 1)
    cuts = [0, *(np.flatnonzero(np.diff(group)) + 1).tolist(), len(costs)]
    return [slice(cuts[at], cuts[at + 1]) for at in range(len(cuts) - 1) if len(costs)]


def mixed(bits: Array) -> Array:
    """A hash of each 64-bit word."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


class Spool:
    """An array that grows on disk, once large. Its file has no name, so no data outlives the process."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(SMALL)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._rows = 0

    def append(self, rows: Array) -> None:
        self._empty = np.empty((0, *rows.shape[1:]), rows.dtype)
        self._rows += len(rows)
        self._file.write(np.ascontiguousarray(rows).reshape(-1).data)

    def mapped(self) -> Array:
        self._file.flush()
        shape = (self._rows, *self._empty.shape[1:])
        if self._file.tell() <= SMALL:
            self._file.seek(0)
            return np.frombuffer(bytearray(self._file.read()), self._empty.dtype).reshape(shape)
        return np.asarray(np.memmap(self._file, self._empty.dtype, "r+", shape=shape))


def on_disk(shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros in a nameless, memory-mapped file, unless they are few."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= SMALL:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def taken(matrix: Array, rows: Array, columns: Sequence[int]) -> Array:
    """[rows, columns] of a matrix that is stored by column, on disk and stored by row."""
    out = on_disk((len(rows), len(columns)), matrix.dtype)
    for start in range(0, len(rows), TAKEN_ROWS):
        own = rows[start : start + TAKEN_ROWS]
        np.stack([matrix[own, column] for column in columns], axis=1, out=out[start : start + TAKEN_ROWS])
    return out
