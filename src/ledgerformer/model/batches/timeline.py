"""Batches for the `timeline` encoder."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.fields import PAD
from ledgerformer.data.times import DAY, HOUR, SECOND, day_of_month, wall_clock, weekday
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import Runs, View
from ledgerformer.model.batches.bags import DOUBLINGS, TIME_BLUR, bags_of, end_to_end, scaled, side_by_side
from ledgerformer.model.batches.batcher import Batcher, Expected
from ledgerformer.model.batches.tokens import NUMBER_BLUR
from ledgerformer.nn.batch import Bags, Histories, TimelineBatch
from ledgerformer.nn.design import Shape

# A merchant is read again in every batch that has one of its customers, so the network sees only its latest
# events. The aggregates see them all.
SHARED_KEY_EVENTS = 16
COARSE_GAPS, MAX_STEPS = 12, 4_096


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
        self.lines = []
        for names in lines_of(data.schema, shape.tables):
            shared = data.schema.streams[names[0]].shared
            for name, plan in ((name, self.plans[name]) for name in names if shared):
                self.plans[name] = plan.capped(SHARED_KEY_EVENTS)
            self.lines.append((names, Runs.of([self.plans[name] for name in names]) if shared else self.runs))
        if self.plans:
            self._reserve()

    def _reserve(self) -> None:
        reserve, kinds, streams = self.tokens.reserve, self.tokens.kind_count, len(self.plans)
        self.gap, self.idle, self.size, self.account_age = scales = [reserve(DOUBLINGS) for _ in range(4)]
        self.clock, self.day, self.weekday = reserve(24), reserve(31), reserve(7)
        # A step from one event to the next has tokens, as attention takes far longer to discover an order.
        self.steps = reserve(min((kinds + 1) * kinds, MAX_STEPS))
        self.timed_steps = reserve(min((streams + 1) * streams * COARSE_GAPS, MAX_STEPS))
        self.earlier = reserve(kinds + 1)
        self.tokens.ordered += [(first, first + DOUBLINGS - 1, TIME_BLUR) for first in scales]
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
        static = [bags_of(self.data.static[name], rows, self.tokens.slots[name]) for name in self.static]
        histories = tuple(self._histories(names, runs, rows) for names, runs in self.lines)
        return TimelineBatch(histories, side_by_side(static) if static else None)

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

    def _events(self, name: str, view: View) -> Bags:
        store = self.plans[name].store
        bags = bags_of(store.block, view.rows, self.tokens.slots[name])
        if store.account is None:
            return bags
        # An event of an account also tells the account's age, and the kind of its previous event.
        opened, previous = store.accounts(view.rows, view.starts)
        times, kinds = store.time[view.rows], self.tokens.kinds[name].read(store.block.codes, view.rows)
        earlier = self.earlier + np.where(previous < 0, 0, kinds[previous] + 1)
        months = (times - times[opened]) / (30 * DAY)
        return side_by_side([bags, scaled({self.account_age: months**2}, [earlier])])

    def _steps(self, stream: Array, kind: Array, gap: Array) -> list[Array]:
        """For instants in order: tokens for the step between kinds, and between streams with its gap."""
        follows = np.isfinite(gap)
        kinds = follows * (np.roll(kind, 1) + 1) * self.tokens.kind_count + kind
        streams = follows * (np.roll(stream, 1) + 1) * len(self.plans) + stream
        coarse = np.minimum(np.log2(1 + gap) / 2.5, COARSE_GAPS - 1).astype(np.int64)
        return [
            self.steps + kinds % MAX_STEPS,
            self.timed_steps + (streams * COARSE_GAPS + coarse) % MAX_STEPS,
        ]

    def _histories(self, names: list[str], runs: Runs, rows: Array) -> Histories:
        order, fresh = runs.arrange(rows)
        rows, as_of = rows[order], self.data.as_of[rows[order]]
        parts: list[tuple[Array, ...]] = []
        events, instants, seen = [], [], np.zeros(len(rows), np.int64)
        for name in names:
            store, view = self.plans[name].store, self.plans[name].view(rows, fresh)
            kinds = self.tokens.kinds[name].read(store.block.codes, view.rows)
            events.append(self._events(name, view))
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
        calendar = [
            self.clock + wall % DAY // HOUR,
            self.weekday + weekday(wall),
            self.day + day_of_month(wall),
        ]
        gap = np.where(position > 0, np.diff(times, prepend=0) / SECOND, np.inf)
        idle = np.where(seen > 0, (as_of - np.append(times, 0)[end - 1]) / SECOND, np.inf)
        return Histories(
            events=end_to_end(events),
            instant=instant,
            timing=scaled({self.gap: gap, self.size: size - 1.0}, calendar + self._steps(stream, kind, gap)),
            size=size.astype(np.float32),
            position=position,
            reader=reader,
            age=((as_of[reader] - times) / DAY).astype(np.float32),
            last=np.where(seen > 0, end, 0),
            elapsed=np.where(fresh, np.inf, np.diff(as_of, prepend=0) / DAY).astype(np.float32),
            idle=scaled({self.idle: idle}, []),
            depth=int(np.bincount(view.run).max()),
            order=np.argsort(order),
        )
