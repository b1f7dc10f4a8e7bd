"""Aggregates over a stream's accounts or counterparties: how many, how old, the worst, the newest."""

from collections.abc import Iterator

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.fields import Field
from ledgerformer.data.times import DAY
from ledgerformer.features.history import Column, History, has_few_levels, levels_of
from ledgerformer.features.scans import code_counts, running_sums


class Accounts:
    """`opened` and `previous` give, for each event, its account's first event and its last one before."""

    def __init__(self, history: History, word: str, opened: Array, previous: Array, named: Array) -> None:
        self.history, self.events, self.word, self.previous = history, history.events, word, previous
        self.opened = np.where(named, opened, -1)
        self.starts, self.spans = history.latest_and(list(range(len(history.spans))))
        # The newest accounts are all that opened in the last instant in which any did.
        opening = np.where(named, history.firsts[history.instant[opened]], -1)
        latest = np.maximum.accumulate(np.maximum.reduceat(opening, history.firsts))[history.instant]
        self.is_newest = named & (opening == latest)
        since = np.nan_to_num(self.events.lag(latest, 0), nan=-1).astype(np.int64)
        self.since = np.where(since >= self.events.starts[:, -1], since, self.events.end)

    def counts(self) -> Iterator[Column]:
        history, events, opened, word = self.history, self.events, self.opened, self.word
        for window, row in zip(self.spans, self._distinct(opened >= 0), strict=True):
            yield Column(f"{word}s.{window}", (), row)
        is_new = opened == np.arange(len(opened))
        yield from history.each(f"{word}s_opened", (), events.stats(is_new)["sum"])
        ages = events.stats(np.where(opened < 0, np.nan, (events.times - events.times[opened]) / DAY))
        for stat in ("min", "mean", "max"):
            yield Column(f"{word}_age.{stat}.{history.spans[0]}", (), ages[stat][0])
        name = "days_since_opening" if word == "account" else f"days_since_new_{word}"
        yield Column(name, (), history.age(events, self.since))

    def fields(self) -> Iterator[Column]:
        block, tokeniser = self.history.block, self.history.stream.layout.tokeniser
        for at, number in enumerate(tokeniser.numbers):
            yield from self._values(number.name, number.name, block.values[:, at].astype(np.float64), True)
        for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
            if has_few_levels(field):
                yield from self._levels(field, block.codes[:, slots.start])

    def _levels(self, field: Field, codes: Array) -> Iterator[Column]:
        for level, code in levels_of(field).items():
            name, has = f"{field.name}={level}", codes == code
            for window, row in zip(self.spans, self._distinct(has & (self.opened >= 0)), strict=True):
                yield Column(f"{name}.accounts.{window}", (field.name,), row)
            yield from self._values(name, field.name, has.astype(np.float64), False)

    def _values(self, name: str, field: str, values: Array, rising: bool) -> Iterator[Column]:
        """Summed over each account's latest row; the account with the most in all; and the newest account."""
        events, named, fields = self.events, self.opened >= 0, (field,)
        known = np.where(named, np.nan_to_num(values), 0.0)
        changes = known - np.where(self.previous >= 0, known[self.previous], 0.0)
        yield Column(f"{name}.accounts_now", fields, events.stats(changes)["sum"][-1], rising)
        # Sizes only grow, so the most that any account ever had is the most that one has now.
        totals = np.where(named, running_sums(np.abs(known), self.previous), np.nan)
        yield Column(f"{name}.worst_account", fields, events.stats(totals)["max"][-1])
        newest = events.since(self.since).stats(np.where(self.is_newest, values, np.nan))
        yield Column(f"{name}.newest_account", fields, newest["mean"][0], rising)

    def _distinct(self, among: Array) -> Array:
        codes = np.where(among, self.opened + 1, 0).astype(np.int32)[:, None]
        return code_counts(codes, np.full(len(codes) + 1, -1), 0, self.starts, self.events.end)[1]
