"""Batches for the `streams` encoder."""

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.times import SECOND, after, day_start
from ledgerformer.data.views import Runs
from ledgerformer.model.batches.bags import bags_of, end_to_end, scaled, side_by_side
from ledgerformer.model.batches.sequences import Merged
from ledgerformer.model.batches.timeline import TimelineBatcher
from ledgerformer.nn.batch import Newest, TimelineBatch

NEWEST_EVENTS = 512  # by time, among which those that are new are looked for


def lines_of_streams(tables: list[str]) -> list[list[str]]:
    """All the streams, then each alone."""
    return [tables, *([name] for name in tables if len(tables) > 1)]


class StreamsBatcher(TimelineBatcher):
    budget, step_budget = 20_000, 50_000

    def _read(self, data: Dataset) -> None:
        super()._read(data)
        zone = data.schema.request.clocks["time"].zone
        self.cached = day_start(after(data.as_of, f"-{self._shape.lag}", zone), zone)
        self._lagged: TimelineBatcher | None = None

    @property
    def lagged(self) -> TimelineBatcher:
        """Of the histories as they stood on each example's cached day."""
        if self._lagged is None:
            lagged = object.__new__(TimelineBatcher)
            lagged.__dict__.update(self.__dict__)
            lagged._read(self.data.moved(np.arange(len(self.data)), self.cached, None, None))
            lines = lines_of_streams(self._shape.tables)
            lagged.lines = [(names, Runs.of([lagged.plans[name] for name in names])) for names in lines]
            self._lagged = lagged
        return self._lagged

    def newest(self, rows: Array) -> tuple[Merged, Array, Array]:
        """The events that became known since each example's cached day, and the example of each."""
        merged = Merged.of(self.data, self.plans, self.runs, rows)
        seen, counts = merged.latest(NEWEST_EVENTS)
        known = np.concatenate(
            [self.plans[name].store.known[view.rows] for name, view in merged.views.items()]
        )
        owner = np.repeat(np.arange(len(rows)), counts)
        fresh = known[seen] >= self.cached[rows][owner]
        return merged, seen[fresh], owner[fresh]

    def build(self, rows: Array) -> TimelineBatch:
        return self.lagged.build(rows)._replace(newest=self.recent(rows))

    def recent(self, rows: Array) -> Newest:
        (merged, seen, owner), parts, owners = self.newest(rows), [], []
        for name, (own, stored) in merged.by_stream(seen).items():
            age = (self.data.as_of[rows][owner[own]] - merged.times[seen[own]]) / SECOND
            fields = bags_of(self.plans[name].store.block, stored, self.tokens.slots[name])
            parts.append(side_by_side([fields, scaled({self.idle: age}, [])]))
            owners.append(owner[own])
        return Newest(end_to_end(parts), np.concatenate(owners))
