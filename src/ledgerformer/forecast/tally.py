"""Adding rows up by period. A gap is zero, and a part of a period is not a low one."""

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.forecast.plan import Plan

WHOLE = 0.9  # a period that is this far covered counts as whole


class Tally:
    """Sums by period and seller. The last period is the one in progress."""

    def __init__(self, plan: Plan, sellers: int, today: int, width: int) -> None:
        self.plan, self.today, self.start = plan, today, int(plan.period_of(today)) - width
        self.sums = np.zeros(
            (width + 1, sellers)
        )  # periods before the data are never touched, and cost nothing
        self.first, self.last, self.opened = (np.full(sellers, day) for day in (2**31, -(2**31), 2**31))
        self.places = np.zeros(sellers, np.int64)  # a bit for each day of a period that a seller has sold on
        self.days: set[int] = set()
        self.blank = 0

    def add(self, codes: Array, days: Array, values: Array) -> None:
        if not len(days):
            return
        span = np.arange(days.min(), days.max() + 1)
        periods, at = self.plan.period_of(span), days - span[0]
        ends = self.plan.first_day(periods + 1) - 1
        # Totals by period carry one date in it, and for a month that may be its last, whichever that is.
        place = np.where(span == ends, 31, span - self.plan.first_day(periods))
        state = self.sums, self.first, self.last, self.opened, self.places
        _add(codes.astype(np.int64), days, (periods - self.start)[at], place[at], values.copy(), *state)
        self.days.update(span[np.bincount(at) > 0].tolist())
        self.blank += int(np.isnan(values).sum())

    def whole(self) -> Array:
        """[periods, sellers], NaN before the first sale. Part periods count only without a whole one."""
        plan, sums, now = self.plan, self.sums, len(self.sums) - 1
        at = plan.period_of(np.minimum(self.opened, self.today)) - self.start
        earliest = int(np.clip(at.min(), 0, now - 1))
        sellers = np.flatnonzero((at >= 0) & (self.opened <= self.today))
        at, opened, places = at[sellers], self.opened[sellers], self.places[sellers]
        daily = places & (places - 1) != 0
        end = plan.first_day(self.start + at + 1)
        part = daily & (end - opened < WHOLE * (end - plan.first_day(self.start + at)))
        only = (at == now) | (part & (at == now - 1))
        # A few days say little about a period, so they are scaled up fourfold at most.
        share = np.where(daily, np.maximum((self.today - opened) / plan.grain.days, 0.25), 1)
        sums[now - 1, sellers[only]] = sums[now - 1 :, sellers[only]].sum(0) / share[only]
        begins = np.where(self.opened <= self.today, 0, now)
        begins[sellers] = np.where(only, now - 1, at + part)
        for period in range(earliest, now):
            sums[period, begins > period] = np.nan
        return sums[earliest:now]


@compiled
def _add(
    codes: Array,
    days: Array,
    periods: Array,
    place: Array,
    values: Array,
    sums: Array,
    first: Array,
    last: Array,
    opened: Array,
    places: Array,
) -> None:
    for row in range(len(codes)):
        seller, day = codes[row], days[row]
        first[seller], last[seller] = min(first[seller], day), max(last[seller], day)
        if abs(values[row]) > 0:
            opened[seller] = min(opened[seller], day)
            places[seller] |= 1 << place[row]
            if 0 <= periods[row] < len(sums):
                sums[periods[row], seller] += values[row]
