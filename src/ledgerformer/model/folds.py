"""Training rows cut into folds by customer. Each fold's model is judged on the customers it never saw."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.data.decisions import Outcomes

FEW_ROWS, MANY_ROWS = 2_000, 2_000_000
HELD_SHARE, HELD_CUSTOMERS = 0.25, 50_000


def held_share(customers: int) -> float:
    """The share of customers in a single hold-out."""
    return min(HELD_SHARE, HELD_CUSTOMERS / customers)


@dataclass(frozen=True)
class Folds:
    count: int
    rows: Array  # the training examples
    label: Array  # [examples], like the three below
    weight: Array  # with mean 1 over `rows`
    fold: Array  # -1 for a customer without training rows; from `count` on, for one that is never held out
    half: Array  # each fold's customers, cut in two again
    seed: int

    @classmethod
    def cut(cls, rows: Array, outcomes: Outcomes, customers: Array, count: int | None, seed: int) -> "Folds":
        """The cut is blind to labels and to file order."""
        own = np.unique(customers[rows])
        count = min(
            count or (8 if len(rows) < FEW_ROWS else 4 if len(rows) < MANY_ROWS else 2), len(own) // 2
        )
        place = np.full(customers.max() + 1, -1)
        place[own] = np.random.default_rng(seed).permutation(len(own))
        place = place[customers]
        fold, half = np.where(place < 0, -1, place % count), place // count % 2
        return cls(
            count, rows, outcomes.label, outcomes.weight / outcomes.weight[rows].mean(), fold, half, seed
        )

    def fitted(self, fold: int) -> Array:
        return np.asarray(self.rows[self.fold[self.rows] != fold])

    def held(self, fold: int) -> Array:
        return np.asarray(self.rows[self.fold[self.rows] == fold])

    def base_rate(self, rows: Array) -> float:
        """Smoothed, so that it is neither 0 nor 1."""
        return float((self.weight[rows] @ self.label[rows] + 0.5) / (self.weight[rows].sum() + 1))

    def losses(self, rows: Array, margins: Array) -> Array:
        return np.asarray(self.weight[rows] * log_loss(self.label[rows], margins))


def log_loss(label: Array, margins: Array) -> Array:
    """The loss of each row, from log-odds."""
    return np.asarray(np.logaddexp(0, margins) - label * margins)


@contextmanager
def threads(
    jobs: int, prepare: Callable[[int], None] = lambda cores: None
) -> Iterator[tuple[ThreadPoolExecutor, int]]:
    """A pool for `jobs`, and the cores that each may use. Small models run fastest side by side."""
    cores = pl.thread_pool_size()
    workers = max(min(jobs, cores), 1)
    pool = ThreadPoolExecutor(workers, initializer=prepare, initargs=(cores // workers,))
    try:
        yield pool, cores // workers
    finally:
        pool.shutdown(cancel_futures=True)
