"""Batches for the `timeline` encoder."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.fields import PAD
from ledgerformer.data.times import DAY, HOUR, SECOND, day_of_month, wall_clock, weekday
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import Runs, View
from ledgerformer.model.batches.bags import bags_of, end_to_end, scaled, side_by_side
from ledgerformer.model.batches.batcher import Batcher, Expected
from ledgerformer.model.batches.tokens import NUMBER_BLUR
from ledgerformer.nn.batch import Bags, Histories, TimelineBatch
from ledgerformer.nn.design import Shape

# A merchant is read again in every batch that has one of its customers, so the network sees only its latest
# events. The aggregates see them all.
SHARED_KEY_EVENTS = 16
COARSE_GAPS, MAX_STEPS = 12, 4_096
RUN, TIME, WALL, SIZE, STREAM, KIND = range(6)  # of each instant


def lines_of(schema: Schema, tables: Collection[str]) -> list[list[str]]:
    """The streams of each key column."""
    keys = {
        name: (stream.key or "") * stream.shared for name, stream in schema.streams.items() if name in tables
    }
    return [[name for name in keys if keys[name] == key] for key in sorted(set(keys.values()))]


class TimelineBatcher(Batcher):
    budget, step_budget, capacity = 40_000, 50_000, 50_000
    most_examples = 8_000  # as those of a run share its pass

    def __init__(self, data: Dataset, shape: Shape, hidden: Collection[str]) -> None:
        super().__init__(data, shape, hidden)
        if self.plans:
            self._reserve()

    def _read(self, data: Dataset) -> None:
        super()._read(data)
        self.lines = []
        for names in lines_of(data.schema, self._shape.tables) if self.plans else ():
            shared = data.schema.streams[names[0]].shared
            for name, plan in ((name, self.plans[name]) for name in names if shared):
                self.plans[name] = plan.capped(SHARED_KEY_EVENTS)
            self.lines.append((names, Runs.of([self.plans[name] for name in names]) if shared else self.runs))

    def _reserve(self) -> None:
        reserve, kinds, streams = self.tokens.reserve, self.tokens.kind_count, len(self.plans)
        self.gap, self.idle, self.size, self.account_age = self.reserve_scales(4)
        self.clock, self.day, self.weekday = reserve(24), reserve(31), reserve(7)
        # A step from one event to the next has tokens, as attention takes far longer to discover an order.
        self.steps = reserve(min((kinds + 1) * kinds, MAX_STEPS))
        self.timed_steps = reserve(min((streams + 1) * streams * COARSE_GAPS, MAX_STEPS))
        self.earlier = reserve(kinds + 1)
        self.tokens.ordered += [(self.clock, self.day, NUMBER_BLUR), (self.day, self.weekday, NUMBER_BLUR)]

    @property
    def shape(self) -> Shape:
        # Calendar and step tokens are rare or tell little, so they add no noise before they have learnt.
        blank = (self.clock, self.tokens.fields[-1]) if self.plans else (0, 0)
        return replace(super().shape, blank=blank, ordered=self.tokens.ordered)

    def costs(self, added: Array, sizes: Array) -> Array:
        return added

    def chunks(self, rows: Array) -> list[Array]:
        return self.runs.chunks(rows, self.budget, self.most_examples)  # whole runs, as each is one pass

    def build(self, rows: Array) -> TimelineBatch:
        histories = tuple(self.histories(names, runs, rows)[0] for names, runs in self.lines)
        return TimelineBatch(histories, self.attributes(rows))

    def attributes(self, rows: Array) -> Bags | None:
        static = [bags_of(self.data.static[name], rows, self.tokens.slots[name]) for name in self.static]
        return side_by_side(static) if static else None

    def events(self, views: dict[str, View]) -> Bags:
        return end_to_end([self._events(name, view) for name, view in views.items()])

    def expecting(self, rows: Array, stream: str, events: Block, known: Array) -> Expected:
        batch, codes = TimelineBatcher.build(self, rows), events.codes.copy()
        codes[:, : events.shares.shape[1]] += events.shares >= 128  # the nearer quantile
        example, slot = np.nonzero(known & (codes != PAD))
        idle, order = batch.histories[0].idle, batch.histories[0].order
        gap = idle.tokens[::2] + (idle.weights[1::2] > 0.5) - self.idle + self.gap
        hour = (
            self.clock
            + wall_clock(self.data.as_of[rows], self.data.schema.streams[stream].zone) % DAY // HOUR
        )
        tokens = np.concatenate(
            [codes[example, slot] + self.tokens.slots[stream].first[slot], gap[order], hour]
        )
        place = np.append(2 * example, np.tile(2 * np.arange(len(rows)) + 1, 2))
        return Expected(batch, place // 2, tokens, place)

    def _events(self, name: str, view: View, skipped: int = 0) -> Bags:
        store, rows = self.plans[name].store, view.rows[skipped:]
        bags = bags_of(store.block, rows, self.tokens.slots[name])
        if store.account is None:
            return bags
        # An event of an account also tells the account's age, and the kind of its previous event.
        opened, previous = (own[skipped:] for own in store.accounts(view.rows, view.starts))
        kinds = self.tokens.kinds[name].read(store.block.codes, view.rows[previous])
        months = (store.time[rows] - store.time[view.rows[opened]]) / (30 * DAY)
        earlier = self.earlier + np.where(previous < 0, 0, kinds + 1)
        return side_by_side([bags, scaled({self.account_age: months**2}, [earlier])])

    def histories(
        self, names: list[str], runs: Runs, rows: Array, since: int | None = None
    ) -> tuple[Histories, Array]:
        """With the time of each instant. Those of a lone example may start at `since`."""
        order, fresh = runs.arrange(rows)
        rows, as_of = rows[order], self.data.as_of[rows[order]]
        parts, events, of_events, seen, count = [], [], [], np.zeros(len(rows), np.int64), 0
        for name in names:
            plan = self.plans[name]
            view = plan.view(rows, fresh)
            instants = plan.instants(view)
            first = 0 if since is None else int(instants.times.searchsorted(since))
            firsts, times, skipped = instants.firsts[first:], instants.times[first:], instants.firsts[first]
            events.append(self._events(name, view, skipped))
            of_events.append(instants.of_event[skipped:] + (count - first))
            kinds = self.tokens.kinds[name].read(plan.store.block.codes, view.rows[skipped:])
            own = np.empty((6, len(times)), np.int64)
            own[RUN], own[TIME] = view.starts.searchsorted(firsts[:-1], side="right") - 1, times
            own[WALL], own[SIZE] = (
                wall_clock(times, self.data.schema.streams[name].zone),
                firsts[1:] - firsts[:-1],
            )
            # The events of an instant have no order.
            own[STREAM], own[KIND] = (
                list(self.plans).index(name),
                np.maximum.reduceat(kinds, firsts[:-1] - skipped),
            )
            parts.append(own)
            seen += firsts.searchsorted(view.end) - firsts.searchsorted(view.starts[view.run])
            count += len(times)
        table, instant = parts[0], of_events[0]
        if len(names) > 1:
            table = np.concatenate(parts, axis=1)
            merged = np.lexsort((table[TIME], table[RUN]))  # stable, so streams that tie keep their order
            table, instant = table.take(merged, axis=1), merged.argsort()[np.concatenate(of_events)]
        firsts = np.array([self.clock, self.weekday, self.day, self.steps, self.timed_steps])
        plain, gap, position = _timing(table, firsts, self.tokens.kind_count, len(self.plans))
        last, reader, age, idle, elapsed = _readers(table, view.run, seen, as_of)
        return Histories(
            events=end_to_end(events),
            instant=instant,
            timing=scaled({self.gap: gap, self.size: table[SIZE] - 1.0}, plain),
            size=table[SIZE].astype(np.float32),
            position=position,
            reader=reader,
            age=age,
            last=last,
            elapsed=elapsed,
            idle=scaled({self.idle: idle}, []),
            depth=int(np.bincount(view.run).max()),
            order=order.argsort(),
        ), table[TIME]


@compiled
def _timing(table: Array, firsts: Array, kinds: int, streams: int) -> tuple[Array, Array, Array]:
    """Each instant's tokens [5, instants], the seconds since the one before, and its position in its run.

    The tokens are its hour, weekday and day, the step between kinds, and that between streams with its gap.
    """
    count = table.shape[1]
    tokens, gap, position = np.empty((5, count), np.int64), np.full(count, np.inf), np.zeros(count, np.int64)
    for at in range(count):
        kind, stream, coarse = table[KIND, at], table[STREAM, at], COARSE_GAPS - 1
        if at and table[RUN, at] == table[RUN, at - 1]:
            gap[at], position[at] = (table[TIME, at] - table[TIME, at - 1]) / SECOND, position[at - 1] + 1
            kind += (table[KIND, at - 1] + 1) * kinds
            stream += (table[STREAM, at - 1] + 1) * streams
            coarse = min(int(np.log2(1 + gap[at]) / 2.5), coarse)
        wall = table[WALL, at]
        steps = kind % MAX_STEPS, (stream * COARSE_GAPS + coarse) % MAX_STEPS
        for row, own in enumerate(
            (wall % DAY // HOUR, weekday(wall), day_of_month(wall), steps[0], steps[1])
        ):
            tokens[row, at] = firsts[row] + own
    return tokens, gap, position


@compiled
def _readers(table: Array, run: Array, seen: Array, as_of: Array) -> tuple[Array, Array, Array, Array, Array]:
    """`last`, `reader`, `age`, the seconds of `idle`, and `elapsed`, as in Histories."""
    last, idle, elapsed = (
        np.zeros_like(seen),
        np.full(len(run), np.inf),
        np.full(len(run), np.inf, np.float32),
    )
    reader, age = np.empty(table.shape[1], np.int64), np.empty(table.shape[1], np.float32)
    start = at = 0
    for e in range(len(run)):
        if e and run[e] == run[e - 1]:
            elapsed[e] = (as_of[e] - as_of[e - 1]) / DAY
        else:
            start = at
        while at < start + seen[e]:
            reader[at], age[at], at = e, (as_of[e] - table[TIME, at]) / DAY, at + 1
        if seen[e]:
            last[e], idle[e] = at, (as_of[e] - table[TIME, at - 1]) / SECOND
    return last, reader, age, idle, elapsed
