"""Times as microseconds since 1970 in UTC, and their place in a zone's calendar."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ledgerformer.compiled import shared
from ledgerformer.spec.task import counted

SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR
NEVER = 2**63 - 1
EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)

_LENGTHS = {"s": SECOND, "m": 60 * SECOND, "h": HOUR, "d": DAY, "w": 7 * DAY}


def in_zone(times: NDArray[np.int64] | pl.Series, zone: str) -> pl.Series:
    return pl.Series(times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)


@cache
def zone_offsets(zone: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """When a zone's clocks change, and their lead on UTC before each change and after the last."""

    def lead(times: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(in_zone(times, zone).dt.replace_time_zone(None).to_physical().to_numpy() - times)

    days = (
        np.arange("1850", "2101", dtype="datetime64[D]").astype(np.int64)[: 1 if zone == "UTC" else None]
        * DAY
    )
    leads = lead(days)
    at = np.flatnonzero(np.diff(leads))
    before = days[at]
    for step in 2 ** np.arange(16, -1, -1) * SECOND if len(at) else ():
        before = np.where(lead(before + step) == leads[at], before + step, before)
    return before + SECOND, np.append(leads[:1], leads[at + 1])


def wall_clock(times: Any, zone: str) -> Any:
    """What a clock in `zone` showed at these times, as microseconds since its 1970."""
    if zone == "UTC":
        return times
    changes, leads = zone_offsets(zone)
    return times + leads[changes.searchsorted(times, side="right")]


def from_wall_clock(wall: Any, zone: str) -> Any:
    """A repeated hour takes its later reading, which cannot leak; a skipped hour moves forward."""
    if zone == "UTC":
        return wall
    changes, leads = zone_offsets(zone)
    return wall - leads[(changes + leads[1:]).searchsorted(wall, side="right")]


@shared
def weekday(wall: Any) -> Any:
    """From 0 for Monday. 1970 began on a Thursday."""
    return (wall // DAY + 3) % 7


@shared
def day_of_month(wall: Any) -> Any:
    """From 0. Years are counted from March, in eras of 400, so that a leap day comes last."""
    day = (wall // DAY + 719_468) % 146_097
    year = (day - day // 1_460 + day // 36_524 - day // 146_096) // 365
    day = day - (365 * year + year // 4 - year // 100)
    return day - (153 * ((5 * day + 2) // 153) + 2) // 5


def month_of_year(wall: NDArray[np.int64]) -> NDArray[np.int64]:
    """From 0."""
    return wall.astype("datetime64[us]").astype("datetime64[M]").astype(np.int64) % 12


def months_of(times: NDArray[np.int64], zone: str) -> NDArray[np.datetime64]:
    return np.asarray(wall_clock(times, zone), "datetime64[us]").astype("datetime64[M]")


def after(times: NDArray[np.int64], duration: str | None, zone: str) -> NDArray[np.int64]:
    """These times moved on by a duration, in calendar days and months of `zone`."""
    if duration is None:
        return times
    count, unit = counted(duration.removeprefix("-"))
    return shifted(times, -count if duration[0] == "-" else count, unit, zone)


def shifted(times: NDArray[np.int64], counts: Any, unit: str, zone: str) -> NDArray[np.int64]:
    """Each time moved on by its own number of units. A day that a month lacks becomes its last."""
    wall, counts = wall_clock(times, zone), np.asarray(counts, np.int64)
    if unit in _LENGTHS:
        return np.asarray(from_wall_clock(wall + counts * _LENGTHS[unit], zone))
    month = months_of(wall, "UTC") + counts * {"mo": 1, "q": 3, "y": 12}[unit]
    first, end = (own.astype("datetime64[D]").astype(np.int64) for own in (month, month + 1))
    return np.asarray(
        from_wall_clock(np.minimum(first + day_of_month(wall), end - 1) * DAY + wall % DAY, zone)
    )


def day_start(times: NDArray[np.int64], zone: str) -> NDArray[np.int64]:
    return np.asarray(np.minimum(from_wall_clock(wall_clock(times, zone) // DAY * DAY, zone), times))


def day_of(time: int, zone: str = "UTC") -> str:
    wall = int(wall_clock(np.array([time]), zone)[0])
    return (EPOCH + timedelta(microseconds=wall)).date().isoformat()


def iso(time: int) -> str:
    return (EPOCH + int(time) * MICROSECOND).isoformat()


def length_of(duration: str) -> int:
    """About, as months differ in length and clocks change."""
    return int(after(np.zeros(1, np.int64), duration, "UTC")[0])
