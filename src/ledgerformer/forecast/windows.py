"""Series by period, and the windows of them that a model reads."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.plan import DORMANT, SHORT, STANDARD, Plan
from ledgerformer.forecast.smoothing import Smoothed, smoothed

ONE_OFF_AMONG = 4  # it takes so many periods with sales to call one of them a one-off
STEADIEST = 0.02  # no seller's spread is taken to be less than this share of its sales


@dataclass(frozen=True)
class Panel:
    plan: Plan
    origin: int  # the period after the last one of `sales`
    sales: Array  # [sellers, periods]; NaN before a seller's first sale
    known: Array  # [sellers, periods + steps, columns]
    static: Array | None = None  # [snapshots, sellers, fields]
    snapshots: Array = field(default_factory=lambda: np.zeros(1, np.int64))  # the period that each is from

    @property
    def start(self) -> int:
        return int(self.origin - self.sales.shape[1])

    def having(self, static: Array | None) -> "Panel":
        return replace(self, static=static)

    def before(self, origin: int) -> "Panel":
        return replace(self, origin=origin, sales=self.sales[:, : max(origin - self.start, 1)])

    def origins(self) -> tuple[Array, Array]:
        """The sellers and periods to learn from: those that were not dormant."""
        sold = np.cumsum(np.abs(self.sales) > 0, 1, dtype=np.int16)
        quiet = self.plan.dormant_after
        awake = sold > np.pad(sold, ((0, 0), (quiet, 0)))[:, :-quiet]
        sellers, last = np.nonzero(awake[:, :-1])
        return sellers, self.start + last + 1

    def windows(self, sellers: Array, origins: Array, memory: int | None = None) -> "Windows":
        plan, at = self.plan, (origins - self.start)[:, None]
        past = _taken(self.sales, sellers, at + np.arange(-(memory or plan.memory), 0))
        known = _taken(self.known, sellers, at + np.arange(-plan.grain.context, plan.steps))
        static = np.zeros((len(sellers), 0), np.float32)
        if self.static is not None:
            static = self.static[np.searchsorted(self.snapshots[1:], origins, "right"), sellers]
        return Windows(plan, origins, past, np.nan_to_num(known), static)

    def outcomes(self, sellers: Array, origins: Array) -> Array:
        """[rows, steps + 1]: each step's sales, and their mean. What has not happened yet is NaN."""
        at = (origins - self.start)[:, None] + np.arange(self.plan.steps)
        sales = np.nan_to_num(_taken(self.sales, sellers, at))
        return with_mean(np.where(at < self.sales.shape[1], sales, np.nan))


def with_mean(values: Array) -> Array:
    """The mean over the horizon stands for its total, as one more step of the same size."""
    return np.concatenate([values, values.mean(1, keepdims=True)], 1)


def _taken(table: Array, rows: Array, columns: Array) -> Array:
    inside = np.clip(columns, 0, table.shape[1] - 1)
    values = table[rows[:, None], inside]
    values[inside != columns] = np.nan
    return np.asarray(values)


def mean_of(values: Array) -> Array:
    """Along the second axis, without NaN, and 0 if that leaves nothing."""
    seen = values == values
    return np.asarray(np.where(seen, values, 0).sum(1) / np.maximum(seen.sum(1), 1).astype(np.float32))


@dataclass(frozen=True)
class Windows:
    """Models read and forecast in units of each row's `scale`, so the currency makes no difference."""

    plan: Plan
    origins: Array
    sales: Array  # [rows, memory]; NaN before the first sale
    known: Array  # [rows, context + steps, columns]
    static: Array  # [rows, fields]

    def __len__(self) -> int:
        return len(self.origins)

    def take(self, rows: Array) -> "Windows":
        return Windows(self.plan, self.origins[rows], self.sales[rows], self.known[rows], self.static[rows])

    @cached_property
    def _usual(self) -> Array:
        """A one-off, such as the sale of a van, counts for no more than twice the next largest period."""
        sales = self.sales[:, -self.plan.memory :]
        sizes = np.sort(np.abs(np.nan_to_num(sales)), 1)
        limit = np.where(sizes[:, -ONE_OFF_AMONG] > 0, 2 * sizes[:, -2], sizes[:, -1])[:, None]
        return np.asarray(np.clip(sales, -limit, limit))

    @cached_property
    def scale(self) -> Array:
        """Zero only if there was no sale at all."""
        sizes = np.abs(self._usual)
        return np.asarray(0.75 * mean_of(sizes[:, -self.plan.grain.recent :]) + 0.25 * mean_of(sizes))

    def scaled(self, values: Array) -> Array:
        return np.asarray(np.clip(values / np.where(self.scale > 0, self.scale, 1)[:, None], -1e6, 1e6))

    @cached_property
    def past(self) -> Array:
        return self.scaled(self._usual[:, -self.plan.grain.memory :])

    @cached_property
    def length(self) -> Array:
        return np.asarray((self.sales == self.sales).sum(1))

    @cached_property
    def level(self) -> Array:
        return mean_of(self.past[:, -self.plan.grain.recent :])

    @cached_property
    def spread(self) -> Array:
        recent = self.past[:, -2 * self.plan.grain.recent :]
        variance = mean_of((recent - self.level[:, None]) ** 2)
        return np.asarray(
            np.sqrt(variance + STEADIEST**2 + 0.25 / np.maximum(self.length, 1) ** 2), np.float32
        )

    def standard(self, values: Array) -> Array:
        """Scaled values as spreads from the level, with the far ones drawn in."""
        return np.asarray(np.arcsinh((values - self.level[:, None]) / self.spread[:, None]))

    @cached_property
    def smoothed(self) -> Smoothed:
        return smoothed(self.past, self.plan, cautious=False)

    @cached_property
    def routes(self) -> Array:
        awake = (np.abs(self.sales[:, -self.plan.dormant_after :]) > 0).any(1)
        return np.where(awake, np.where(self.length < self.plan.min_history, SHORT, STANDARD), DORMANT)

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """[rows, 1, 1]. Only a series that has been negative is forecast to be, and likewise positive."""
        below, above = (np.any(sign * self.past[..., None] > 0, 1, keepdims=True) for sign in (-1, 1))
        limit = np.float32(np.inf)
        return np.where(below, -limit, 0), np.where(below & ~above, 0, limit)

    def seasons_ago(self, seasons: int, back: int = 0, past: Array | None = None) -> Array:
        """[rows, back + steps]: the latest value at each period's place in the season, or the one before."""
        past = self.past if past is None else past
        season, memory = self.plan.grain.season, past.shape[1]
        steps = np.arange(-back, self.plan.steps)
        at = memory + np.where(steps < 0, steps, steps % season) - seasons * season
        return _taken(past, np.arange(len(self)), np.broadcast_to(at, (len(self), len(at))))

    @cached_property
    def plans(self) -> Array:
        """What is known ahead, against its own size and its past mean."""
        values = self.known / np.maximum(np.abs(self.known).max(1, keepdims=True), 1e-30)
        return np.asarray(values - values[:, : self.plan.grain.context].mean(1, keepdims=True))
