"""Simulated sellers: sales with seasons, growth, promotions, late starts, closures and refunds."""

from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

SECTORS = np.array(["cafe", "gifts", "garden", "repairs"])
PER_YEAR = {"1d": 365.25, "1w": 52.18, "1mo": 12}
WEEK = np.array([[0, 0, 0, 0.1, 0.3, 0.5, 0.2], [-0.2, -0.2, 0, 0, 0.2, 0.6, -9]])


class Sellers(NamedTuple):
    sales: pl.DataFrame  # seller, time, amount: one row for each period with sales
    profile: pl.DataFrame  # seller, sector, staff
    promotions: pl.DataFrame  # seller, time, promoted


def sellers(
    count: int = 200, periods: int = 60, every: str = "1mo", *, idle: float = 0.0, seed: int = 0
) -> Sellers:
    """The periods start on Monday 1 January 2018. About the share `idle` of them have no sale."""
    rng, year, shape = np.random.default_rng(seed), PER_YEAR[every], (count, periods)
    start, steps = pl.Series([date(2018, 1, 1)] * periods), np.arange(periods)
    times = start.dt.offset_by(pl.Series([f"{step}{every[1:]}" for step in steps]))
    sector, size = rng.integers(0, len(SECTORS), count), rng.normal(12, 1, count)
    years = steps / year
    peak = np.array([0.55, 0.9, 0.35, 0.1])[sector] + rng.normal(0, 0.04, count)
    strength = np.array([0.1, 0.5, 0.4, 0.05])[sector] * rng.uniform(0.5, 1.5, count)
    log = size[:, None] + strength[:, None] * np.cos(2 * np.pi * (years - peak[:, None]))
    log += rng.normal(0.03, 0.08, (count, 1)) * years + rng.normal(0, 0.2 / year**0.5, shape).cumsum(1)
    log += rng.normal(0, 0.03 / year**0.5, periods).cumsum()  # the economy, which all share
    log += rng.standard_normal(shape) * rng.uniform(0.05, 0.25, (count, 1)) * (year / 12) ** 0.2
    if every == "1d":
        log += WEEK[sector % 2][:, steps % 7]
    promoted = rng.random(shape) < 0.1
    amount = np.exp(log + 0.4 * promoted) / year * np.where(rng.random(shape) < 0.003, -0.2, 1)
    opens = np.where(rng.random(count) < 0.25, rng.integers(0, periods, count), 0)
    closes = opens + rng.exponential(25 * year, count)
    selling = (steps >= opens[:, None]) & (steps < closes[:, None]) & (log > size[:, None] - 6)
    selling &= rng.random(shape) >= idle * rng.uniform(0.8, 1.2, (count, 1))
    (seller, at), (planner, when) = np.nonzero(selling), np.nonzero(promoted)
    staff = np.ceil(np.exp(size - 11 + rng.normal(0, 0.3, count)))
    return Sellers(
        pl.DataFrame({"seller": seller, "time": times.gather(at), "amount": amount[selling].round(2)}),
        pl.DataFrame({"seller": np.arange(count), "sector": SECTORS[sector], "staff": staff}),
        pl.DataFrame({"seller": planner, "time": times.gather(when), "promoted": np.ones(len(when))}),
    )
