"""How a column tells the time, whatever its type, unit, zone or spelling."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import polars as pl

from ledgerformer.data.source import Source
from ledgerformer.data.spelling import HABIT, as_names, tidy
from ledgerformer.data.times import DAY, EPOCH, MICROSECOND, from_wall_clock, in_zone, wall_clock

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_SPELLING = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?<a>\d{{4}}|\d\d?|{_NAME})[-/. ]+(?<b>\d\d?|{_NAME})(?:[-/., ]+(?<c>\d{{4}}|\d\d?))?\.?"
    r"(?:(?:t|,? +)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,](?<fraction>\d+))?)?"
    r" ?(?<half>am|pm)?"
    r" ?(?<zone>z|utc|gmt|(?<sign>[+-])(?<east>\d\d):?(?<east_minutes>\d\d)?)?)?$"
)


def _spelt(values: pl.Series) -> pl.DataFrame:
    text = tidy(as_names(values)).str.replace(r"^(\d{4})(\d\d)(\d\d)($|[t ])", "${1}-${2}-${3}${4}")
    return text.str.extract_groups(_SPELLING).struct.unnest().with_columns(text=text)


def date_share(text: pl.Series) -> float:
    """The share of these values that are spelt like a whole date."""
    parts = _spelt(text)
    a, b = (pl.col(part).cast(pl.Int32, strict=False).fill_null(1) for part in "ab")
    # A sort code (20-45-77) has no month, and a version (5.1.1) no year.
    has_year = (pl.col("a").str.len_chars() == 4) | (pl.col("c").str.len_chars() > 1)
    return len(
        parts.filter(pl.col("c").is_not_null(), has_year, pl.min_horizontal(a, b).is_between(1, 12))
    ) / max(parts["text"].count(), 1)


@dataclass(frozen=True)
class Clock:
    """How one column tells the time. Training records it, so that other rows cannot change a reading."""

    zone: str = "UTC"
    order: str | None = None  # of day and month in 03/04/2026
    date_only: bool = False  # the column held only midnights, as dates do in pandas
    utc_dates: bool = False  # it held only midnights of UTC, as dates do in some warehouses

    def read(self, source: Source, values: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Each value's first instant in the local zone, and whether it is a date without a time."""
        if values.dtype == pl.Date:
            starts, dated = self._localise(values.cast(pl.Datetime("us"))), values.is_not_null()
        elif isinstance(values.dtype, pl.Datetime):
            starts = values.dt.cast_time_unit("us")
            starts = (
                starts.dt.convert_time_zone(self.zone) if values.dtype.time_zone else self._localise(starts)
            )
            dated = pl.repeat(False, len(values), eager=True)
        else:
            distinct = values.unique(maintain_order=True)
            table = self._parse(source, distinct).with_columns(value=distinct)
            table = values.to_frame("value").join(table, on="value", how="left", maintain_order="left")
            starts, dated = table["start"], table["dated"].fill_null(False)
        if self.date_only:
            dated = dated | _at_midnight(starts).fill_null(False)
        return starts.alias(values.name), dated

    def starts(self, source: Source, values: pl.Series) -> pl.Series:
        """For a cut-off: a date is the start of its day."""
        return self.read(source, values)[0].to_physical()

    def moment(self, when: date | datetime) -> int:
        """`starts`, for one value."""
        when = when if isinstance(when, datetime) else datetime(when.year, when.month, when.day)
        if when.tzinfo:
            return (when - EPOCH) // MICROSECOND
        return int(from_wall_clock((when.replace(tzinfo=UTC) - EPOCH) // MICROSECOND, self.zone))

    def last_moment(self, when: date | datetime) -> int:
        """`ends`, for one value."""
        start = self.moment(when)
        wall = start if self.utc_dates and start % DAY == 0 else int(wall_clock(start, self.zone))
        dated = (self.date_only and wall % DAY == 0) or (self.utc_dates and start % DAY == 0)
        return (
            int(from_wall_clock((wall // DAY + 1) * DAY, self.zone)) - 1
            if dated or type(when) is date
            else start
        )

    def ends(self, source: Source, values: pl.Series) -> pl.Series:
        """For a row: a date is the last instant of its day, so that it is seen from the next."""
        starts, dated = self.read(source, values)
        if self.utc_dates:
            utc = starts.dt.convert_time_zone("UTC")
            whole = _at_midnight(utc).fill_null(False)
            starts, dated = (
                self._localise(utc.dt.replace_time_zone(None)).zip_with(whole, starts),
                dated | whole,
            )
        if not dated.any():
            return starts.to_physical()
        next_day = self._localise(starts.dt.replace_time_zone(None).dt.truncate("1d") + timedelta(days=1))
        return (next_day.to_physical() - 1).zip_with(dated, starts.to_physical())

    def learn(self, source: Source, values: pl.Series) -> "Clock":
        order = self.order
        if values.dtype == pl.String:
            order = self._order(source, values.name, _spelt(values.unique()))
        starts = Clock(self.zone, order).read(source, values)[0].drop_nulls()
        local, utc = (
            len(starts) > 0 and _at_midnight(starts.dt.convert_time_zone(z)).all() for z in (self.zone, "UTC")
        )
        return Clock(self.zone, order, local, utc and not local)

    def _localise(self, naive: pl.Series) -> pl.Series:
        wall = naive.to_physical()
        if self.zone != "UTC":
            filled = wall.fill_null(0).to_numpy()
            wall = wall + pl.Series(from_wall_clock(filled, self.zone) - filled)
        return in_zone(wall, self.zone)

    def _order(self, source: Source, column: str, parts: pl.DataFrame) -> str | None:
        """The order of day, month and year. What was learnt gives way only to a whole file's habit."""
        if source.table.date_order:
            return source.table.date_order
        a, b, c = (pl.col(part).cast(pl.Int32, strict=False) for part in "abc")
        short = pl.col("c").str.len_chars() < 4
        unsure = parts.filter(
            pl.col("a").str.len_chars() < 4, a.is_not_null(), b.is_not_null(), short | (a != b)
        )
        fits = unsure.select(dmy=b <= 12, mdy=a <= 12, ymd=short & (b <= 12) & c.is_between(1, 31))
        possible = [order for order in fits.columns if fits[order].all()]
        if unsure.is_empty() or self.order in possible:
            return self.order
        against = (~fits[self.order]).sum() if self.order else HABIT
        if len(possible) == 1 and against >= min(HABIT, len(unsure)):
            return possible[0]
        odd = unsure.filter(~fits[self.order]) if self.order else unsure
        cause = (
            f"is not {self.order}, as others were"
            if self.order
            else "leaves the order of day, month and year open"
        )
        raise source.problem(
            column, f"'{odd['text'].min()!s}' {cause}. Spell dates alike, or set {source.place}.date_order."
        )

    def _parse(self, source: Source, values: pl.Series) -> pl.DataFrame:
        if values.dtype != pl.String and not values.dtype.is_numeric():
            raise source.problem(values.name, f"expected dates or timestamps, found {values.dtype}.")
        parts = _spelt(values)
        order = self._order(source, values.name, parts)
        a, b, c = (
            pl.col(p).str.slice(0, 4).str.replace_many(_MONTHS, [f"{m}," for m in range(1, 13)])
            for p in "abc"
        )
        a, b, c = (part.str.extract(r"^(\d+)").cast(pl.Int32) for part in (a, b, c))
        short = pl.col("c").str.len_chars() < 4
        year_first = pl.col("a").str.contains(r"^\d{4}$") | (short & (order == "ymd"))
        swapped = pl.col("a").str.contains("^[a-z]") | (pl.col("b").str.contains(r"^\d") & (order == "mdy"))
        # Years 40 to 68 may be births or maturities, so they are left unread.
        year = pl.when(year_first).then(a).otherwise(c)
        year = (
            pl.when(year < 40).then(year + 2000).when(year > 99).then(year).when(year > 68).then(year + 1900)
        )
        month = pl.when(~year_first & swapped).then(a).otherwise(b)
        # A month alone (2026-03) is left unread: its first day would leak the rest of it.
        day = pl.when(year_first).then(c).when(swapped).then(b).otherwise(a)
        hour, minute, second, east, east_minutes = (
            pl.col(part).cast(pl.Int64).fill_null(0)
            for part in ("hour", "minute", "second", "east", "east_minutes")
        )
        hour = (
            pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
        )
        fraction = pl.col("fraction").fill_null("").str.pad_end(6, "0").str.slice(0, 6)
        spelt = pl.format("{}-{}-{} {}:{}:{}.{}", year, month, day, hour, minute, second, fraction)
        parts = parts.with_columns(
            naive=spelt.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False),
            offset=pl.duration(
                minutes=(east * 60 + east_minutes) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
            ),
        )
        if len(unread := values.filter(parts["naive"].is_null() & parts["text"].is_not_null())):
            raise source.problem(
                values.name,
                f"'{str(unread[0])[:40]}' is not a date. "
                "Write it in full, as 2026-03-31 or 2026-03-31 14:05:00.",
            )
        zoned = (parts["naive"] - parts["offset"]).dt.replace_time_zone("UTC").dt.convert_time_zone(self.zone)
        start = zoned.zip_with(parts["zone"].is_not_null(), self._localise(parts["naive"]))
        return pl.DataFrame({"start": start, "dated": parts["hour"].is_null()})


def _at_midnight(local: pl.Series) -> pl.Series:
    return local.dt.replace_time_zone(None).to_physical() % DAY == 0
