"""What each pretraining objective reads: windows, futures and slices of customers' histories."""

from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array, offsets_of, ranges
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.times import DAY, length_of
from ledgerformer.model.batches import batcher_of
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.pragma import PragmaBatcher
from ledgerformer.model.batches.sequences import Merged
from ledgerformer.model.draws import overlong
from ledgerformer.nn.design import Shape
from ledgerformer.training.objectives import SLICES

SLICE_EVENTS = 200  # at most; a slice has at least an eighth as many, or of a shorter history
CUT_OFF_EVENTS, MAX_CUT_OFFS = 8, 16  # `future` draws a cut-off for so many events, up to so many a customer
FUTURE_EVENTS = 256
MOST_DRAWS = 200  # of one customer in an epoch, unless most histories are long


class Lessons:
    """`data` has one example for each customer, at the end of what may be seen."""

    fewest = 1  # customers in a batch

    def __init__(self, data: Dataset, shape: Shape, window: str) -> None:
        self.data, self.shape, self.window = data, shape, window
        self.whole = batcher_of(data, shape)
        self.sizes = self.whole.runs.size

    def draws(self) -> Array:
        """How often an epoch draws each customer."""
        raise NotImplementedError

    def costs(self) -> Array:
        """Of one draw of each customer."""
        raise NotImplementedError

    def batch(self, rows: Array, rng: np.random.Generator) -> tuple[Any, ...] | None:
        raise NotImplementedError

    def _times(self, rows: Array, places: Array) -> Array:
        """The time of each customer's events at `places` [rows, n]."""
        merged = Merged.of(self.data, self.whole.plans, self.whole.runs, rows)
        return np.asarray(merged.times[merged.by_time[merged.start[:, None] + places]])

    def _batcher(
        self, rows: Array, as_of: Array, since: Array | None = None, cap: int | None = None
    ) -> Batcher:
        return batcher_of(self.data.moved(rows, as_of, since, cap), self.shape)


class Windows(Lessons):
    """For `masked` and `next`: as many events as the encoder reads, from anywhere in a longer history."""

    def draws(self) -> Array:
        draws = -(-self.sizes // self.whole.capacity)
        return np.asarray(np.minimum(draws, max(MOST_DRAWS, 20 * int(np.median(draws)))))

    def costs(self) -> Array:
        return np.asarray(np.minimum(self.sizes, self.whole.capacity))

    def batch(self, rows: Array, rng: np.random.Generator) -> tuple[Any, ...] | None:
        sizes, most = self.sizes[rows], self.whole.capacity
        # Ends beyond either limit move to it, so that the first and last events are drawn as often as others.
        ends = np.clip(rng.integers(1, sizes + most), np.minimum(most, sizes), sizes)
        times = self._times(rows, np.stack([np.minimum(ends, sizes - 1), ends - 1], 1))
        as_of = np.where(ends == sizes, self.data.as_of[rows], times[:, 0] + (times[:, 0] == times[:, 1]))
        batcher, own = self._batcher(rows, as_of, cap=most), np.arange(len(rows))
        return (batcher.build(own, apart=True) if isinstance(batcher, PragmaBatcher) else batcher.build(own),)


class Futures(Lessons):
    """For `future`: a history up to a random cut-off, and the window after it, pooled by day."""

    fewest = 16

    def _cut_offs(self, rows: Array | slice) -> Array:
        return np.asarray(np.minimum(-(-self.sizes[rows] // CUT_OFF_EVENTS), MAX_CUT_OFFS))

    def draws(self) -> Array:
        return np.asarray((self.sizes > 1) & ~overlong(self.whole, np.arange(len(self.data))), np.int64)

    def costs(self) -> Array:
        count = self._cut_offs(slice(None))
        return np.asarray(count * self.whole.costs(self.sizes / np.maximum(count, 1), self.sizes / 2))

    def batch(self, rows: Array, rng: np.random.Generator) -> tuple[Any, ...] | None:
        rows = np.repeat(rows, self._cut_offs(rows))
        length = length_of(self.window)
        # Each cut-off falls at most a window before some event, and leaves a whole window before the end.
        some = self._times(rows, rng.integers(1, self.sizes[rows])[:, None])[:, 0]
        as_of = np.minimum(some - rng.integers(length, size=len(rows)), self.data.as_of[rows] - length)
        past, coming = self._batcher(rows, as_of), self._batcher(rows, as_of + length, as_of, FUTURE_EVENTS)
        if len(own := np.flatnonzero((past.runs.size > 0) & (coming.runs.size > 0))) < 2:
            return None
        merged = Merged.of(coming.data, coming.plans, coming.runs, own)
        counts = merged.end - merged.start
        event, example = merged.by_time[ranges(merged.start, counts)], np.repeat(np.arange(len(own)), counts)
        new_day = (np.diff(merged.times[event] // DAY, prepend=0) != 0) | (np.diff(example, prepend=-1) != 0)
        day = np.cumsum(new_day) - 1
        weight = 1 / (
            np.bincount(day)[day] * np.add.reduceat(new_day, offsets_of(counts)[:-1], dtype=int)[example]
        )
        return past.build(own), coming.events(merged.views), event, example, weight.astype(np.float32)


class Slices(Lessons):
    """For `contrastive`: contiguous slices of each history."""

    fewest = 16

    def draws(self) -> Array:
        return np.asarray(self.sizes > 1, np.int64)

    def costs(self) -> Array:
        sizes = np.minimum(self.sizes, SLICE_EVENTS) / 2
        return np.asarray(SLICES * self.whole.costs(sizes, sizes))

    def batch(self, rows: Array, rng: np.random.Generator) -> tuple[Any, ...] | None:
        rows = np.repeat(rows, SLICES)
        most = np.minimum(self.sizes[rows], SLICE_EVENTS)
        lengths = rng.integers(np.maximum(most // 8, 1), most + 1)
        starts = rng.integers(self.sizes[rows] - lengths + 1)
        times = self._times(rows, np.stack([starts, starts + lengths - 1], 1))
        return self._batcher(rows, times[:, 1] + 1, times[:, 0], SLICE_EVENTS).build(
            np.arange(len(rows))
        ), rows


LESSONS = {"masked": Windows, "next": Windows, "future": Futures, "contrastive": Slices}
