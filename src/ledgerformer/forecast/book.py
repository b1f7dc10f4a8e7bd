"""A forecasting task's tables, rolled up by period."""

import logging

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.clocks import Clock
from ledgerformer.data.source import Source, fold
from ledgerformer.data.tables import zone_of
from ledgerformer.data.times import DAY, NEVER, wall_clock
from ledgerformer.errors import InputError, suggest
from ledgerformer.forecast.plan import COLUMNS, Plan
from ledgerformer.forecast.rows import Rows, Sellers
from ledgerformer.forecast.tally import WHOLE, Tally
from ledgerformer.forecast.windows import Panel
from ledgerformer.spec import Task
from ledgerformer.spec.forecast import Forecast

log = logging.getLogger("ledgerformer")
OUTPUTS = ("period", "route", "sized_on", "offer", "repayment", *COLUMNS)
CROWD = 20  # so many sellers do not fall silent on one day


def spec_of(task: Task) -> Forecast:
    if task.forecast is None:
        raise InputError("The task has no `forecast`. Add one, such as {stream: sales, value: amount}.")
    return task.forecast


class Book:
    """Its sellers are those with a row that was known before the cut-off."""

    def __init__(self, task: Task, plan: Plan, width: int, ahead: list[str], trained: bool = False) -> None:
        """`width` periods are kept, and the columns that are known `ahead`.

        A model that is already `trained` may be asked about a few sellers that have no plans.
        """
        self.task, self.spec, self.plan, self.width = task, spec_of(task), plan, width
        self.source = source = self._source(self.spec.stream, "stream")
        self.zone = source.table.zone or zone_of(task)
        if fold(source.table.key) in OUTPUTS:
            raise source.problem(fold(source.table.key), "the key is named like an output column. Rename it.")
        self.cut_off = Clock(self.zone).moment(self.spec.as_of) if self.spec.as_of else NEVER
        self._keys, value = Sellers(source), self._columns(source, [self.spec.value], "value")
        self._sales = Rows(source, self._keys, value, self.zone, self.cut_off, ahead=False)
        if self.spec.as_of:
            self.today = int(wall_clock(self.cut_off, self.zone) // DAY)
        else:
            self.today, self.cut_off = self._end()
        self._plans = None
        if ahead and (known := self.spec.known):
            other = self._source(known.stream, "known.stream")
            columns = self._columns(other, ahead, "known.columns")
            self._plans = Rows(other, self._keys, columns, self.zone, self.cut_off, ahead=True)
            if self._plans.rows and not self._plans.found.any():
                mismatch = self._plans.join.mismatch
                if not trained or len(self._keys.keys) >= CROWD:
                    raise other.problem(self._plans.key, f"{mismatch} Check {other.place}.key.")
                log.warning("%s: %s They are forecast without plans.", other.title, mismatch)
        self.origin = int(plan.period_of(self.today))
        tally = self._tally(self.cut_off, self.today, NEVER if self.spec.as_of else self.today)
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
        return self._start(int(self.plan.first_day(period)))

    @property
    def is_revised(self) -> bool:
        """Whether an earlier cut-off knew the past, or the plans, otherwise than this one does."""
        readers = filter(None, [self._sales, self._plans])
        return (
            any(own.roles.keys() & {"known_at", "snapshot"} for own in readers) or "id" in self._sales.roles
        )

    def panel(self, sellers: Array, origin: int | None = None) -> Panel:
        """These sellers as they are known now, or as they were just as far into the period `origin`."""
        sums, ahead, codes = self._sums, self._ahead, self.codes[sellers]
        if origin is not None:
            # Statements that come on the 5th are known on the 10th of every month, not only of this one.
            then = self.moment(origin) + self.cut_off - self.moment(self.origin)
            day = int(self.plan.first_day(origin))
            sums, ahead = self._tally(then, day, day).whole(), self._planned(then, origin)
        known = np.zeros((len(codes), 1, 0), np.float32)
        if ahead is not None:
            known = ahead[:, codes].swapaxes(0, 1).astype(np.float32)
        sales = sums[:, codes].T.astype(np.float32, order="C")
        origin = self.origin if origin is None else origin
        return Panel(self.plan, origin, sales, known, origin - self.width)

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

    def _start(self, day: int) -> int:
        return Clock(self.zone).moment(np.array(day, "M8[D]").item())

    def _end(self) -> tuple[int, int]:
        """The day after the last whole one, or after the last total by period, and a cut-off to match."""
        days, ends, known = self._sales.extent()
        if not len(days):
            raise InputError(f"{self.source.title}: no row has a key and a time. Check the table.")
        if len(days) > 1 and days[-1] - days[-2] > 366:
            cause = f"a row is dated {np.datetime64(int(days[-1]), 'D')}, over a year after all others."
            raise InputError(f"{self.source.title}: {cause} Correct it, or set forecast.as_of.")
        periods, end = self.plan.period_of(days), int(days[-1] + 1)
        if len(days) > 2 and self.plan.every == "1d" and ends[-1] < ends[-29:-1].min() - (1 - WHOLE) * DAY:
            end -= 1  # it was exported during its last day
        elif len(np.unique(periods)) == len(days):
            end = int(self.plan.first_day(periods[-1] + 1))
        return end, max(self._start(end), known + 1)

    def _tally(self, cut_off: int, today: int, before: int) -> Tally:
        """Of the rows that were known at the cut-off, and are dated `before` a day."""
        tally = Tally(self.plan, len(self._keys.keys), today, self.width)
        for codes, days, values in self._sales.seen(cut_off):
            rows = days < before if days.max(initial=-NEVER) >= before else slice(None)
            tally.add(codes[rows], days[rows], values[rows, 0])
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
        # Totals dated at the ends of months are a whole month short after only a day too many.
        gaps = np.diff(np.append(self.plan.period_of(days), self.origin))
        missed = len(gaps) > 1 and gaps[-1] > max(gaps[:-1].max(), 1)
        if missed or silence - usual > (1 - WHOLE) * period:
            message = (
                f"{self.source.title}: every seller's rows stop by {days[-1].astype('M8[D]')}, well before "
                "the cut-off. Export the rest, or set forecast.as_of earlier. "
                "If nothing was sold since, set forecast.closed=true."
            )
            if (tally.last > days[-1] - period).sum() >= CROWD:
                raise InputError(message)
            log.warning("%s", message)
