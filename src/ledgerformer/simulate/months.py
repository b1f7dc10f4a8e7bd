"""Each customer's months, with the hidden state that drives them, and ways to draw events in them."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import expit

Array = NDArray[Any]
SIGNALS = ("level", "order", "spacing", "timing")
START = np.datetime64("2025-01", "M")
MINUTE, HOUR, DAY = 60, 3_600, 86_400
HORIZON = 2  # months


class Months:
    """One entry for each customer and month."""

    def __init__(self, customers: int, months: int, rng: np.random.Generator) -> None:
        self.rng, self.customers = rng, customers
        state = rng.standard_normal((len(SIGNALS), customers, months))
        for month in range(1, months):
            state[..., month] = 0.97 * state[..., month - 1] + (1 - 0.97**2) ** 0.5 * state[..., month]
        self.state = dict(zip(SIGNALS, state.reshape(len(SIGNALS), -1), strict=True))
        self.customer, self.month = np.divmod(np.arange(customers * months), months)
        self.start = (START + self.month).astype("datetime64[s]").astype(np.int64)
        self.end = (START + self.month + 1).astype("datetime64[D]") - 1
        # A fifth of the customers join late, and have thin files.
        joined = np.where(rng.random(customers) < 0.2, rng.integers(0, months, customers), 0)
        self.open = np.flatnonzero(self.month >= joined[self.customer])
        self.income = np.exp(rng.normal(7.9, 0.4, customers))

    def some(self, rate: Array | float) -> Array:
        """Entries, each repeated a Poisson number of times."""
        return np.repeat(self.open, self.rng.poisson(np.broadcast_to(rate, self.month.shape)[self.open]))

    def shows(self, signal: str, at: Array, bias: float = 0.0) -> Array:
        return np.asarray(self.rng.random(len(at)) < expit(2.5 * self.state[signal][at] + bias))

    def any_time(self, at: Array) -> Array:
        return np.asarray(self.start[at] + self.rng.integers(DAY, 27 * DAY, len(at)))

    def money(self, at: Array, share: Array | float, spread: float) -> Array:
        return np.asarray(
            (self.income[self.customer[at]] * share * self.rng.lognormal(0, spread, len(at))).round(2)
        )

    def table(self, at: Array, seconds: Array, **columns: Any) -> pl.DataFrame:
        time = pl.Series(seconds * 1_000_000).cast(pl.Datetime("us"))
        return pl.DataFrame({"customer": self.customer[at], "time": time}).with_columns(
            pl.lit(values).alias(name) for name, values in columns.items()
        )
