"""Sharing the cores out. Polars' pool says how many there are."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import polars as pl

T = TypeVar("T")
R = TypeVar("R")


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


def in_parallel(job: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`map`, on threads if there are several items."""
    if len(items) < 2:
        return [job(item) for item in items]
    with threads(len(items)) as (pool, _):
        return list(pool.map(job, items))
