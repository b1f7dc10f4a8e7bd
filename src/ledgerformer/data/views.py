"""What each example sees, arranged so that examples of one key share one pass over its events.

A *run* is a list of events in time order. Each example sees a prefix of one run. With plain streams, a key
has one run. A late row, a correction or a limit on history starts another, since it changes the past.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array, offsets_of, pack
from ledgerformer.data.store import Store
from ledgerformer.data.times import NEVER

ONLY, OPENS = np.zeros(1, np.int64), np.ones(1, bool)  # a lone example, which opens its run


class View(NamedTuple):
    """The runs of some examples, end to end."""

    rows: Array  # [events] positions in the store
    starts: Array  # [runs + 1] positions in `rows`
    run: Array  # [examples]
    end: Array  # [examples] an example sees rows[starts[run]:end]


class Instants(NamedTuple):
    """The rows of a view that nothing puts in order, in groups."""

    of_event: Array  # [events]
    firsts: Array  # [instants + 1] positions in the view
    times: Array  # [instants]


class Limits(NamedTuple):
    """What the compiled loops need of a store and its examples."""

    offsets: Array
    time: Array
    known: Array
    until: Array
    keys: Array
    as_of: Array
    since: Array
    reach: int
    cap: int


class Plan:
    """Which run of a stream each example reads, and how much of it."""

    def __init__(
        self, store: Store, keys: Array, as_of: Array, cap: int | None, since: Array | None = None
    ) -> None:
        """An example sees at most `cap` events, and none before its `since`."""
        since = np.full(len(keys), -NEVER) if since is None else since
        self.store, self.keys, self.as_of, self.cap = store, keys, as_of, min(cap or NEVER, NEVER)
        self.since = since
        self.limits = Limits(
            store.offsets, store.time, store.known, store.until, keys, as_of, since, store.reach, self.cap
        )
        self.pyramid: tuple[Array, int] | None = None  # summaries of the only example's events, kept earlier
        self._only: View | None = None
        self._instants: Instants | None = None
        order = np.lexsort((as_of, keys))
        scratch = np.empty(min(store.longest if len(keys) > 1 else len(store.time), self.cap), np.int64)
        # For each example: the latest example of its run, how many of the run's events it sees,
        # and the times of the last that it sees and of the first that it does not.
        self.anchor, self.count, self.newest, self.following = _plan(self.limits, order, scratch)
        if len(keys) == 1:
            count = self.count[0]
            self._only = View(scratch[:count][::-1].copy(), np.array([0, count]), order, self.count)

    def capped(self, cap: int) -> "Plan":
        return self if cap >= self.cap else Plan(self.store, self.keys, self.as_of, cap, self.since)

    def view(self, examples: Array, starts_run: Array) -> View:
        """Lay out the runs of `examples`, which are in run order. `starts_run` marks where a run begins."""
        if self._only and len(examples) == 1:
            return self._only
        run = np.cumsum(starts_run) - 1
        last = examples[np.append(starts_run[1:], True)]
        starts = offsets_of(self.count[last])
        return View(_fill(self.limits, last, starts), starts, run, starts[run] + self.count[examples])

    def instants(self, view: View) -> Instants:
        if view is self._only and self._instants:
            return self._instants
        time, sequence = self.store.time, self.store.sequence
        found = Instants(*_instants(time, time if sequence is None else sequence, view.rows, view.starts))
        if view is self._only:
            self._instants = found
        return found


@dataclass(frozen=True)
class Runs:
    """The runs that several streams of one key have in common, so that they can be merged by time."""

    run: Array  # [examples]
    rank: Array  # [examples] the place of each, when sorted by run and time
    size: Array  # [examples] the events that each sees

    @classmethod
    def of(cls, plans: Sequence[Plan]) -> "Runs":
        if len(plans[0].keys) == 1:  # a request, which cannot wait for the general case
            return cls(ONLY, ONLY, np.array([sum(plan.count[0] for plan in plans)]))
        order = np.lexsort((plans[0].as_of, *(plan.keys for plan in reversed(plans))))
        fresh = np.any([np.diff(plan.anchor[order], prepend=-1) != 0 for plan in plans], axis=0)
        # A row that one stream delivers late may belong before a row that another has already shown.
        overtaken = np.max([plan.newest for plan in plans], 0) >= np.min(
            [plan.following for plan in plans], 0
        )
        fresh[1:] |= overtaken[order[:-1]]
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        return cls((np.cumsum(fresh) - 1)[rank], rank, np.sum([plan.count for plan in plans], axis=0))

    @classmethod
    def empty(cls, keys: Array, as_of: Array) -> "Runs":
        """For examples without streams."""
        return cls(keys, np.lexsort((as_of, keys)).argsort(), np.zeros(len(keys), keys.dtype))

    def growth(self, examples: Array) -> tuple[Array, Array, Array]:
        """The examples in run order, the events that each adds to its run, and all that each sees."""
        order, fresh = self.arrange(examples)
        sizes = self.size[examples[order]]
        return examples[order], np.where(fresh, sizes, np.diff(sizes, prepend=0)), sizes

    def arrange(self, examples: Array) -> tuple[Array, Array]:
        """The order that puts `examples` in run order, and where runs then begin."""
        if len(examples) == 1:
            return ONLY, OPENS
        order = np.argsort(self.rank[examples])
        return order, np.diff(self.run[examples[order]], prepend=-1) != 0

    def chunks(self, examples: Array, events: int, most: int) -> list[Array]:
        """Cut `examples` into groups of about `events` events, and at most `most` examples."""
        if len(examples) == 1:
            return [examples]
        examples, added, _ = self.growth(examples)
        starts = np.append(np.flatnonzero(np.diff(self.run[examples], prepend=-1)), len(examples))
        costs = (
            np.add.reduceat(added + events / most, starts[:-1]).astype(np.int64) if len(examples) else added
        )
        groups = [examples[starts[group.start] : starts[group.stop]] for group in pack(costs, events)]
        return [part for group in groups for part in np.array_split(group, -(-len(group) // (2 * most)))]


@compiled
def _seen(limits: Limits, example: int, rows: Array) -> tuple[int, int]:
    key, as_of, since = limits.keys[example], limits.as_of[example], limits.since[example]
    return visible(limits, np.int64(key), as_of, since, limits.cap, rows)  # type: ignore[arg-type]


@compiled
def visible(limits: Limits, key: int, as_of: int, since: int, cap: int, rows: Array) -> tuple[int, int]:
    """Write a key's rows that are seen, newest first. Return how many, and when one last dropped out."""
    cap = min(cap, limits.cap)
    time, known, until = limits.time, limits.known, limits.until
    count, dropped = 0, -NEVER
    if key < 0:
        return count, dropped
    first = limits.offsets[key]
    for row in range(
        first + np.searchsorted(time[first : limits.offsets[key + 1]], as_of) - 1, first - 1, -1
    ):
        if count == cap or as_of - time[row] > limits.reach or time[row] < since:
            return count, as_of - 1  # an earlier example may see further back
        if known[row] < as_of <= until[row]:
            rows[count] = row
            count += 1
        elif known[row] < until[row] < as_of:
            dropped = max(dropped, until[row])
    return count, dropped


@compiled
def _plan(limits: Limits, order: Array, rows: Array) -> Array:
    keys, as_of, time, known = limits.keys, limits.as_of, limits.time, limits.known
    plan = np.empty((4, len(order)), np.int64)
    latest = np.empty(len(rows) + 1, np.int64)
    at = len(order) - 1
    while at >= 0:
        head = order[at]
        total, dropped = _seen(limits, head, rows)
        latest[total] = -NEVER
        for i in range(total - 1, -1, -1):
            latest[i] = max(latest[i + 1], known[rows[i]])  # over this row and all older ones
        unseen = 0
        while at >= 0 and keys[order[at]] == keys[head] and as_of[order[at]] > dropped:
            example = order[at]
            while unseen < total and known[rows[unseen]] >= as_of[example]:
                unseen += 1
            newest = time[rows[unseen]] if unseen < total else -NEVER
            following = time[rows[unseen - 1]] if unseen else NEVER
            if limits.since[example] != limits.since[head]:
                break
            if latest[unseen] >= as_of[example] or newest == following:
                break  # what this example sees has a hole in it, or ends inside a tie
            plan[0, example], plan[1, example] = head, total - unseen
            plan[2, example], plan[3, example] = newest, following
            at -= 1
    return plan


@compiled
def _fill(limits: Limits, heads: Array, starts: Array) -> Array:
    rows = np.empty(starts[-1], np.int64)
    for run in range(len(heads)):
        own = rows[starts[run] : starts[run + 1]]
        _seen(limits, heads[run], own)
        for i in range(len(own) // 2):
            own[i], own[-1 - i] = own[-1 - i], own[i]
    return rows


@compiled
def _instants(time: Array, sequence: Array, rows: Array, runs: Array) -> tuple[Array, Array, Array]:
    of_event, firsts, times = np.empty_like(rows), np.empty(len(rows) + 1, np.int64), np.empty_like(rows)
    count = 0
    for run in range(len(runs) - 1):
        for at in range(runs[run], runs[run + 1]):
            row, before = rows[at], rows[at - 1]
            if at == runs[run] or time[row] != time[before] or sequence[row] != sequence[before]:
                firsts[count], times[count], count = at, time[row], count + 1
            of_event[at] = count - 1
    firsts[count] = len(rows)
    return of_event, firsts[: count + 1], times[:count]
