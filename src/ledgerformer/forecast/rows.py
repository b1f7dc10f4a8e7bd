"""The rows of a stream that were known at a cut-off, as sellers, days and numbers."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.events import TIME_ROLES, Layout, Reader
from ledgerformer.data.fields import LARGEST, Number
from ledgerformer.data.joins import Remembering, merged
from ledgerformer.data.keys import Keys
from ledgerformer.data.source import BATCH_ROWS, Source, fold
from ledgerformer.data.spans import TiedVersions
from ledgerformer.data.spelling import decimal_mark
from ledgerformer.data.store import Store
from ledgerformer.data.times import DAY, NEVER, after, wall_clock
from ledgerformer.data.tokeniser import Block, Tokeniser


class Sellers(Remembering):
    """A table joined to its own keys. No spelling is in doubt, so a look-up does."""

    def __init__(self, source: Source) -> None:
        column = source.column(source.table.key, "key")
        parts: list[pl.Series] = []
        for batch in source.batches([column]):
            parts = merged(parts, batch[column].drop_nulls().unique())
        self.values = pl.concat(parts).unique().sort()
        super().__init__(Keys(source, self.values), source, column)
        # Every key that is looked up is among these, so hashes that are all distinct make no mistake.
        self._seed = next(seed for seed in count() if self.values.hash(seed).is_unique().all())
        hashes = self.values.hash(self._seed).to_numpy()
        order = np.argsort(hashes)
        self._hashes, self._sellers = hashes[order], np.append(self.keys.codes[order], np.int32(-1))

    def codes(self, values: pl.Series) -> Array:
        at = np.searchsorted(self._hashes, values.hash(self._seed).to_numpy())
        return np.asarray(self._sellers[np.where(values.is_null().to_numpy(), -1, at)])

    def finish(self) -> None:
        pass

    @cached_property
    def labels(self) -> pl.Series:
        """Each code's key, as the table has it."""
        codes, first = np.unique(self.keys.codes, return_index=True)
        return self.values.gather(first[codes >= 0]).alias(self.source.names[self.column])


class Rows(Reader):
    """Rows that are known `ahead` count from their `known_at`, whatever their time."""

    def __init__(
        self, source: Source, sellers: Sellers, columns: list[str], zone: str, until: int, ahead: bool
    ) -> None:
        super().__init__(source, sellers.keys)
        self.columns, self.zone, self.until, self.ahead = columns, source.table.zone or zone, until, ahead
        if source is sellers.source:
            self.join = sellers
        self.clocks = self.learn([], np.full(len(self.keys), NEVER if ahead else until), self.zone).clocks

    def seen(self, cut_off: int) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of sellers' codes, local days and [rows, columns] values. A null or special one is NaN."""
        if self.roles.keys() & {"id", "snapshot"}:
            yield from self._latest_versions(cut_off)
            return
        lookback = None if self.ahead else getattr(self.source.table, "lookback", None)
        for index, block in self._dated():
            keep = np.maximum(index["time"], index.get("known_at", -NEVER)) < cut_off
            if lookback:
                keep &= cut_off <= after(index["time"], lookback, self.zone)
            yield self._split(index["key"], block.values, keep)

    def extent(self) -> tuple[Array, Array, int]:
        """The days that have rows, the time of day of each one's last, and when the last row was known."""
        parts, known = [], -NEVER
        for index, _ in self.encoded(Layout(Tokeniser([], []), self.clocks, 1.0)):
            day, time = np.divmod(wall_clock(index["time"], self.zone), DAY)
            parts.append(pl.DataFrame({"day": day, "time": time}).group_by("day").max())
            known = max(known, *(int(index[role].max(initial=known)) for role in TIME_ROLES if role in index))
        ends = pl.concat(parts).group_by("day").max().sort("day")
        return ends["day"].to_numpy(), ends["time"].to_numpy(), known

    def _latest_versions(self, cut_off: int) -> Iterator[tuple[Array, Array, Array]]:
        store = self._store
        for start in range(0, len(store.time), BATCH_ROWS):
            rows = np.arange(start, min(start + BATCH_ROWS, len(store.time)))
            keep = (store.known[rows] < cut_off) & (cut_off <= store.until[rows])
            yield self._split(
                np.searchsorted(store.offsets, rows, "right") - 1, store.block.values[rows], keep
            )

    @cached_property
    def _store(self) -> Store:
        lookback = None if self.ahead else getattr(self.source.table, "lookback", None)
        try:
            return Store.build(self._dated(), len(self.keys), lookback, self.zone)
        except TiedVersions as tied:
            raise self.tied(tied) from None

    def _split(self, codes: Array, values: Array, keep: Array) -> tuple[Array, Array, Array]:
        codes, values = codes[keep], values[keep]
        for row, column in np.argwhere(np.abs(values[:, :-1]) >= np.float32(LARGEST))[:1]:
            raise self.source.problem(
                self.columns[column],
                f"key '{self.keys.names['name'][int(codes[row])]}' has an infinite or absurd value. "
                f"Correct it, or list it in {self.source.place}.special.",
            )
        return codes, values[:, -1].astype(np.int64), values[:, :-1]

    def _dated(self) -> Iterator[tuple[dict[str, Array], Block]]:
        """Each row's day follows its values, so that a plan's time can say when it became known."""
        for index, block in self.encoded(self._layout):
            days = (wall_clock(index["time"], self.zone) // DAY).astype(np.float32)
            if self.ahead:
                index["time"] = index.get("known_at", np.full(len(days), -(2**62)))
            codes = np.pad(block.codes, ((0, 0), (0, 1)))
            yield index, block._replace(codes=codes, values=np.column_stack([block.values, days]))

    @cached_property
    def _layout(self) -> Layout:
        special = {fold(name): codes for name, codes in self.source.table.special.items()}
        marks: dict[str, str | None] = dict.fromkeys(self.columns)
        schema = self.source.frame.collect_schema()
        text = [column for column in self.columns if schema[column] == pl.String]
        for batch, _ in self._batches(text) if text else ():
            marks |= {column: marks[column] or decimal_mark(self.source, batch[column]) for column in text}
            if all(marks[column] for column in text):
                break
        fields = [Number(name, [1.0], special.get(name, []), decimal=marks[name]) for name in self.columns]
        return Layout(Tokeniser([*fields], []), self.clocks, 1.0)

    def _batches(self, inputs: list[str]) -> Iterator[tuple[pl.DataFrame, Array]]:
        """Text from the cut-off on is blanked, as its spelling could change how earlier rows are read."""
        for batch, codes in super()._batches(inputs):
            if not self.ahead and (text := [name for name in inputs if batch[name].dtype == pl.String]):
                known = pl.Series(self._times(batch, self.clocks, codes)["time"] < self.until)
                batch = batch.with_columns(pl.when(known).then(batch[name]).alias(name) for name in text)
            yield batch, codes
