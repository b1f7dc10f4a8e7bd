"""Periods, and the population stability index."""

import numpy as np
from scipy.special import chdtri

from ledgerformer.data.arrays import Array
from ledgerformer.data.times import DAY, wall_clock, weekday

PERIODS = ("day", "week", "month", "quarter", "year")
SHIFTED, CHANCE = 0.25, 1e-4  # a PSI, and the chance that noise alone passes for a shift


def periods_of(times: Array, zone: str, every: str) -> tuple[list[str], Array]:
    """The names of the periods that these times fall in, in order, and which of them each time has."""
    wall = wall_clock(times, zone)
    days = (wall // DAY - weekday(wall) * (every == "week")).astype("M8[D]")
    starts = days.astype({"month": "M8[M]", "quarter": "M8[M]", "year": "M8[Y]"}.get(every, "M8[D]"))
    if every == "quarter":
        quarters, period = np.unique(starts.astype(np.int64) // 3, return_inverse=True)
        return [f"{1970 + own // 4}-Q{own % 4 + 1}" for own in quarters], period
    names, period = np.unique(starts, return_inverse=True)
    return [str(name) for name in names], period


def score_edges(scores: Array) -> list[float]:
    """That cut these scores into tenths."""
    return np.unique([float(f"{edge:.4g}") for edge in np.quantile(scores, np.arange(1, 10) / 10)]).tolist()  # type: ignore[no-any-return]


def binned(scores: Array, edges: list[float]) -> Array:
    return np.bincount(np.searchsorted(edges, scores), minlength=len(edges) + 1)


def psi(expected: Array, found: Array) -> float:
    """Of two sets of counts. A bin that only one of them has gets half a row in the other, to stay finite."""
    used = (expected > 0) | (found > 0)
    a, b = (np.maximum(own[used], 0.5) / own.sum() for own in (expected, found))
    return float((b - a) @ np.log(b / a))


def has_shifted(expected: Array, found: Array, customers: list[int]) -> bool:
    """Few customers give a large PSI by chance, however many rows they have, so it must be beyond that."""
    bins = int(((expected + found) > 0).sum())
    noise = chdtri(max(bins - 1, 1), CHANCE) * sum(1 / count for count in customers)
    return bool(psi(expected, found) > max(SHIFTED, noise))
