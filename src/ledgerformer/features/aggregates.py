"""One row of numbers for each example: its own features, its profile and its streams' aggregates."""

import dataclasses
import hashlib
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import chain, combinations

import numpy as np

from ledgerformer.data.arrays import Array, on_disk
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import FIRST, LARGEST, Category, Number
from ledgerformer.data.times import DAY, HOUR, wall_clock, weekday
from ledgerformer.data.views import View
from ledgerformer.features.accounts import Accounts
from ledgerformer.features.choices import followed_of, windows_of
from ledgerformer.features.graph import graph_columns
from ledgerformer.features.history import MAX_PAIRED, Column, History, levels_of, ratio
from ledgerformer.spec.task import INCOMING

CHUNK_EVENTS = 200_000
CHUNK_EXAMPLES = 8_000


@dataclass(frozen=True)
class Feature:
    name: str
    fields: list[str]  # the raw columns that it reads, as table.column
    rising: bool | None  # see Column


@dataclass(frozen=True)
class Aggregates:
    windows: dict[str, list[int]]  # for each stream, in hours
    calendar: bool  # the cut-off's hour and weekday are inputs
    features: list[Feature]
    followed: dict[str, list[int]] = dataclasses.field(default_factory=dict)  # see `followed_of`

    @classmethod
    def learn(cls, data: Dataset, rows: Array, labels: Array) -> tuple["Aggregates", Array]:
        """Choose windows and columns on these examples. Also returns the matrix of all examples."""
        # With few cut-offs, their weekday would only tell the trees which one a row belongs to.
        calendar = len(np.unique(data.as_of[rows] // HOUR)) >= 100
        draft = cls(windows_of(data, rows), calendar, [], followed_of(data, rows, labels))
        draft = replace(draft, features=[feature for _, feature, _ in draft._columns(data, rows[:1])])
        matrix = draft.compute(data, np.arange(len(data)))
        # Drop the columns that are constant, or that repeat another of the same fields.
        kept: dict[tuple[bytes, str], Feature] = {}
        for at, feature in enumerate(draft.features):
            bits = matrix[rows, at].view(np.int32)
            identity = (hashlib.sha1(bits.data, usedforsecurity=False).digest(), str(feature.fields))
            if bits.min() != bits.max() and identity not in kept:
                matrix[:, len(kept)] = matrix[:, at]
                kept[identity] = feature
        return replace(draft, features=list(kept.values())), matrix[:, : len(kept)]

    def compute(self, data: Dataset, rows: Array) -> Array:
        """[rows, features] float32, on disk and column-major. NaN where an aggregate is undefined."""
        place = {feature.name: at for at, feature in enumerate(self.features)}
        out = on_disk((len(place), len(rows)), np.float32)
        for positions, feature, values in self._columns(data, rows, place):
            if (at := place.get(feature.name)) is not None:
                values = np.clip(values, -LARGEST, LARGEST)
                out[at, positions] = np.where(values == values, values, np.nan)  # NaNs differ in their bits
        return out.T

    def _columns(
        self, data: Dataset, rows: Array, wanted: Container[str] | None = None
    ) -> Iterator[tuple[Array, Feature, Array]]:
        """Every column, a chunk of examples at a time, with the chunk's positions in `rows`."""
        everywhere, ascending = np.arange(len(rows)), np.argsort(rows)
        for column in _static(data, rows):
            yield everywhere, Feature(column.name, list(column.fields), column.rising), column.values
        if self.calendar:
            wall = wall_clock(data.as_of[rows], data.schema.request.clocks["time"].zone)
            for name, values in (("hour", wall % DAY // HOUR), ("weekday", weekday(wall))):
                yield everywhere, Feature(f"examples.({name})", [], False), values.astype(np.float64)
        for name in data.plans:
            for chunk in data.runs[name].chunks(rows, CHUNK_EVENTS, CHUNK_EXAMPLES):
                positions = ascending[np.searchsorted(rows, chunk, sorter=ascending)]
                for feature, values in self._of_stream(data, name, chunk, wanted):
                    yield positions, feature, values

    def _of_stream(
        self, data: Dataset, name: str, chunk: Array, wanted: Container[str] | None
    ) -> Iterator[tuple[Feature, Array]]:
        plan, table, fresh = data.plans[name], name.removesuffix(INCOMING), data.runs[name].arrange(chunk)[1]
        # Examples that see the same events at the same moment are worked out once.
        first = fresh | (np.diff(data.as_of[chunk], prepend=0) != 0)
        view, back = plan.view(chunk[first], fresh[first]), np.cumsum(first) - 1
        history = History(data.schema.streams[name], plan, view, data.as_of[chunk[first]], self.windows[name])
        walked = graph_columns(data, name, chunk) if name in data.schema.graphs else ()
        for columns, places in ((self._stream(data, name, view, history), back), (walked, slice(None))):
            for column in columns:
                if wanted is None or f"{name}.{column.name}" in wanted:
                    fields = [f"{table}.{field}" for field in column.fields]
                    yield Feature(f"{name}.{column.name}", fields, column.rising), column.values[places]
        # What is asked for now, against what is usual in the stream.
        asked = _numbers(data, chunk, "examples")
        for request, values in asked.items() if len(asked) * len(history.summaries) <= 24 else ():
            for field, summary in history.summaries.items():
                found = {stat: ratio(values, summary[stat][back]) for stat in ("last", "mean.all", "max.all")}
                found["deviations"] = ratio(values - summary["mean.all"][back], summary["std.all"][back])
                for stat, own in found.items():
                    yield (
                        Feature(f"{request}/{name}.{field}.{stat}", [request, f"{table}.{field}"], False),
                        own,
                    )

    def _stream(self, data: Dataset, name: str, view: View, history: History) -> Iterator[Column]:
        store, tokeniser = data.plans[name].store, data.schema.tokenisers[name]
        yield from history.columns()
        for own, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
            if isinstance(own, Category) and (codes := self.followed.get(f"{name}.{own.name}")):
                yield from history.follow(own, history.block.codes[:, slots.start], codes)
        if store.account is not None:
            named = store.account[view.rows] != 0
            accounts = Accounts(history, "account", *store.accounts(view.rows, view.starts), named)
            yield from chain(accounts.counts(), accounts.fields())
        if store.peer is not None:
            named = store.peer[view.rows] >= 0
            yield from Accounts(
                history, "peer", *store.counterparties(view.rows, view.starts), named
            ).counts()


def _numbers(data: Dataset, rows: Array, table: str) -> dict[str, Array]:
    values = data.static[table].values[rows].astype(np.float64)
    return {
        f"{table}.{field.name}": values[:, at] for at, field in enumerate(data.schema.static[table].numbers)
    }


def _static(data: Dataset, rows: Array) -> Iterator[Column]:
    numbers: dict[str, Array] = {}
    for table, tokeniser in data.schema.static.items():
        numbers |= _numbers(data, rows, table)
        for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
            name, codes = f"{table}.{field.name}", data.static[table].codes[rows, slots]
            levels = levels_of(field)
            if isinstance(field, Number):
                yield Column(name, (name,), numbers[name], rising=True)
                levels = {
                    level: code
                    for level, code in levels.items()
                    if FIRST <= code < FIRST + len(field.special)
                }
            elif isinstance(field, Category):
                yield Column(f"{name}.(rank)", (name,), codes[:, 0].astype(np.float64))
            for level, code in levels.items():
                yield Column(
                    f"{name}={level}", (name,), (codes == code).any(1).astype(np.float64), rising=None
                )
    for a, b in combinations(numbers, 2) if len(numbers) <= MAX_PAIRED else ():
        yield Column(f"{a}/{b}", (a, b), ratio(numbers[a], numbers[b]))
