"""Aggregates over a stream's accounts or counterparties: how many, how old, the worst, the newest."""

from collections.abc import Iterator

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.fields import Field
from ledgerformer.data.times import DAY
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.data.views import Instants, View
from ledgerformer.features.history import Column, History, each
from ledgerformer.features.scans import EVER, STATS, code_counts, running_sums, window_starts, window_stats
from ledgerformer.features.summaries import has_few_levels, levels_of


class Accounts:
    """`opened` and `previous` give, for each event, its account's first event and its last one before."""

    def __init__(
        self,
        history: History,
        view: View,
        instants: Instants,
        as_of: Array,
        opened: Array,
        previous: Array,
        named: Array,
    ) -> None:
        self.view, self.as_of, self.previous, self.spans = view, as_of, previous, history.spans
        self.opened, self.times = np.where(named, opened, -1), instants.times[instants.of_event]
        first, windows = view.starts[view.run], np.append(history.form.windows, EVER)
        self.starts = window_starts(self.times, first, view.end, as_of, windows)
        began, seen = instants.firsts[instants.of_event], view.end > first
        # The newest accounts are all that opened in the last instant in which any did.
        opening = np.where(named, began[opened], -1)
        latest = np.maximum.accumulate(np.maximum.reduceat(opening, instants.firsts[:-1]))[instants.of_event]
        self.is_newest = named & (opening == latest)
        since = np.append(latest, -1)[view.end - 1]
        self.since = np.where(seen & (since >= first), since, view.end)
        self.last = np.where(seen, np.append(began, 0)[view.end - 1], view.end)

    def counts(self, word: str) -> Iterator[Column]:
        opened, times = self.opened, self.times
        yield from each(["last", *self.spans], f"{word}s", (), self._distinct(opened >= 0))
        yield from each(
            self.spans, f"{word}s_opened", (), self._stats(opened == np.arange(len(opened)))["sum"]
        )
        ages = self._stats(np.where(opened < 0, np.nan, (times - times[opened]) / DAY))
        for stat in ("min", "mean", "max"):
            yield Column(f"{word}_age.{stat}.{self.spans[0]}", (), ages[stat][0])
        days = (self.as_of - np.append(times, 0)[self.since]) / DAY
        name = "days_since_opening" if word == "account" else f"days_since_new_{word}"
        yield Column(name, (), np.where(self.since < self.view.end, days, np.nan))

    def fields(self, tokeniser: Tokeniser, block: Block) -> Iterator[Column]:
        for at, number in enumerate(tokeniser.numbers):
            yield from self._values(number.name, number.name, block.values[:, at].astype(np.float64), True)
        for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
            if has_few_levels(field):
                yield from self._levels(field, block.codes[:, slots.start])

    def _levels(self, field: Field, codes: Array) -> Iterator[Column]:
        for level, code in levels_of(field).items():
            name, has = f"{field.name}={level}", codes == code
            yield from each(
                ["last", *self.spans],
                f"{name}.accounts",
                (field.name,),
                self._distinct(has & (self.opened >= 0)),
            )
            yield from self._values(name, field.name, has.astype(np.float64), False)

    def _values(self, name: str, field: str, values: Array, rising: bool) -> Iterator[Column]:
        """Summed over each account's latest row; the account with the most in all; and the newest account."""
        named, fields = self.opened >= 0, (field,)
        known = np.where(named & (values == values), values, 0.0)
        changes = known - np.where(self.previous >= 0, known[self.previous], 0.0)
        yield Column(f"{name}.accounts_now", fields, self._stats(changes)["sum"][-1], rising)
        # Sizes only grow, so the most that any account ever had is the most that one has now.
        totals = np.where(named, running_sums(np.abs(known), self.previous), np.nan)
        yield Column(f"{name}.worst_account", fields, self._stats(totals)["max"][-1])
        newest = self._stats(np.where(self.is_newest, values, np.nan), self.since[:, None].copy())
        yield Column(f"{name}.newest_account", fields, newest["mean"][0], rising)

    def _stats(self, values: Array, starts: Array | None = None) -> dict[str, Array]:
        view, starts = self.view, self.starts if starts is None else starts
        found = window_stats(np.asarray(values, np.float64), view.starts, view.run, starts, view.end)
        return dict(zip(STATS, found, strict=True))

    def _distinct(self, among: Array) -> Array:
        codes = np.where(among, self.opened + 1, 0).astype(np.int32)
        starts = np.column_stack([self.last, self.starts])
        return code_counts(codes, np.full(len(codes) + 1, -1), 0, starts, self.view.end)[1]
