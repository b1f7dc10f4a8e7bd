"""The aggregates of one stream."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import StreamSchema
from ledgerformer.data.fields import FIRST, NULL, OTHER, Category, Field, Number
from ledgerformer.data.times import DAY, HOUR, wall_clock, weekday
from ledgerformer.data.views import Plan, View
from ledgerformer.features.scans import STATS, code_counts, faded_sums, window_starts, window_stats

EVER = 2**62
MAX_LEVELS = 24
MAX_PAIRED = 6  # with more numbers than this, their ratios would be too many
LAGS = 4


class Column(NamedTuple):
    """One aggregate, for some examples."""

    name: str
    fields: tuple[str, ...]  # the raw columns whose values it reads
    values: Array
    # True if it never falls when one of those values rises, None if it cannot move then, else False.
    rising: bool | None = False


def span(hours: int) -> str:
    return f"{hours}h" if hours < 24 else f"{hours // 24}d"


def ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(top / np.where(bottom == 0, np.nan, bottom))


def levels_of(field: Field) -> dict[str, int]:
    """The codes of a field that get columns of their own, by name."""
    levels = {"(null)": NULL}
    if isinstance(field, Number):
        named = [*field.special, *(field.edges if field.discrete else [])]
        return levels | {"0": OTHER} | {f"{value:.12g}": FIRST + at for at, value in enumerate(named)}
    if isinstance(field, Category):
        return levels | {"(rare)": OTHER} | {v: FIRST + at for at, v in enumerate(field.values[:MAX_LEVELS])}
    return levels | {field.pieces[code - FIRST].replace("Ġ", "_"): code for code in field.common[:MAX_LEVELS]}


def recent_counts(plan: Plan, view: View, as_of: Array, window: int) -> Array:
    """How many of its events each example of the view has in the window before its cut-off."""
    times, first = plan.store.time[view.rows], view.starts[view.run]
    return np.asarray(view.end - window_starts(times, first, view.end, as_of, np.array([window]))[:, 0])


def has_few_levels(field: Field) -> bool:
    """Such a field, a status for one, is counted in every window."""
    return len(levels_of(field)) <= 12 and (not isinstance(field, Number) or field.discrete)


def count_levels(field: Field, codes: Array, starts: Array, end: Array) -> tuple[Array, Array, Array]:
    """`code_counts`, with a column for each of `levels_of(field)`."""
    levels = list(levels_of(field).values())
    level = np.full(field.size, -1)
    level[levels] = np.arange(len(levels))
    return code_counts(codes.astype(np.int32, order="C"), level, len(levels), starts, end)


@dataclass(frozen=True)
class Frame:
    """Events or instants, and each example's windows over them."""

    times: Array
    runs: Array
    run: Array
    starts: Array  # [examples, windows + 1]; the last window is all history
    end: Array

    @classmethod
    def of(cls, times: Array, runs: Array, run: Array, end: Array, as_of: Array, windows: Array) -> "Frame":
        return cls(
            times, runs, run, window_starts(times, runs[run], end, as_of, np.append(windows, EVER)), end
        )

    @property
    def counts(self) -> Array:
        return np.asarray((self.end[:, None] - self.starts).T, np.float64)

    def since(self, starts: Array) -> "Frame":
        """With one window, from these positions."""
        return replace(self, starts=starts[:, None].copy())

    def stats(self, values: Array) -> dict[str, Array]:
        values = np.ascontiguousarray(values, np.float64)
        return dict(zip(STATS, window_stats(values, self.runs, self.run, self.starts, self.end), strict=True))

    def at(self, values: Array, positions: Array) -> Array:
        """`values` at these positions, or NaN where that is outside what the example sees."""
        inside = (positions >= self.starts[:, -1]) & (positions < self.end)
        return np.append(values, np.nan)[np.where(inside, positions, -1)]

    def lag(self, values: Array, steps: int) -> Array:
        return self.at(values, self.end - 1 - steps)


class History:
    """One stream, as some examples see it. An *instant* is all of a run's events that share a time."""

    def __init__(
        self, stream: StreamSchema, plan: Plan, view: View, as_of: Array, windows: list[int]
    ) -> None:
        self.stream, self.as_of = stream, as_of
        self.spans = [*map(span, windows), "all"]
        self.windows = np.array(windows) * HOUR
        store = plan.store
        times, self.block = store.time[view.rows], store.block.take(view.rows)
        self.events = Frame.of(times, view.starts, view.run, view.end, as_of, self.windows)
        self.opens_run = np.zeros(len(times) + 1, bool)
        self.opens_run[view.starts] = True
        self.instant, self.firsts = store.instants(view.rows, view.starts)
        runs, end = (np.searchsorted(self.firsts, positions) for positions in (view.starts, view.end))
        self.instants = Frame.of(times[self.firsts], runs, view.run, end, as_of, self.windows)
        self.summaries: dict[str, dict[str, Array]] = {}  # of each number, once `columns` has run
        self.sizes = np.diff(self.firsts, append=len(times)).astype(np.float64)

    def columns(self) -> Iterator[Column]:
        yield from self._timing()
        tokeniser = self.stream.layout.tokeniser
        summaries = self.summaries
        for at, number in enumerate(tokeniser.numbers):
            yield from self._number(number.name, self.block.values[:, at])
        for a, b in combinations(summaries, 2) if len(summaries) <= MAX_PAIRED else ():
            for name in ("last", "sum.recent", "sum.all"):
                yield Column(f"{a}/{b}.{name}", (a, b), ratio(summaries[a][name], summaries[b][name]))
            yield Column(f"{a}-{b}.last", (a, b), summaries[a]["last"] - summaries[b]["last"])
        for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
            yield from self._levels(field, self.block.codes[:, slots])

    def each(
        self, name: str, fields: tuple[str, ...], values: Array, rising: bool = False
    ) -> Iterator[Column]:
        for window, row in zip(self.spans, values, strict=False):
            yield Column(f"{name}.{window}", fields, row, rising)

    def age(self, frame: Frame, positions: Array) -> Array:
        return np.asarray((self.as_of - frame.at(frame.times, positions)) / DAY)

    def _faded(self, *columns: Array) -> Array:
        frame = self.instants
        values = np.stack(columns, axis=1)
        return faded_sums(values, frame.times, frame.runs[frame.run], frame.end, self.as_of, self.windows)

    def _timing(self) -> Iterator[Column]:
        instants = self.instants
        idle, tenure = self.age(instants, instants.end - 1), self.age(instants, instants.starts[:, -1])
        yield Column("days_since_last", (), idle)
        yield Column("days_since_first", (), tenure)
        yield Column("days_active", (), tenure - idle)
        yield from self.each("count", (), self.events.counts)
        yield from self.each("instants", (), instants.counts)
        yield from self.each("per_instant", (), ratio(self.events.counts, instants.counts))
        yield Column("per_instant.last", (), instants.lag(self.sizes, 0))
        pace = instants.counts[-1] / (tenure + 1)
        yield Column("instants_per_day", (), pace)
        yield Column("count_per_day", (), self.events.counts[-1] / (tenure + 1))
        yield from self.each("instants_share", (), ratio(instants.counts[:-1], instants.counts[-1]))
        yield from self.each("instants_trend", (), ratio(instants.counts[:-2], instants.counts[1:-1]))
        gaps = np.where(self.opens_run[self.firsts], np.nan, np.diff(instants.times, prepend=0) / DAY)
        stats = instants.stats(gaps)
        for stat in ("mean", "std", "max"):
            yield from self.each(f"gap.{stat}", (), stats[stat])
            yield Column(f"days_since_last/gap.{stat}", (), ratio(idle, stats[stat][-1]))
        for lag in range(LAGS):
            yield Column(f"gap.lag{lag}", (), instants.lag(gaps, lag))
            yield Column(f"days_since.lag{lag + 1}", (), self.age(instants, instants.end - 2 - lag))
        # Bursts say little about a habit, so days with an event are counted too.
        wall = wall_clock(instants.times, self.stream.zone)
        new_day = (self.opens_run[self.firsts] | (np.diff(wall // DAY, prepend=0) != 0)).astype(np.float64)
        faded = self._faded(new_day, self.sizes)
        yield from self.each("days.faded", (), faded[:, 0])
        yield from self.each("count.faded", (), faded[:, 1])
        yield from self.each("days", (), instants.stats(new_day)["sum"])
        for name, flags in (("weekend", weekday(wall) >= 5), ("night", wall % DAY < 6 * HOUR)):
            shares = instants.stats(flags)["mean"]
            yield Column(f"{name}_share.all", (), shares[-1])

    def _number(self, name: str, values: Array) -> Iterator[Column]:
        fields = (name,)
        stats = self.events.stats(values)
        for stat in STATS[1:]:
            yield from self.each(f"{name}.{stat}", fields, stats[stat], rising=stat != "std")
        known = ~np.isnan(values)
        totals = np.bincount(self.instant, np.where(known, values, 0), len(self.firsts)).astype(np.float64)
        counts = np.bincount(self.instant, known, len(self.firsts)).astype(np.float64)
        means = ratio(totals, counts)
        lags = [self.instants.lag(means, lag) for lag in range(LAGS)]
        yield Column(f"{name}.last", fields, lags[0], rising=True)
        for lag in range(1, LAGS):
            yield Column(f"{name}.lag{lag}", fields, lags[lag], rising=True)
        yield Column(
            f"{name}.first", fields, self.instants.at(means, self.instants.starts[:, -1]), rising=True
        )
        yield Column(f"{name}.change", fields, lags[0] - lags[1])
        yield Column(f"{name}.last-mean", fields, lags[0] - stats["mean"][-1])
        yield Column(f"{name}.last/max", fields, ratio(lags[0], stats["max"][-1]))
        yield Column(f"{name}.std/mean", fields, ratio(stats["std"][-1], stats["mean"][-1]))
        yield from self.each(f"{name}.mean_trend", fields, ratio(stats["mean"][:-1], stats["mean"][-1]))
        yield from self.each(f"{name}.max_trend", fields, ratio(stats["max"][:-1], stats["mean"][-1]))
        faded = self._faded(totals, counts)
        yield from self.each(f"{name}.faded", fields, faded[:, 0], rising=True)
        by_instant = self.instants.stats(np.where(counts > 0, totals, np.nan))
        for stat in ("mean", "max", "min"):
            yield Column(f"{name}.instant_{stat}.all", fields, by_instant[stat][-1], rising=True)
        yield Column(
            f"{name}.instant_last", fields, self.instants.lag(np.where(counts > 0, totals, np.nan), 0), True
        )
        self.summaries[name] = {"last": lags[0], "sum.recent": stats["sum"][len(self.windows) // 2]}
        self.summaries[name] |= {f"{stat}.all": stats[stat][-1] for stat in ("sum", "mean", "max", "std")}

    def latest_and(self, windows: list[int]) -> tuple[Array, list[str]]:
        """Window starts and names: the latest instant, then these windows."""
        instants = self.instants
        latest = np.where(
            instants.end > instants.starts[:, -1],
            np.append(self.firsts, 0)[instants.end - 1],
            self.events.end,
        )
        return np.column_stack([latest, self.events.starts[:, windows]]), [
            "last",
            *(self.spans[w] for w in windows),
        ]

    def _levels(self, field: Field, codes: Array) -> Iterator[Column]:
        levels, fields, every = levels_of(field), (field.name,), list(range(len(self.spans)))
        few = has_few_levels(field)
        starts, spans = self.latest_and(every)
        counts, distinct, last = count_levels(field, codes, starts, self.events.end)
        totals = (self.events.end[:, None] - starts).T
        wanted = range(len(spans)) if few else (len(spans) // 2, len(spans) - 1)
        for w, window in enumerate(spans):
            if not isinstance(field, Number):
                yield Column(f"{field.name}.distinct.{window}", fields, distinct[w])
            for k, name in enumerate(levels if w in wanted else ()):
                if few or w < len(spans) - 1:
                    yield Column(f"{field.name}={name}.count.{window}", fields, counts[w, k])
                if few or w == len(spans) - 1:
                    yield Column(
                        f"{field.name}={name}.share.{window}", fields, ratio(counts[w, k], totals[w])
                    )
        for name, positions in zip(levels, last, strict=True):
            yield Column(f"{field.name}={name}.days_since", fields, self.age(self.events, positions))

    def follow(self, field: Category, codes: Array, followed: list[int]) -> Iterator[Column]:
        """Some categories in detail, by the instants that have them."""
        instants, fields = self.instants, (field.name,)
        flags = [np.bincount(self.instant, codes == code, len(self.firsts)) > 0 for code in followed]
        faded = self._faded(np.ones(len(self.firsts)), *flags)
        for at, (code, has) in enumerate(zip(followed, flags, strict=True), 1):
            name, stats = f"{field.name}={field.values[code - FIRST]}.instants", instants.stats(has)
            yield from self.each(name, fields, stats["sum"])
            yield from self.each(f"{name}.faded", fields, faded[:, at])
            yield from self.each(f"{name}.faded_share", fields, ratio(faded[:, at], faded[:, 0] + 1))
            yield Column(f"{name}.share", fields, stats["mean"][-1])
            last = instants.stats(np.where(has, np.arange(len(has)), np.nan))["max"][-1]
            yield Column(
                f"{name}.days_since", fields, self.age(instants, np.nan_to_num(last, nan=-1).astype(int))
            )
