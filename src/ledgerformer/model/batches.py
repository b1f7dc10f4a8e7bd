"""From a dataset's stores to the networks' batches."""

from collections.abc import Collection

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array, offsets_of
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.fields import PAD
from ledgerformer.data.times import DAY, HOUR, SECOND, wall_clock
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import Plan, Runs, View
from ledgerformer.model.tokens import (
    ACCOUNT_AGE,
    CLOCK,
    DOUBLINGS,
    GAP,
    IDLE,
    MONTH_DAY,
    SIZE,
    WEEKDAY,
    Slots,
    Tokens,
)
from ledgerformer.nn.batch import Bags, Batch, Histories

# A merchant is read again in every batch that has one of its customers, so the network sees only its latest
# events. The aggregates see them all.
SHARED_KEY_EVENTS = 32
CHUNK_EVENTS, CHUNK_EXAMPLES = 25_000, 1_000  # scored at once; larger chunks fall out of the cache


def timelines(schema: Schema) -> list[list[str]]:
    """The streams of each key column, the customer's first."""
    keys = sorted({stream.key or "" for stream in schema.streams.values()})
    return [[name for name, stream in schema.streams.items() if (stream.key or "") == key] for key in keys]


class Batches:
    def __init__(self, data: Dataset, hidden: Collection[str]) -> None:
        self.data = data
        self.tokens = Tokens(data.schema, hidden)
        self.plans = dict(data.plans)
        for name, plan in data.plans.items():
            if data.schema.streams[name].key:
                self.plans[name] = Plan(plan.store, plan.keys, plan.as_of, min(plan.cap, SHARED_KEY_EVENTS))
        self.timelines = [
            (names, Runs.of([self.plans[n] for n in names])) for names in timelines(data.schema)
        ]
        customers = data.customers
        alone = Runs(customers, np.argsort(np.lexsort((data.as_of, customers))), np.zeros_like(customers))
        self.runs = self.timelines[0][1] if self.timelines else alone

    def chunks(self, rows: Array) -> list[Array]:
        return self.runs.chunks(rows, CHUNK_EVENTS, CHUNK_EXAMPLES)

    def events(self, rows: Array) -> int:
        """How many events one pass over these examples reads, on the first timeline."""
        longest = np.zeros(self.runs.run.max() + 1, np.int64)
        np.maximum.at(longest, self.runs.run[rows], self.runs.size[rows])
        return int(longest.sum())

    def shuffled(self, rows: Array, count: int, rng: np.random.Generator) -> list[Array]:
        """One epoch in `count` batches of equally many examples. Those of a run stay side by side."""
        _, run = np.unique(self.runs.run[rows], return_inverse=True)
        rows = rows[np.argsort(rng.permutation(run.max() + 1)[run], kind="stable")]
        return np.array_split(rows, count)

    def build(self, rows: Array) -> Batch:
        static = [_bags(block, rows, self.tokens.slots[name]) for name, block in self.data.static.items()]
        histories = tuple(self._histories(names, runs, rows) for names, runs in self.timelines)
        return Batch(histories, _side_by_side(static))

    def _events(self, name: str, view: View, kinds: Array) -> Bags:
        store = self.plans[name].store
        bags = _bags(store.block, view.rows, self.tokens.slots[name])
        if store.account is None:
            return bags
        # An event of an account also tells the account's age, and the kind of its previous event.
        opened, previous = store.accounts(view.rows, view.starts)
        times = store.time[view.rows]
        earlier = self.tokens.earlier + np.where(previous < 0, 0, kinds[previous] + 1)
        months = (times - times[opened]) / (30 * DAY)
        return _side_by_side([bags, _scaled({ACCOUNT_AGE: months**2}, [earlier])])

    def _histories(self, names: list[str], runs: Runs, rows: Array) -> Histories:
        order, fresh = runs.arrange(rows)
        rows, as_of = rows[order], self.data.as_of[rows[order]]
        parts: list[tuple[Array, ...]] = []
        events, instants, seen = [], [], np.zeros(len(rows), np.int64)
        for name in names:
            store, view = self.plans[name].store, self.plans[name].view(rows, fresh)
            kinds = self.tokens.kinds[name].read(store.block.codes, view.rows)
            events.append(self._events(name, view, kinds))
            instant, firsts = store.instants(view.rows, view.starts)
            instants.append(instant + sum(len(part[0]) for part in parts))
            times, starts = store.time[view.rows[firsts]], np.searchsorted(firsts, view.starts)
            run = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
            wall = wall_clock(times, self.data.schema.streams[name].zone)
            stream = np.full(len(firsts), list(self.plans).index(name))
            kind = np.maximum.reduceat(kinds, firsts)  # as the events of an instant have no order
            parts.append((run, times, wall, np.diff(firsts, append=len(instant)), stream, kind))
            seen += np.searchsorted(firsts, view.end) - starts[view.run]
        columns, instant = (
            [np.concatenate(column) for column in zip(*parts, strict=True)],
            np.concatenate(instants),
        )
        if len(names) > 1:
            merged = np.lexsort(columns[1::-1])  # stable, so streams that tie keep their order
            columns, instant = [column[merged] for column in columns], np.argsort(merged)[instant]
        run, times, wall, size, stream, kind = columns
        starts = np.searchsorted(run, np.arange(view.run[-1] + 1))
        position, end = np.arange(len(run)) - starts[run], starts[view.run] + seen
        reader = np.searchsorted(end, np.arange(len(run)), side="right")
        days = (wall // DAY).astype("datetime64[D]")
        calendar = [
            CLOCK + wall % DAY // HOUR,
            WEEKDAY + (wall // DAY + 3) % 7,
            MONTH_DAY + (days - days.astype("datetime64[M]")).astype(np.int64),
        ]
        gap = np.where(position > 0, np.diff(times, prepend=0) / SECOND, np.inf)
        idle = np.where(seen > 0, (as_of - np.append(times, 0)[end - 1]) / SECOND, np.inf)
        return Histories(
            events=_end_to_end(events),
            instant=instant,
            timing=_scaled({GAP: gap, SIZE: size - 1.0}, calendar + self.tokens.steps(stream, kind, gap)),
            size=size.astype(np.float32),
            position=position,
            reader=reader,
            age=((as_of[reader] - times) / DAY).astype(np.float32),
            last=np.where(seen > 0, end, 0),
            elapsed=np.where(fresh, np.inf, np.diff(as_of, prepend=0) / DAY).astype(np.float32),
            idle=_scaled({IDLE: idle}, []),
            depth=int(np.bincount(view.run).max()),
            order=np.argsort(order),
        )


def _scaled(amounts: dict[int, Array], plain: list[Array]) -> Bags:
    """Bags of `plain` tokens and, for each amount, the two tokens around it. Infinity has the last token."""
    tokens, weights = list(plain), [np.ones(len(column)) for column in plain]
    for first, amount in amounts.items():
        place = np.where(np.isinf(amount), DOUBLINGS - 1, np.minimum(np.log2(1 + amount), DOUBLINGS - 2))
        below = np.minimum(place.astype(np.int64), DOUBLINGS - 2)
        tokens += [first + below, first + below + 1]
        weights += [1 - (place - below), place - below]
    offsets = np.arange(len(tokens[0]) + 1, dtype=np.int32) * len(tokens)
    return Bags(
        np.stack(tokens, 1, dtype=np.int32).ravel(), np.stack(weights, 1, dtype=np.float32).ravel(), offsets
    )


def _bags(block: Block, rows: Array, slots: Slots) -> Bags:
    return Bags(*_tokens(block.codes, block.shares, rows, *slots))


def _end_to_end(parts: list[Bags]) -> Bags:
    """The bags of each part in turn."""
    if len(parts) == 1:
        return parts[0]
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])).astype(np.int32)
    return Bags(
        np.concatenate([p.tokens for p in parts]), np.concatenate([p.weights for p in parts]), offsets
    )


def _side_by_side(parts: list[Bags]) -> Bags:
    """Bag i holds the tokens of every part's bag i."""
    offsets = np.add.reduce(np.stack([part.offsets for part in parts]), dtype=np.int32)
    tokens, weights = np.empty(offsets[-1], np.int32), np.empty(offsets[-1], np.float32)
    free = offsets[:-1].copy()
    for part in parts:
        sizes = np.diff(part.offsets)
        places = np.repeat(free - part.offsets[:-1], sizes) + np.arange(len(part.tokens))
        tokens[places], weights[places] = part.tokens, part.weights
        free += sizes
    return Bags(tokens, weights, offsets)


@compiled
def _tokens(
    codes: Array, shares: Array, rows: Array, marker: int, first: Array, weight: Array
) -> tuple[Array, Array, Array]:
    room = len(rows) * (1 + codes.shape[1] + shares.shape[1])
    tokens, weights = np.empty(room, np.int32), np.empty(room, np.float32)
    offsets = np.zeros(len(rows) + 1, np.int32)
    at = 0
    for i in range(len(rows)):
        tokens[at], weights[at] = marker, 1.0
        at += 1
        for slot in range(codes.shape[1]):
            code = codes[rows[i], slot]
            if code == PAD or weight[slot] == 0:
                continue
            share = shares[rows[i], slot] / 255 if slot < shares.shape[1] else 0.0
            tokens[at], weights[at] = first[slot] + code, weight[slot] * (1 - share)
            at += 1
            if share:
                tokens[at], weights[at] = first[slot] + code + 1, weight[slot] * share
                at += 1
        offsets[i + 1] = at
    return tokens[:at], weights[:at], offsets
