"""What a forecaster is for: its periods, horizon and routes. A saved one keeps all of it."""

from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
from scipy.special import ndtri

from ledgerformer.data.arrays import Array
from ledgerformer.data.times import DAY, day_of_month, weekday
from ledgerformer.errors import InputError
from ledgerformer.spec.forecast import PERCENTS, Every, Forecast, Weekday

LEVELS = np.array(PERCENTS) / 100
NORMAL = ndtri(LEVELS).astype(np.float32)
MEDIAN = PERCENTS.index(50)
COLUMNS = [f"q{percent}" for percent in PERCENTS]
ROUTES = ("standard", "short_history", "dormant")
STANDARD, SHORT, DORMANT = range(3)


class Grain(NamedTuple):
    """All but `name` and `days` count periods."""

    name: str
    days: float
    season: int
    year: int
    quarter: int
    recent: int  # what sets a seller's scale
    context: int  # what the TFT reads
    patch: int
    memory: int  # what a forecast reads: a whole number of patches
    history: int  # what training reads


GRAINS: dict[Every, Grain] = {
    "1d": Grain("day", 1, 7, 365, 91, 56, 42, 14, 168, 1_100),
    "1w": Grain("week", 7, 52, 52, 13, 26, 32, 13, 156, 312),
    "1mo": Grain("month", 30.44, 12, 12, 3, 12, 32, 12, 72, 144),
}


@dataclass(frozen=True)
class Plan:
    every: Every
    steps: int
    week_start: Weekday
    min_history: int
    dormant_after: int

    @classmethod
    def of(cls, spec: Forecast) -> "Plan":
        grain = GRAINS[spec.every]
        for key in ("min_history", "dormant_after"):
            if (getattr(spec, key) or 0) > grain.history:
                raise InputError(
                    f"forecast.{key}: at most {grain.history:,} {grain.name}s are read. Lower it."
                )
        # A horizon of days or weeks does not need a whole year behind it.
        enough = min(grain.year, max(4 * spec.steps, 2 * grain.season if spec.every == "1d" else 12))
        quiet = spec.dormant_after or grain.quarter
        return cls(spec.every, spec.steps, spec.week_start, spec.min_history or enough, quiet)

    @property
    def grain(self) -> Grain:
        return GRAINS[self.every]

    @property
    def memory(self) -> int:
        return max(self.grain.memory, self.min_history, self.dormant_after)

    @property
    def _first_week(self) -> int:
        return get_args(Weekday).index(self.week_start) - int(weekday(np.zeros(1, np.int64))[0])

    def period_of(self, days: Array | int) -> Array:
        """Days and periods are both counted from 1970."""
        days = np.asarray(days, np.int64)
        if self.every == "1mo":
            return days.astype("M8[D]").astype("M8[M]").astype(np.int64)
        return days if self.every == "1d" else (days - self._first_week) // 7

    def first_day(self, periods: Array | int) -> Array:
        periods = np.asarray(periods, np.int64)
        if self.every == "1mo":
            return periods.astype("M8[M]").astype("M8[D]").astype(np.int64)
        return periods if self.every == "1d" else periods * 7 + self._first_week

    def date(self, period: int) -> str:
        return str(self.first_day(period).astype("M8[D]"))

    def calendar(self, periods: Array, yearly: bool) -> Array:
        """[..., 2 by cycles]: the sine and cosine of each period's place in the year, week and month."""
        first = periods.min()
        days = self.first_day(np.arange(first, periods.max() + 1))
        turns = [days / 365.2425] * yearly
        turns += [weekday(days * DAY) / 7] * (self.every == "1d")
        turns += [day_of_month(days * DAY) / 31] * (self.every != "1mo")
        angles = 2 * np.pi * np.reshape(turns, (-1, len(days))).T
        table = np.stack([np.sin(angles), np.cos(angles)], -1).reshape(len(days), -1)
        return np.asarray(table.astype(np.float32)[periods - first])

    def cycles(self, yearly: bool) -> list[str]:
        """The names of the calendar's columns."""
        names = ["time of year"] * yearly + ["weekday"] * (self.every == "1d")
        return [name for name in names + ["day of month"] * (self.every != "1mo") for _ in range(2)]
