"""One example's batch as the exported networks read it.

Bags of tokens are summed here, for all folds at once: in ONNX that would cost more than all the layers.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.times import DAY
from ledgerformer.data.views import ONLY
from ledgerformer.kernels.sums import pool
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.streams import StreamsBatcher
from ledgerformer.model.batches.timeline import TimelineBatcher
from ledgerformer.nn.batch import Bags, Group, Histories, PragmaBatch, ReportBatch, Tail, TimelineBatch
from ledgerformer.nn.design import LEAD, Shape


class ByFold(NamedTuple):
    values: Array  # [folds, ...]


class Carried(NamedTuple):
    """What the instants before `cut` left in a line's read-out."""

    cut: int
    since: int  # the instants from here on lead up to the others
    sums: Array  # [folds, scales, width + 1], faded to `cut`


def leaves(batch: Any) -> Iterator[Array | ByFold]:
    """A batch's arrays in order. The one group of a lone example is its mask, which also gives its length."""
    if isinstance(batch, np.ndarray | ByFold):
        yield batch
    elif isinstance(batch, Group):
        yield np.ones((1, batch.length), bool) if batch.present is None else batch.present
    elif isinstance(batch, tuple):
        for part in batch:
            yield from leaves(part)


class Feed:
    """Of one encoder. `table` is [tokens, folds, width], or empty if it looks its tokens up itself."""

    def __init__(self, shape: Shape, table: Array) -> None:
        self.shape, self.table = shape, table
        self._flat = table.reshape(len(table), table.shape[1] * table.shape[2])
        self.scales = np.array(shape.scales, np.float64)

    def of(self, batcher: Batcher, row: Array) -> Any:
        """For `streams`, without its lagged histories."""
        if isinstance(batcher, StreamsBatcher):
            newest = batcher.recent(row)
            return TimelineBatch((), None, self._summed(newest.events, 1, newest.owner, rectify=True))
        if isinstance(batcher, TimelineBatcher):
            return self.lines(batcher, row)
        batch = batcher.build(row)
        if isinstance(batch, ReportBatch):
            months = Bags(*(own.astype(np.int64) if own.dtype == np.int32 else own for own in batch.months))
            return batch._replace(
                rows=self._summed(batch.rows), months=months, timing=self._summed(batch.timing)
            )
        if isinstance(
            batch, PragmaBatch
        ):  # ONNX cannot infer a size beside zero, so no stream goes without a row
            ends = np.cumsum([len(rows.values) for rows in batch.records])
            records = (
                rows._replace(values=np.vstack([rows.values, 0 * rows.keys + LEAD])) for rows in batch.records
            )
            record = batch.record + ends.searchsorted(batch.record, side="right")
            return batch._replace(records=tuple(records), record=record)
        return batch

    def lines(self, batcher: TimelineBatcher, row: Array) -> TimelineBatch:
        now, static = batcher.data.as_of[row[0]], batcher.attributes(row)
        tails = (
            self.tail(line, *batcher.histories(names, runs, row), now)
            for line, (names, runs) in enumerate(batcher.lines)
        )
        return TimelineBatch(tuple(tails), static and self._summed(static))

    def tail(
        self, line: int, histories: Histories, times: Array, now: int, carried: Carried | None = None
    ) -> Tail:
        """Read out at `now`, which instants from then on do not reach."""
        window, layers, (_, folds, width) = self.shape.context, self.shape.layers[0], self.table.shape
        old = int(times.searchsorted(carried.cut)) if carried else 0
        new, start = len(times) - old, layers * window - old
        blocks = max(-(-new // window), 1)
        count, places = (layers + blocks) * window, np.arange(start, start + len(times))
        scales = np.ones(count, np.float32)
        timing = self._pooled(histories.timing, places, scales, False)
        scales[max(start, 0) : start + len(times)] = histories.size[max(-start, 0) :] ** -0.5
        events = self._pooled(histories.events, places[histories.instant], scales, True)
        age = np.full(blocks * window, np.inf, np.float32)
        reached = times[old : times.searchsorted(now)]
        age[: len(reached)] = (now - reached) / DAY
        sums = np.zeros((folds, self.scales.shape[1], width + 1), np.float32)
        if carried:
            np.multiply(
                carried.sums,
                np.exp((carried.cut - now) / DAY / self.scales[line, :, None]),
                sums,
                casting="unsafe",
            )
        position = np.maximum(np.arange(-start, events.shape[1] - start), 0)
        return Tail(
            ByFold(events.reshape(folds, -1, window, width)),
            ByFold(timing.reshape(folds, -1, window, width)),
            position.reshape(-1, window),
            age.reshape(-1, window),
            np.array([new]),
            self._summed(histories.idle),
            ByFold(sums),
        )

    def _summed(
        self, bags: Bags, count: int | None = None, groups: Array = ONLY, rectify: bool = False
    ) -> Any:
        """One vector for each bag, or for each of `count` groups of them."""
        if count is None:
            count = len(bags.offsets) - 1
            groups = np.arange(count)
        return ByFold(self._pooled(bags, groups, np.ones(count, np.float32), rectify))

    def _pooled(self, bags: Bags, places: Array, scales: Array, rectify: bool) -> Array:
        """[folds, places, width]"""
        out = np.zeros((len(scales), self._flat.shape[1]), np.float32)
        pool(self._flat, (bags.tokens, bags.weights[None], bags.offsets), places, scales[None], rectify, out)
        return out.reshape(len(scales), *self.table.shape[1:]).swapaxes(0, 1).copy()
