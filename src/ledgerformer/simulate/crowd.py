"""Any number of simulated payments as a warehouse holds them: Parquet by week, in no order."""

from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array

EVENTS_EACH, WEEKS = 250, 52
KINDS = ["groceries", "transport", "dining", "bills", "shopping", "cash", "transfer", "gambling"]
CHANNELS = ["card", "online", "phone"]
START, AS_OF = datetime(2025, 1, 2), date(2026, 1, 1)
WEEK = 7 * 86_400  # seconds


def write_crowd(folder: Path, events: int, giant: int = 0, seed: int = 0) -> dict[str, Any]:
    """Write the tables, a week at a time, and return their task's keys. One customer has `giant` more events.

    A risky customer gambles and draws cash more, and does so more as the year goes on.
    """
    rng = np.random.default_rng(seed)
    customers = max(events // EVENTS_EACH, 1)
    risk, activity = rng.standard_normal(customers), rng.gamma(4, size=customers)
    for week, owners in enumerate(_owners(activity, events, giant, rng)):
        (part := folder / "payments" / f"week={week:02}").mkdir(parents=True)
        _payments(owners, risk[owners], week, rng).write_parquet(part / "part-0.parquet")
    label = rng.random(customers) < 1 / (1 + np.exp(2.2 - 1.3 * risk))
    examples = pl.DataFrame({"customer": np.arange(customers), "label": label}).with_columns(as_of=AS_OF)
    examples.write_parquet(folder / "examples.parquet")
    return {
        "simulated": True,
        "streams": {"payments": {"path": "payments", "key": "customer", "time": "time", "ignore": ["week"]}},
        "examples": {"path": "examples.parquet", "key": "customer", "time": "as_of", "label": "label"},
    }


def _owners(activity: Array, events: int, giant: int, rng: np.random.Generator) -> Iterator[Array]:
    for week in range(WEEKS):
        counts = rng.multinomial((events + week) // WEEKS, activity / activity.sum())
        counts[0] += (giant + week) // WEEKS
        yield rng.permutation(np.repeat(np.arange(len(activity)), counts))


def _payments(owners: Array, risk: Array, week: int, rng: np.random.Generator) -> pl.DataFrame:
    count = len(owners)
    strained = rng.random(count) < 0.04 * np.exp(0.5 * risk * week / WEEKS)
    kind = np.where(strained, rng.choice([5, 7], count), rng.integers(7, size=count))
    seconds = week * WEEK + rng.integers(WEEK, size=count)
    return pl.DataFrame(
        {
            "customer": owners,
            "time": np.datetime64(START, "us") + seconds.astype("timedelta64[s]"),
            "amount": np.exp(2.5 + 0.15 * kind + 0.05 * risk + rng.standard_normal(count)).round(2),
            "kind": pl.Series(KINDS).gather(kind),
            "channel": pl.Series(CHANNELS).gather(rng.integers(len(CHANNELS), size=count)),
            "merchant": "m" + pl.Series(np.minimum(rng.zipf(1.3, count), 999)).cast(pl.String),
        }
    )
