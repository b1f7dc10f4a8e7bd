"""A dataset cut into shards of whole customers, each with the events that its examples can see."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from ledgerformer.cluster import each
from ledgerformer.data.arrays import Array, on_disk, pack
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.views import Plan
from ledgerformer.spec import TrainOptions

R = TypeVar("R")
SHARD_EVENTS, SHARD_EXAMPLES = 4_000_000, 200_000


def over_shards(
    options: TrainOptions,
    data: Dataset,
    job: Callable[[Dataset], R],
    rows: Array | None = None,
    gpu: bool = True,
) -> Iterator[tuple[Array, R]]:
    """Each shard's positions in `data`, and what `job` gives for it. With workers, that runs on Ray."""
    cuts = _cuts(data, np.arange(len(data)) if rows is None else rows, options.workers or 1)
    if rows is None and len(cuts) == 1:
        cuts, shards = [np.arange(len(data))], iter([data])
    else:
        shards = (shard_of(data, own, copy=bool(options.workers)) for own in cuts)
    for at, found in enumerate(each(options, job, shards, gpu)):
        yield cuts[at], found


def gathered(
    options: TrainOptions,
    data: Dataset,
    job: Callable[[Dataset], Array],
    rows: Array | None = None,
    gpu: bool = True,
    by_column: bool = False,
) -> Array:
    """[examples, ...] on disk, from a job that gives that for a shard. Only `rows` are filled."""
    out = None
    for own, found in over_shards(options, data, job, rows, gpu):
        if len(own) == len(data) and rows is None:
            return found
        if out is None:
            shape = (len(data), *found.shape[1:])
            out = on_disk(shape[::-1], found.dtype).T if by_column else on_disk(shape, found.dtype)
        out[own] = found
    assert out is not None
    return out


def shard_of(data: Dataset, rows: Array, copy: bool = True) -> Dataset:
    """These examples. A `copy` has only their keys' events, but all of a graph, as a walk goes anywhere."""
    plans, as_of = {}, data.as_of[rows]
    for name, plan in data.plans.items():
        store, keys = plan.store, plan.keys[rows]
        if copy and store.peer is None:
            own = np.unique(keys[keys >= 0])
            store, keys = (
                store.only(own),
                np.where(keys < 0, -1, np.searchsorted(own, keys)).astype(keys.dtype),
            )
        plans[name] = Plan(store, keys, as_of, plan.cap, plan.since[rows])
    static = {name: block.take(rows) for name, block in data.static.items()}
    index = data.index[rows] if data.index.width else data.index
    return Dataset(data.schema, index, data.customers[rows], as_of, static, plans, data.walker)


def _cuts(data: Dataset, rows: Array, workers: int) -> list[Array]:
    if not len(rows):
        return [rows]
    rows = rows[np.argsort(data.customers[rows], kind="stable")]
    firsts = np.flatnonzero(np.diff(data.customers[rows], prepend=-1))
    costs = np.diff(firsts, append=len(rows)) * (SHARD_EVENTS // SHARD_EXAMPLES)
    shared = [name for name, stream in data.schema.streams.items() if stream.shared]
    for name in data.plans.keys() - shared:
        costs += np.maximum.reduceat(data.plans[name].count[rows], firsts)
    even = -(-int(costs.sum()) // workers)
    # Every shard reads a graph, or a merchant's events, again. So there are then as few as there can be.
    shards = pack(costs, even if data.schema.graphs or shared else min(even, SHARD_EVENTS))
    return np.split(rows, [firsts[shard.start] for shard in shards[1:]])
