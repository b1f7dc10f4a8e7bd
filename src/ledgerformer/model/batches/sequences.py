"""Each example's latest events from all streams in time order, and their packing into groups."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array, offsets_of, ranges
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.times import wall_clock
from ledgerformer.data.views import Plan, Runs, View
from ledgerformer.nn.batch import Group

SLACK = 1.25  # the longest sequence of a group, over its shortest


@dataclass(frozen=True)
class Merged:
    """The runs of some examples. An *event* is a position in the streams' views, laid end to end."""

    views: dict[str, View]
    times: Array  # [events]
    wall: Array  # [events] on the stream's own clock
    run: Array  # [events]
    by_time: Array  # [events] in order of run and time
    start: Array  # [examples] each sees by_time[start:end]
    end: Array

    @classmethod
    def of(cls, data: Dataset, plans: dict[str, Plan], runs: Runs, rows: Array) -> "Merged":
        order, fresh = runs.arrange(rows)
        views = {name: plan.view(rows[order], fresh) for name, plan in plans.items()}
        times = {name: plans[name].store.time[view.rows] for name, view in views.items()}
        wall = np.concatenate(
            [wall_clock(own, data.schema.streams[name].zone) for name, own in times.items()]
        )
        run = np.concatenate(
            [np.repeat(np.arange(fresh.sum()), np.diff(view.starts)) for view in views.values()]
        )
        time = np.concatenate(list(times.values()))
        by_time = np.lexsort((time, run)) if len(views) > 1 else np.arange(len(time))
        start = np.sum([view.starts[view.run] for view in views.values()], axis=0)[np.argsort(order)]
        return cls(views, time, wall, run, by_time, start, start + runs.size[rows])

    def latest(self, most: int) -> tuple[Array, Array]:
        """Each example's last `most` events, oldest first and end to end, and how many each has."""
        counts = np.minimum(self.end - self.start, most)
        return self.by_time[ranges(self.end - counts, counts)], counts

    def by_stream(self, events: Array) -> dict[str, tuple[Array, Array]]:
        """For each stream: which of these events are its own, and their rows in its store."""
        found, first = {}, 0
        for name, view in self.views.items():
            own = np.flatnonzero((events >= first) & (events < first + len(view.rows)))
            found[name], first = (own, view.rows[events[own] - first]), first + len(view.rows)
        return found


class Packed(NamedTuple):
    groups: tuple[Group, ...]
    size: int
    starts: Array  # [sequences] where each begins
    by_length: Array  # [sequences] in the order of the groups


def packed(lengths: Array, shortest: int = 1) -> Packed:
    """Group sequences of similar length, and pad each to its group's longest."""
    by_length = np.argsort(lengths, kind="stable")
    ordered, groups, at = lengths[by_length], [], 0
    while at < len(ordered):
        own = ordered[at : np.searchsorted(ordered, ordered[at] * SLACK + 2, side="right")]
        length = max(int(own[-1]), shortest)
        groups.append(Group(len(own), length, np.arange(length) < own[:, None] if own[0] < length else None))
        at += len(own)
    starts = offsets_of(np.repeat([group.length for group in groups], [group.sequences for group in groups]))
    return Packed(tuple(groups), int(starts[-1]), starts[np.argsort(by_length)], by_length)
