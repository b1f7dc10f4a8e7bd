"""Batches for the `nuformer` encoder. An event is its time, its amount, its other fields, and a separator."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ledgerformer.data.arrays import Array, offsets_of, ranges
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import PAD
from ledgerformer.data.times import DAY, day_of_month, month_of_year, wall_clock, weekday
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import View
from ledgerformer.model.batches.batcher import Batcher, Expected
from ledgerformer.model.batches.sequences import Merged, packed
from ledgerformer.nn.batch import Bags, TokenBatch
from ledgerformer.nn.design import LEAD, PADDING, Shape

BUCKETS = 21
MONTH = 365.25 / 12
# The days at which an age moves to the next token. Past two years it overflows into the last.
FINE = np.concatenate([np.arange(1, 15), 7 * np.arange(3, 14), MONTH * np.arange(4, 25)])
COARSE = np.array([7, *(MONTH * np.array([1, 3, 6, 12, 24]))])


class NuFormerBatcher(Batcher):
    budget, step_budget = 1_000, 2_000

    def __init__(self, data: Dataset, shape: Shape, hidden: Collection[str]) -> None:
        super().__init__(data, shape, hidden)
        reserve, encoding = self.tokens.reserve, shape.time_encoding
        self.ages = None if encoding == "absolute" else COARSE if encoding == "coarse" else FINE
        self.age = reserve(len(FINE) + 1)
        self.dates = [reserve(size) for size in (12, 31, 7)] if encoding in ("absolute", "both") else []
        self.amounts = {name: reserve(2 + BUCKETS) for name in self.plans}
        fewest = min(len(data.schema.tokenisers[name].fields) for name in self.plans)
        self.capacity = max(shape.context // (fewest + 1 + len(self.dates) + (self.ages is not None)), 1)

    @property
    def shape(self) -> Shape:
        # Any token may come next, so all are one field.
        return replace(self._shape, fields=[0, self.tokens.fields[-1]])

    def costs(self, added: Array, sizes: Array) -> Array:
        return np.asarray(np.minimum(sizes, self.capacity))

    def build(self, rows: Array) -> TokenBatch:
        return self._packed(*self.history(rows))

    def expecting(self, rows: Array, stream: str, events: Block, known: Array) -> Expected:
        (history, counts), own = self.history(rows), self._spelt(stream, events)[:, :-1]
        wanted = self._spelt(stream, events._replace(codes=events.codes * known))[:, :-1] != PADDING
        wall = wall_clock(self.data.as_of[rows], self.data.schema.streams[stream].zone)
        coming = np.column_stack([*self._when(wall, np.zeros(len(rows))), own])
        coming = np.pad(coming, ((0, 0), (0, history.shape[1] - coming.shape[1])))
        batch = self._packed(np.insert(history, np.cumsum(counts), coming, axis=0), counts + 1)
        # A token is guessed at the one before it, so count back from each sequence's last.
        behind = (own != PADDING)[:, ::-1].cumsum(1)[:, ::-1]
        example, at = np.nonzero(wanted & (behind < self._shape.context))
        return Expected(
            batch, batch.lasts[batch.order][example] - behind[example, at], own[example, at], 2 * example
        )

    def _when(self, wall: Array, ages: Array) -> list[Array]:
        parts = zip(self.dates, (month_of_year, day_of_month, weekday), strict=False)
        when = [first + part(wall) for first, part in parts]
        return (
            when
            if self.ages is None
            else [*when, self.age + np.searchsorted(self.ages, ages / DAY, side="right")]
        )

    def history(self, rows: Array) -> tuple[Array, Array]:
        """[events, tokens], and how many of the events each example has."""
        merged = Merged.of(self.data, self.plans, self.runs, rows)
        seen, counts = merged.latest(self.capacity)
        spelt = {
            name: (own, self._spelt(name, self.plans[name].store.block.take(stored)))
            for name, (own, stored) in merged.by_stream(seen).items()
        }
        fields = np.full((len(seen), max(tokens.shape[1] for _, tokens in spelt.values())), PADDING)
        for own, tokens in spelt.values():
            fields[own, : tokens.shape[1]] = tokens
        when = self._when(merged.wall[seen], np.repeat(self.data.as_of[rows], counts) - merged.times[seen])
        return np.column_stack([*when, fields]), counts

    def _packed(self, events: Array, counts: Array) -> TokenBatch:
        # Of each example's tokens, keep the latest that fit behind LEAD.
        ends = offsets_of((events != PADDING).sum(1))[offsets_of(counts)]
        lengths = np.minimum(np.diff(ends), self._shape.context - 1)
        layout = packed(lengths + 1)
        tokens = np.full(layout.size, PADDING)
        tokens[layout.starts] = LEAD
        tokens[ranges(layout.starts + 1, lengths)] = events[events != PADDING][
            ranges(ends[1:] - lengths, lengths)
        ]
        lasts = (layout.starts + lengths)[layout.by_length]
        return TokenBatch(tokens, layout.groups, lasts, np.argsort(layout.by_length))

    def events(self, views: dict[str, View]) -> Bags:
        spelt = [
            self._spelt(name, self.plans[name].store.block.take(view.rows)) for name, view in views.items()
        ]
        tokens = np.concatenate([own[own != PADDING] for own in spelt])
        sizes = np.concatenate([(own != PADDING).sum(1) for own in spelt])
        return Bags(tokens, np.ones(len(tokens), np.float32), offsets_of(sizes))

    def _spelt(self, name: str, block: Block) -> Array:
        """[rows, tokens] without the time. The stream's own token ends an event."""
        marker, first, _ = self.tokens.slots[name]
        tokens = np.column_stack(
            [np.where(block.codes == PAD, PADDING, block.codes + first), np.full(len(block.codes), marker)]
        )
        tokeniser = self.data.schema.tokenisers[name]
        if (at := tokeniser.amount) is None:
            return tokens
        values, sizes = block.values[:, at], np.abs(tokeniser.numbers[at].edges)
        edges = np.geomspace(max(sizes.min(), sizes.max() * 1e-5, 1e-9), max(sizes.max(), 1e-9), BUCKETS - 1)
        signed = np.abs(values) > 0  # zero, null and special codes keep their own tokens
        sign = np.where(signed, self.amounts[name] + (values > 0), PADDING)
        size = np.where(
            signed, self.amounts[name] + 2 + np.searchsorted(edges, np.abs(values)), tokens[:, at]
        )
        return np.column_stack([sign, size, np.delete(tokens, at, axis=1)])
