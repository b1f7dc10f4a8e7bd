"""Batches for the `tradeline` encoder."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ledgerformer.data.arrays import Array, offsets_of, ranges
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.times import DAY
from ledgerformer.data.views import View
from ledgerformer.model.batches.bags import bags_of, end_to_end, scaled
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.batches.sequences import packed
from ledgerformer.nn.batch import Bags, ReportBatch
from ledgerformer.nn.design import MONTH_SPANS, SPANS, Shape

MONTH = 365.25 / 12 * DAY
LATEST_ROWS = 8_192  # of each stream


class TradelineBatcher(Batcher):
    budget, step_budget, capacity = 100_000, 300_000, LATEST_ROWS

    def __init__(self, data: Dataset, shape: Shape, hidden: Collection[str]) -> None:
        super().__init__(data, shape, hidden)
        self.age, self.idle, self.length = self.reserve_scales(3)
        self.spans = self.tokens.reserve(SPANS)

    @property
    def shape(self) -> Shape:
        return replace(super().shape, blank=(self.spans, self.spans + SPANS), ordered=self.tokens.ordered)

    def costs(self, added: Array, sizes: Array) -> Array:
        return np.asarray(np.minimum(sizes, self.capacity) + 8 * np.minimum(sizes, self._shape.context))

    def events(self, views: dict[str, View]) -> Bags:
        stores = {name: plan.store for name, plan in self.plans.items()}
        return end_to_end(
            [bags_of(stores[n].block, view.rows, self.tokens.slots[n]) for n, view in views.items()]
        )

    def build(self, rows: Array) -> ReportBatch:
        order, fresh = self.runs.arrange(rows)
        views = {name: plan.view(rows[order], fresh) for name, plan in self.plans.items()}
        firsts = offsets_of(np.array([len(view.rows) for view in views.values()]))
        parts = [
            self._seen(name, view, order, at) for (name, view), at in zip(views.items(), firsts, strict=False)
        ]
        # One entry for each example and row that it sees, with each token's rows together and in time order.
        example, event, opens, time = (np.concatenate(column) for column in zip(*parts, strict=True))
        token, first = np.cumsum(opens) - 1, np.flatnonzero(opens)
        last = np.append(first, len(opens))[1:] - 1
        months = (self.data.as_of[rows][example] - time) / MONTH
        # Latest rows go to span 0 as well. Others run from the oldest to the newest, so they stay in order.
        span = SPANS * token + SPANS - 1 - np.searchsorted(MONTH_SPANS, months)
        places = np.concatenate([span, SPANS * np.arange(len(first))])
        by_span, counts = np.argsort(places, kind="stable"), np.bincount(places, minlength=SPANS * len(first))
        weights = (counts[places[by_span]] ** -0.5).astype(np.float32)
        folded = Bags(
            np.append(event, event[last])[by_span].astype(np.int32),
            weights,
            offsets_of(counts).astype(np.int32),
        )
        amounts = {
            self.age: months[first] ** 2,
            self.idle: (4 * months[last]) ** 2,
            self.length: last - first + 0.0,
        }
        owner = example[first]
        sizes = np.bincount(owner, minlength=len(rows))
        layout = packed(sizes + 1)
        source = np.full(layout.size, len(first) + 1)
        source[layout.starts], source[ranges(layout.starts + 1, sizes)] = (
            len(first),
            np.argsort(owner, kind="stable"),
        )
        leads, back = layout.starts[layout.by_length], np.argsort(layout.by_length)
        return ReportBatch(
            self.events(views), folded, scaled(amounts, []), owner, source, layout.groups, leads, back
        )

    def _seen(self, name: str, view: View, order: Array, before: int) -> tuple[Array, Array, Array, Array]:
        """The rows of the latest tokens: each one's example, its event, if it opens a token, and its time."""
        store, counts = self.plans[name].store, view.end - view.starts[view.run]
        account = np.arange(len(view.rows))
        if store.account is not None:
            account = np.where(
                store.account[view.rows] == 0, account, store.accounts(view.rows, view.starts)[0]
            )
        counts = np.minimum(counts, self.capacity if store.account is not None else self._shape.context)
        event, example = ranges(view.end - counts, counts), np.repeat(order, counts)
        token = example * (len(account) + 1) + account[event]
        by_token = np.argsort(token, kind="stable")
        event, example, opens = event[by_token], example[by_token], np.diff(token[by_token], prepend=-1) != 0
        if counts.max() > self._shape.context:
            last = np.append(np.flatnonzero(opens)[1:], len(opens)) - 1
            newest = np.lexsort((-event[last], example[last]))
            rank = np.empty(len(last), np.int64)
            rank[newest] = np.arange(len(last)) - np.searchsorted(example[last], example[last])
            kept = (rank < self._shape.context)[np.cumsum(opens) - 1]
            event, example, opens = event[kept], example[kept], opens[kept]
        return example, event + before, opens, store.time[view.rows[event]]
