"""The aggregates of one stream, as formulas over its summaries."""

from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from ledgerformer.data.fields import FIRST, Category, Field, Number
from ledgerformer.data.times import DAY, HOUR
from ledgerformer.data.tokeniser import Tokeniser
from ledgerformer.features.pyramid import DAYS, EVENTS, INSTANTS, LAGS, NIGHTS, SERIES, WEEKENDS
from ledgerformer.features.summaries import Summary, form_of, has_few_levels, levels_of
from ledgerformer.features.terms import Term, figure

MAX_PAIRED = 6  # with more numbers than this, their ratios would be too many
MAX_COMPARED = 24  # pairs of a request's number and a stream's


class Column(NamedTuple):
    """One aggregate."""

    name: str
    fields: tuple[str, ...]  # the raw columns whose values it reads
    values: Any  # a term, or an array with one for each example
    # True if it never falls when one of those values rises, None if it cannot move then, else False.
    rising: bool | None = False


def span(hours: int) -> str:
    return f"{hours}h" if hours < 24 else f"{hours // 24}d"


def each(
    spans: list[str], name: str, fields: tuple[str, ...], values: Iterable[Any], rising: bool = False
) -> Iterator[Column]:
    for window, own in zip(spans, values, strict=False):
        yield Column(f"{name}.{window}", fields, own, rising)


class History:
    """An *instant* is all of a run's events that share a time."""

    def __init__(self, tokeniser: Tokeniser, hours: list[int], followed: list[list[int]]) -> None:
        self.tokeniser, self.followed, self.spans = tokeniser, followed, [*map(span, hours), "all"]
        self.form = form_of(tokeniser, np.array(hours, np.int64) * HOUR, followed)
        rows = [Summary(self.form, row) for row in range(len(self.spans) + LAGS + 1)]
        self.windows, self.lags, self.first = rows[: len(self.spans)], rows[len(self.spans) : -1], rows[-1]
        self.all, self.last = self.windows[-1], self.lags[0]
        self.figures = len(rows) * self.form.size + 1  # with the cut-off

    def columns(self) -> Iterator[Column]:
        yield from self._timing()
        numbers, recent = self.tokeniser.numbers, self.windows[(len(self.windows) - 1) // 2]
        for at, number in enumerate(numbers):
            yield from self._number(number.name, 1 + 2 * at)
        picks = {"last": (self.last, "mean"), "sum.recent": (recent, "sum"), "sum.all": (self.all, "sum")}
        for pair in combinations(range(len(numbers)), 2) if len(numbers) <= MAX_PAIRED else ():
            a, b = (numbers[at].name for at in pair)
            for name, (summary, stat) in picks.items():
                top, bottom = (summary.stats(1 + 2 * at)[stat] for at in pair)
                yield Column(f"{a}/{b}.{name}", (a, b), top / bottom)
            top, bottom = (self.last.stats(1 + 2 * at)["mean"] for at in pair)
            yield Column(f"{a}-{b}.last", (a, b), top - bottom)
        for at, field in enumerate(self.tokeniser.fields):
            yield from self._levels(field, at)
        for at, field in enumerate(self.tokeniser.fields):
            if isinstance(field, Category):
                yield from self._followed(field, at)

    def compared(self, asked: list[str]) -> Iterator[tuple[str, Column]]:
        """What is asked for now, against what is usual. The figures of `asked` follow the cut-off."""
        numbers = self.tokeniser.numbers
        for place, request in enumerate(asked if len(asked) * len(numbers) <= MAX_COMPARED else ()):
            value = figure(self.figures + place)
            for at, number in enumerate(numbers):
                usual = self.all.stats(1 + 2 * at)
                for stat, term in {
                    "last": value / self.last.stats(1 + 2 * at)["mean"],
                    "mean.all": value / usual["mean"],
                    "max.all": value / usual["max"],
                    "deviations": (value - usual["mean"]) / usual["std"],
                }.items():
                    yield request, Column(f"{number.name}.{stat}", (number.name,), term)

    def _age(self, time: Term) -> Term:
        return (figure(self.figures - 1) - time) / DAY

    def _timing(self) -> Iterator[Column]:
        spans, idle, tenure = self.spans, self._age(self.last.time), self._age(self.first.time)
        events, instants, days = ([own[place] for own in self.windows] for place in (EVENTS, INSTANTS, DAYS))
        yield Column("days_since_last", (), idle)
        yield Column("days_since_first", (), tenure)
        yield Column("days_active", (), tenure - idle)
        yield from each(spans, "count", (), events)
        yield from each(spans, "instants", (), instants)
        yield from each(spans, "per_instant", (), (own[EVENTS] / own[INSTANTS] for own in self.windows))
        yield Column("per_instant.last", (), self.last[EVENTS] / self.last[INSTANTS])
        yield Column("instants_per_day", (), instants[-1] / (tenure + 1))
        yield Column("count_per_day", (), events[-1] / (tenure + 1))
        yield from each(spans, "instants_share", (), (own / instants[-1] for own in instants[:-1]))
        yield from each(spans, "instants_trend", (), (a / b for a, b in pairwise(instants[:-1])))
        gaps = [own.stats(0) for own in self.windows]
        for stat in ("mean", "std", "max"):
            yield from each(spans, f"gap.{stat}", (), (own[stat] for own in gaps))
            yield Column(f"days_since_last/gap.{stat}", (), idle / gaps[-1][stat])
        for lag, (later, earlier) in enumerate(pairwise(self.lags)):
            yield Column(f"gap.lag{lag}", (), later.stats(0)["max"])
            yield Column(f"days_since.lag{lag + 1}", (), self._age(earlier.time))
        # Bursts say little about a habit, so days with an event are counted too.
        yield from each(spans, "days.faded", (), self.all.faded(DAYS))
        yield from each(spans, "count.faded", (), self.all.faded(EVENTS))
        yield from each(spans, "days", (), days)
        for name, place in (("weekend", WEEKENDS), ("night", NIGHTS)):
            yield Column(f"{name}_share.all", (), self.all[place] / instants[-1])

    def _number(self, name: str, series: int) -> Iterator[Column]:
        spans, fields, stats = self.spans, (name,), [own.stats(series) for own in self.windows]
        usual, lags = stats[-1], [own.stats(series)["mean"] for own in self.lags[:-1]]
        for stat in usual:
            yield from each(spans, f"{name}.{stat}", fields, (own[stat] for own in stats), stat != "std")
        for lag, term in enumerate(lags):
            yield Column(f"{name}.lag{lag}" if lag else f"{name}.last", fields, term, rising=True)
        yield Column(f"{name}.first", fields, self.first.stats(series)["mean"], rising=True)
        yield Column(f"{name}.change", fields, lags[0] - lags[1])
        yield Column(f"{name}.last-mean", fields, lags[0] - usual["mean"])
        yield Column(f"{name}.last/max", fields, lags[0] / usual["max"])
        yield Column(f"{name}.std/mean", fields, usual["std"] / usual["mean"])
        for stat in ("mean", "max"):
            yield from each(
                spans, f"{name}.{stat}_trend", fields, (own[stat] / usual["mean"] for own in stats[:-1])
            )
        yield from each(spans, f"{name}.faded", fields, self.all.faded(SERIES + 3 * series + 1), rising=True)
        for stat in ("mean", "max", "min"):
            yield Column(f"{name}.instant_{stat}.all", fields, self.all.stats(series + 1)[stat], rising=True)
        yield Column(f"{name}.instant_last", fields, self.last.stats(series + 1)["max"], rising=True)

    def _levels(self, field: Field, at: int) -> Iterator[Column]:
        counts = {name: self.all.count(at, code) for name, code in levels_of(field).items()}
        fields, few, spans = (field.name,), has_few_levels(field), ["last", *self.spans]
        wanted = range(len(spans)) if few else (len(spans) // 2, len(spans) - 1)
        for w, (window, own) in enumerate(zip(spans, [self.last, *self.windows], strict=True)):
            if not isinstance(field, Number):
                yield Column(f"{field.name}.distinct.{window}", fields, own[self.form.distinct + at])
            for name, count in counts.items() if w in wanted else ():
                if few or own is not self.all:
                    yield Column(f"{field.name}={name}.count.{window}", fields, own[count])
                if few or own is self.all:
                    yield Column(f"{field.name}={name}.share.{window}", fields, own[count] / own[EVENTS])
        for name, count in counts.items():
            yield Column(f"{field.name}={name}.days_since", fields, self._age(self.all.latest(count)))

    def _followed(self, field: Category, at: int) -> Iterator[Column]:
        """Some categories in detail, by the instants that have them."""
        spans, fields, every = self.spans, (field.name,), self.all.faded(INSTANTS)
        for code in self.followed[at]:
            name, count = (
                f"{field.name}={field.values[code - FIRST]}.instants",
                self.all.count(at, code, True),
            )
            faded = self.all.faded(count)
            yield from each(spans, name, fields, (own[count] for own in self.windows))
            yield from each(spans, f"{name}.faded", fields, faded)
            yield from each(
                spans, f"{name}.faded_share", fields, (a / (b + 1) for a, b in zip(faded, every, strict=True))
            )
            yield Column(f"{name}.share", fields, self.all[count] / self.all[INSTANTS])
            yield Column(f"{name}.days_since", fields, self._age(self.all.latest(count)))
