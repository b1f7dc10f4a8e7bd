"""A forecasting task's tables, rolled up by period."""

import logging

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import zone_of
from ledgerformer.data.source import Source, fold
from ledgerformer.data.times import DAY, NEVER, Clock, wall_clock
from ledgerformer.errors import InputError, suggest
from ledgerformer.forecast.plan import COLUMNS, Plan
from ledgerformer.forecast.rows import Rows, Sellers
from ledgerformer.forecast.tally import WHOLE, Tally
from ledgerformer.forecast.windows import Panel
from ledgerformer.spec import Task
from ledgerformer.spec.forecast import Forecast

log = logging.getLogger("ledgerformer")
OUTPUTS = ("period", "route", "offer", "repayment", *COLUMNS)
CROWD = 20  # so many sellers do not fall silent on one day


def spec_of(task: Task) -> Forecast:
    if task.forecast is None:
        raise InputError("The task has no `forecast`. Add one, such as {stream: sales, value: amount}.")
    return task.forecast


class Book:
    """Its sellers are those with a row that was known before the cut-off."""

    def __init__(self, task: Task, plan: Plan, width: int, ahead: list[str]) -> None:
        """`width` periods are kept, and the columns that are known `ahead`."""
        self.task, self.spec, self.plan, self.width = task, spec_of(task), plan, width
        self.source = source = self._source(self.spec.stream, "stream")
        self.zone = source.table.zone or zone_of(task)
        if fold(source.table.key) in OUTPUTS:
            raise source.problem(fold(source.table.key), "the key is named like an output column. Rename it.")
        self.cut_off = Clock(self.zone).moment(self.spec.as_of) if self.spec.as_of else NEVER
        self._keys, value = Sellers(source), self._columns(source, [self.spec.value], "value")
        self._sales = Rows(source, self._keys, value, self.zone, self.cut_off, ahead=False)
        if not self.spec.as_of:
            self.cut_off = self._end()
        self._plans = None
        if ahead and (known := self.spec.known):
            other = self._source(known.stream, "known.stream")
            columns = self._columns(other, ahead, "known.columns")
            self._plans = Rows(other, self._keys, columns, self.zone, self.cut_off, ahead=True)
            if self._plans.rows and not self._plans.found.any():
                raise other.problem(self._plans.key, f"{self._plans.join.mismatch} Check {other.place}.key.")
        self.today = int(wall_clock(np.array([self.cut_off]), self.zone)[0] // DAY)
        self.origin = int(plan.period_of(self.today))
        tally = self._tally(self.cut_off, self.today)
        self.codes = np.flatnonzero(tally.first <= tally.last)
        if not len(self.codes):
            raise InputError(f"{source.title}: no row was known before the cut-off. Check forecast.as_of.")
        if not self.spec.closed:
            self._require_fresh(tally)
        if tally.blank:
            log.warning("%s: %s rows have no value, and add nothing.", source.title, f"{tally.blank:,}")
        self._sums, self._ahead = tally.whole(), self._planned(self.cut_off, self.origin, check=True)

    def __len__(self) -> int:
        return len(self.codes)

    def keys(self, sellers: Array) -> pl.Series:
        return self._keys.labels.gather(self.codes[sellers])

    def moment(self, period: int) -> int:
        return Clock(self.zone).moment(self.plan.first_day(period).astype("M8[D]").item())

    @property
    def is_revised(self) -> bool:
        """Whether an earlier cut-off knew the past, or the plans, otherwise than this one does."""
        readers = filter(None, [self._sales, self._plans])
        return (
            any(own.roles.keys() & {"known_at", "snapshot"} for own in readers) or "id" in self._sales.roles
        )

    def panel(self, sellers: Array, origin: int | None = None) -> Panel:
        """These sellers as they are known now, or as they were when the period `origin` began."""
        sums, ahead, codes = self._sums, self._ahead, self.codes[sellers]
        if origin is not None:
            sums = self._tally(self.moment(origin), int(self.plan.first_day(origin))).whole()
            ahead = self._planned(self.moment(origin), origin)
        known = np.zeros((len(codes), 1, 0), np.float32)
        if ahead is not None:
            known = ahead[-len(sums) - self.plan.steps :, codes].swapaxes(0, 1).astype(np.float32)
        sales = sums[:, codes].T.astype(np.float32, order="C")
        return Panel(self.plan, self.origin if origin is None else origin, sales, known)

    def _source(self, name: str, role: str) -> Source:
        if name not in self.task.streams:
            raise InputError(
                f"forecast.{role}: there is no stream '{name}'. {suggest(name, self.task.streams)}"
            )
        for key in ("attached", "history", "max_events"):
            if getattr(self.task.streams[name], key):
                raise InputError(f"streams.{name}.{key}: a forecast adds up dated rows. Remove the key.")
        source = Source(self.task.streams[name], f"streams.{name}")
        for column in source.table.special:
            source.column(column, "special")
        return source

    def _columns(self, source: Source, names: list[str], role: str) -> list[str]:
        table = source.table
        barred = {fold(name) for name in (*self.task.protected, *table.ignore, table.key)}
        for name in names:
            if fold(name) not in source.names:
                cause = f"no column '{name}' for forecast.{role}. {suggest(name, source.names.values())}"
                raise InputError(f"{source.title}: {cause}")
            if fold(name) in barred:
                cause = f"it is protected, ignored or the key, so it cannot be in forecast.{role}."
                raise source.problem(fold(name), cause)
        return [fold(name) for name in names]

    def _end(self) -> int:
        """The start of the day after the last row or, for totals by period, of the period after it."""
        days = np.unique(np.concatenate([[], *(np.unique(own) for _, own, _ in self._sales.seen(NEVER))]))
        if not len(days):
            raise InputError(f"{self.source.title}: no row has a key and a time. Check the table.")
        if len(days) > 1 and days[-1] - days[-2] > 366:
            cause = f"a row is dated {np.datetime64(int(days[-1]), 'D')}, over a year after all others."
            raise InputError(f"{self.source.title}: {cause} Correct it, or set forecast.as_of.")
        periods, end = self.plan.period_of(days), int(days[-1] + 1)
        if len(np.unique(periods)) == len(days):
            end = int(self.plan.first_day(periods[-1] + 1))
        return Clock(self.zone).moment(np.array(end, "M8[D]").item())

    def _tally(self, cut_off: int, today: int) -> Tally:
        tally = Tally(self.plan, len(self._keys.keys), today, self.width)
        for codes, days, values in self._sales.seen(cut_off):
            tally.add(codes, days, values[:, 0])
        return tally

    def _planned(self, cut_off: int, origin: int, check: bool = False) -> Array | None:
        """[periods, sellers, columns], to the end of the horizon."""
        if self._plans is None:
            return None
        count, start = self.width + self.plan.steps, origin - self.width
        sums = np.zeros((count, len(self._keys.keys), len(self._plans.columns)))
        filled = np.zeros(count, bool)
        for codes, days, values in self._plans.seen(cut_off):
            at = self.plan.period_of(days) - start
            keep = (at >= 0) & (at < count)
            np.add.at(sums, (at[keep], codes[keep]), np.nan_to_num(values[keep]))
            filled[at[keep]] = True
        if check and filled[self.width - 12 : self.width].all() and not filled[self.width :].all():
            raise InputError(
                f"{self._plans.source.title}: no plans are known for "
                f"{self.plan.date(origin + int(filled[self.width :].argmin()))}. "
                "Add rows for the whole horizon, even if they are zero."
            )
        return sums

    def _require_fresh(self, tally: Tally) -> None:
        """An export that stops early would turn the last period into a low one for everybody."""
        days, period = np.array(sorted(tally.days)), self.plan.grain.days
        silence = self.plan.first_day(self.origin) - days[-1]
        days = days[days > days[-1] - 400]
        usual = np.diff(days).max() if len(days) > 1 else period
        if silence - usual > (1 - WHOLE) * period and (tally.last > days[-1] - period).sum() >= CROWD:
            raise InputError(
                f"{self.source.title}: every seller's rows stop by {days[-1].astype('M8[D]')}, well before "
                "the cut-off. Export the rest, or set forecast.as_of earlier. "
                "If nothing was sold since, set forecast.closed=true."
            )
