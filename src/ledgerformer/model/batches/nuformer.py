"""Batches for the `nuformer` encoder. An event is its time, its amount, its other fields, and a separator."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ledgerformer.data.arrays import Array, offsets_of, ranges
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import PAD
from ledgerformer.data.times import DAY, day_of_month, month_of_year, weekday
from ledgerformer.data.views import View
from ledgerformer.model.batches.batcher import Batcher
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
        merged = Merged.of(self.data, self.plans, self.runs, rows)
        seen, counts = merged.latest(self.capacity)
        spelt = {
            name: (own, self._spelt(name, stored)) for name, (own, stored) in merged.by_stream(seen).items()
        }
        fields = np.full((len(seen), max(tokens.shape[1] for _, tokens in spelt.values())), PADDING)
        for own, tokens in spelt.values():
            fields[own, : tokens.shape[1]] = tokens
        parts = zip(self.dates, (month_of_year, day_of_month, weekday), strict=False)
        when = [first + part(merged.wall[seen]) for first, part in parts]
        if self.ages is not None:
            days = (np.repeat(self.data.as_of[rows], counts) - merged.times[seen]) / DAY
            when.append(self.age + np.searchsorted(self.ages, days, side="right"))
        events = np.column_stack([*when, fields])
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
        spelt = [self._spelt(name, view.rows) for name, view in views.items()]
        tokens = np.concatenate([own[own != PADDING] for own in spelt])
        sizes = np.concatenate([(own != PADDING).sum(1) for own in spelt])
        return Bags(tokens, np.ones(len(tokens), np.float32), offsets_of(sizes))

    def _spelt(self, name: str, rows: Array) -> Array:
        """[rows, tokens] without the time. The stream's own token ends an event."""
        block, (marker, first, _) = self.plans[name].store.block.take(rows), self.tokens.slots[name]
        tokens = np.column_stack(
            [np.where(block.codes == PAD, PADDING, block.codes + first), np.full(len(rows), marker)]
        )
        numbers = self.data.schema.tokenisers[name].numbers
        amounts = [at for at, number in enumerate(numbers) if not (number.clock or number.discrete)]
        if not amounts:
            return tokens
        at = min(
            amounts, key=lambda at: not any(word in numbers[at].name.lower() for word in ("amount", "value"))
        )
        values, sizes = block.values[:, at], np.abs(numbers[at].edges)
        edges = np.geomspace(max(sizes.min(), sizes.max() * 1e-5, 1e-9), max(sizes.max(), 1e-9), BUCKETS - 1)
        signed = np.abs(values) > 0  # zero, null and special codes keep their own tokens
        sign = np.where(signed, self.amounts[name] + (values > 0), PADDING)
        size = np.where(
            signed, self.amounts[name] + 2 + np.searchsorted(edges, np.abs(values)), tokens[:, at]
        )
        return np.column_stack([sign, size, np.delete(tokens, at, axis=1)])
