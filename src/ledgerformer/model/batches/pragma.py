"""Batches for the `pragma` encoder."""

from collections.abc import Collection

import numpy as np

from ledgerformer.data.arrays import Array, ranges
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import PAD
from ledgerformer.data.times import DAY, HOUR, SECOND, day_of_month, weekday
from ledgerformer.data.views import View
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.sequences import Merged, packed
from ledgerformer.nn.batch import PragmaBatch, Rows
from ledgerformer.nn.design import LEAD, PADDING, Shape

EVENT_TOKENS, PROFILE_TOKENS = 24, 200
GAPS = 18  # each is four times the one before; the last is for a first event
_MIXERS = np.random.default_rng(0).integers(2**63, size=EVENT_TOKENS) | 1


def log_time(microseconds: Array) -> Array:
    return np.asarray(8 * np.log1p(np.maximum(microseconds, 0) / (8 * SECOND)), np.float32)


class PragmaBatcher(Batcher):
    budget, step_budget = 4_000, 2_000

    def __init__(self, data: Dataset, shape: Shape, hidden: Collection[str]) -> None:
        super().__init__(data, shape, hidden)
        self.capacity = shape.context
        self.gap = self.tokens.reserve(1 + GAPS)  # its key, then its values
        self.milestone = self.tokens.reserve(1 + self.tokens.kind_count)

    def costs(self, added: Array, sizes: Array) -> Array:
        # An event is encoded once for its run, but the history encoder reads it for each example.
        return np.asarray(np.minimum(added, self.capacity) + 0.1 * np.minimum(sizes, self.capacity))

    def build(self, rows: Array, apart: bool = False) -> PragmaBatch:
        """With `apart`, no two events share a record, so that each can be masked on its own."""
        merged, as_of = Merged.of(self.data, self.plans, self.runs, rows), self.data.as_of[rows]
        seen, counts = merged.latest(self.capacity)
        needed = np.zeros(len(merged.times), bool)
        needed[seen] = True
        events = seen if apart else np.flatnonzero(needed)
        event = np.arange(len(seen)) if apart else (np.cumsum(needed) - 1)[seen]
        gaps = np.empty(len(merged.times), np.int64)
        gaps[merged.by_time] = _gaps(merged.times[merged.by_time], merged.run[merged.by_time])
        records: list[Rows] = []
        record = np.empty(len(events), np.int64)
        for name, (own, stored) in merged.by_stream(events).items():
            table, at = self._records(name, stored, gaps[events[own]]), np.arange(len(own))
            if not apart:
                content = table.values @ _MIXERS[: len(table.keys)]
                _, first, at = np.unique(content, return_index=True, return_inverse=True)
                table = table._replace(values=table.values[first])
            record[own] = at + sum(len(earlier.values) for earlier in records)
            records.append(table)

        # A sequence is the profile, then the events from the newest back.
        layout = packed(counts + 1, shortest=2)
        source, times = np.full(layout.size, len(rows) + len(events)), np.zeros(layout.size, np.float32)
        places = np.repeat(2 * layout.starts + counts, counts) - ranges(layout.starts, counts)
        source[layout.starts], source[places] = np.arange(len(rows)), len(rows) + event
        times[places] = log_time(np.repeat(as_of, counts) - merged.times[seen])
        wall = merged.wall[events]
        cycles = np.stack(
            [wall % DAY // HOUR / 24, weekday(wall) / 7, day_of_month(wall) / 31], 1, dtype=np.float32
        )
        calendar = np.hstack([np.sin(2 * np.pi * cycles), np.cos(2 * np.pi * cycles)])
        leads, order = layout.starts[layout.by_length], np.argsort(layout.by_length)
        profile = self._profile(rows, merged)
        return PragmaBatch(
            tuple(records), record, calendar, *profile, source, times, layout.groups, leads, order
        )

    def events(self, views: dict[str, View]) -> tuple[Rows, ...]:
        tables = []
        for name, view in views.items():
            run = np.repeat(np.arange(len(view.starts) - 1), np.diff(view.starts))
            tables.append(self._records(name, view.rows, _gaps(self.plans[name].store.time[view.rows], run)))
        return tuple(tables)

    def _fields(self, table: str, codes: Array, most: int) -> tuple[Rows, Array]:
        """LEAD and at most `most` tokens, and which slots those are. Texts are cut before a field is lost."""
        marker, first, weight = self.tokens.slots[table]
        places = np.arange(len(first)) - np.searchsorted(first, first)
        kept = np.argsort(places, kind="stable")
        kept = kept[weight[kept] > 0][:most]
        codes = codes[:, kept]
        values = np.column_stack(
            [np.full(len(codes), LEAD), np.where(codes == PAD, PADDING, codes + first[kept])]
        )
        places = np.append(0, places[kept]).astype(np.float32)
        return Rows(values, np.append(marker, first[kept]), places, bool(places.any())), kept

    def _records(self, name: str, rows: Array, gaps: Array) -> Rows:
        table, _ = self._fields(name, self.plans[name].store.block.codes.take(rows, axis=0), EVENT_TOKENS - 2)
        return _widened(table, self.gap, (self.gap + 1 + gaps)[:, None])

    def _profile(self, rows: Array, merged: Merged) -> tuple[Rows, Array]:
        """Attributes, then the first event of each kind, with their ages."""
        kinds = min(self.tokens.kind_count, PROFILE_TOKENS // 2) * self._shape.milestones
        table = Rows(np.full((len(rows), 1), LEAD), np.array([LEAD]), np.zeros(1, np.float32), False)
        ages = np.zeros((len(rows), 1))
        if self.static:
            block, tokeniser = self.data.static["profile"].take(rows), self.data.schema.static["profile"]
            table, kept = self._fields("profile", block.codes, PROFILE_TOKENS - 1 - kinds)
            days = np.zeros(block.codes.shape)
            for at, number in enumerate(tokeniser.numbers):
                if number.clock and self.tokens.slots["profile"].weight[at]:
                    days[:, at] = -np.nan_to_num(block.values[:, at])
            ages = np.hstack([ages, days[:, kept] * DAY])
        if kinds:
            stores = {name: plan.store.block.codes for name, plan in self.plans.items()}
            kind = np.concatenate(
                [self.tokens.kinds[n].read(stores[n], view.rows) for n, view in merged.views.items()]
            )
            # Sorted by kind and then by place, so a search finds each kind's first place from a start.
            span = len(kind) + 1
            marks = np.append(np.sort(kind[merged.by_time] * span + np.arange(len(kind))), 2**62)
            first = marks[np.searchsorted(marks, np.arange(kinds) * span + merged.start[:, None])]
            first -= np.arange(kinds) * span
            known = first < merged.end[:, None]
            times = np.append(merged.times[merged.by_time], 0)[np.where(known, first, -1)]
            tokens = np.where(known, self.milestone + 1 + np.arange(kinds), PADDING)
            table = _widened(table, self.milestone, tokens)._replace(padded=True)
            ages = np.hstack([ages, known * (self.data.as_of[rows, None] - times)])
        return table, log_time(ages)


def _widened(table: Rows, key: int, values: Array) -> Rows:
    keys, places = np.full(values.shape[1], key), np.zeros(values.shape[1], np.float32)
    return Rows(
        np.hstack([table.values, values]),
        np.append(table.keys, keys),
        np.append(table.places, places),
        table.padded,
    )


def _gaps(times: Array, run: Array) -> Array:
    steps = np.ceil(np.log2(1 + np.maximum(np.diff(times, prepend=0), 0) / SECOND) / 2).astype(np.int64)
    return np.where(np.diff(run, prepend=-1) != 0, GAPS - 1, np.minimum(steps, GAPS - 2))
