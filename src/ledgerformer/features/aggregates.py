"""One row of numbers for each example: its own features, its profile and its streams' aggregates."""

import dataclasses
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array, on_disk
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.fields import FIRST, LARGEST, Category, Number
from ledgerformer.data.times import DAY, HOUR, wall_clock, weekday
from ledgerformer.data.views import View
from ledgerformer.features.accounts import Accounts
from ledgerformer.features.choices import followed_of, windows_of
from ledgerformer.features.graph import graph_columns
from ledgerformer.features.history import MAX_PAIRED, Column, History
from ledgerformer.features.pyramid import evaluate
from ledgerformer.features.summaries import events_of, levels_of
from ledgerformer.features.terms import Program, Term, figure, run_each
from ledgerformer.spec.task import INCOMING
from ledgerformer.threads import in_parallel

CHUNK_EVENTS = 200_000
CHUNK_EXAMPLES = 4_000


@dataclass(frozen=True)
class Feature:
    name: str
    fields: list[str]  # the raw columns that it reads, as table.column
    rising: bool | None  # see Column


class Formulas(NamedTuple):
    """Those of one stream, or of the static tables, that some aggregates use."""

    program: Program
    places: Array  # of its terms among the features
    history: History | None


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
        draft = replace(draft, features=draft._candidates(data, rows[:1]))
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
        out = on_disk((len(self.features), len(rows)), np.float32)
        formulas = self._formulas(data.schema)

        def put(places: Array, positions: Array, values: Array) -> None:
            values = np.minimum(np.maximum(values, -LARGEST), LARGEST).astype(np.float32)
            values[values != values] = np.nan  # NaNs differ in their bits
            out[places[:, None], positions] = values.T

        program, places, _ = formulas[""]
        for start in range(0, len(rows) * (len(places) > 0), CHUNK_EXAMPLES):
            positions = np.arange(start, min(start + CHUNK_EXAMPLES, len(rows)))
            put(places, positions, run_each(program, _static_figures(data, rows[positions])))
        ascending = rows.argsort()

        def fill(job: tuple[str, Array]) -> None:
            positions = ascending[rows.searchsorted(job[1], sorter=ascending)]
            for places, values in self._of_stream(data, *job):
                put(places, positions, values)

        jobs = [
            (name, own)
            for name in data.plans
            for own in data.runs[name].chunks(rows, CHUNK_EVENTS, CHUNK_EXAMPLES)
        ]
        in_parallel(fill, jobs) if len(jobs) > len(data.plans) else list(map(fill, jobs))
        return out.T

    def history(self, schema: Schema, name: str) -> History:
        history = self._formulas(schema)[name].history
        assert history is not None
        return history

    @cached_property
    def places(self) -> dict[str, int]:
        return {feature.name: at for at, feature in enumerate(self.features)}

    @cached_property
    def _written(self) -> dict[str, Formulas]:
        return {}

    def _formulas(self, schema: Schema) -> dict[str, Formulas]:
        """By stream, and under "" for the static tables. They are written once."""

        def wanted(terms: Iterable[tuple[Feature, Term]], figures: int, history: History | None) -> Formulas:
            own = {self.places[feature.name]: term for feature, term in terms if feature.name in self.places}
            return Formulas(Program.of(list(own.values()), figures), np.array(list(own), np.int64), history)

        if not self._written:
            found = {"": wanted(*self._static(schema), None)}
            for name, stream in schema.streams.items():
                tokeniser, asked = stream.layout.tokeniser, len(schema.request.tokeniser.numbers)
                followed = [self.followed.get(f"{name}.{field.name}", []) for field in tokeniser.fields]
                history = History(tokeniser, self.windows[name], followed)
                terms = [*_named(name, history.columns()), *_compared(schema, name, history)]
                found[name] = wanted(terms, history.figures + asked, history)
            self._written.update(found)
        return self._written

    def _candidates(self, data: Dataset, row: Array) -> list[Feature]:
        found = self._static(data.schema)[0]
        for name, plan in data.plans.items():
            history, view = self.history(data.schema, name), plan.view(row, np.ones(1, bool))
            found += _named(name, history.columns())
            found += _named(name, _of_parties(data, name, history, view, row))
            found += _compared(data.schema, name, history)
        return [feature for feature, _ in found]

    def _of_stream(self, data: Dataset, name: str, chunk: Array) -> Iterator[tuple[Array, Array]]:
        """The places of some features, and their values [examples, features]."""
        plan, history = data.plans[name], self.history(data.schema, name)
        view = plan.view(chunk, data.runs[name].arrange(chunk)[1])
        instants, (program, places, _) = plan.instants(view), self._written[name]
        events = events_of(plan, view, instants, data.schema.streams[name].zone)
        starts, ends = (instants.firsts.searchsorted(own) for own in (view.starts[view.run], view.end))
        asked, kept = (
            data.static["examples"].values[chunk],
            plan.pyramid or (np.empty((0, history.form.size)), 0),
        )
        yield places, evaluate(history.form, events, program, starts, ends, data.as_of[chunk], asked, *kept)
        columns = _of_parties(data, name, history, view, chunk)
        if own := {at: c.values for c in columns if (at := self.places.get(f"{name}.{c.name}")) is not None}:
            yield np.array(list(own)), np.array(list(own.values()), np.float64).T

    def _static(self, schema: Schema) -> tuple[list[tuple[Feature, Term]], int]:
        """The terms, and how many figures `_static_figures` has."""
        found: list[Column] = []
        numbers: dict[str, Term] = {}
        first = 2
        for table, tokeniser in schema.static.items():
            for at, (field, slots) in enumerate(zip(tokeniser.fields, tokeniser.slots, strict=True)):
                name, levels = f"{table}.{field.name}", levels_of(field)
                codes = [
                    figure(first + len(tokeniser.numbers) + slot) for slot in range(slots.start, slots.stop)
                ]
                if isinstance(field, Number):
                    numbers[name] = figure(first + at)
                    found.append(Column(name, (name,), numbers[name], rising=True))
                    levels = {
                        own: code for own, code in levels.items() if 0 <= code - FIRST < len(field.special)
                    }
                elif isinstance(field, Category):
                    found.append(Column(f"{name}.(rank)", (name,), codes[0]))
                for level, code in levels.items():
                    has = reduce(Term.larger, (own.equals(code) for own in codes))
                    found.append(Column(f"{name}={level}", (name,), has, rising=None))
            first += len(tokeniser.numbers) + sum(field.slots for field in tokeniser.fields)
        for a, b in combinations(numbers, 2) if len(numbers) <= MAX_PAIRED else ():
            found.append(Column(f"{a}/{b}", (a, b), numbers[a] / numbers[b]))
        for at, name in enumerate(("hour", "weekday") if self.calendar else ()):
            found.append(Column(f"examples.({name})", (), figure(at)))
        return [(Feature(own.name, list(own.fields), own.rising), own.values) for own in found], first


def _static_figures(data: Dataset, rows: Array) -> Array:
    """The cut-off's hour and weekday, then each table's values and codes."""
    wall = wall_clock(data.as_of[rows, None], data.schema.request.clocks["time"].zone)
    blocks = (data.static[table] for table in data.schema.static)
    parts = (part[rows] for block in blocks for part in (block.values, block.codes))
    return np.concatenate([wall % DAY // HOUR, weekday(wall), *parts], axis=1, dtype=np.float64)


def _named(name: str, columns: Iterable[Column]) -> Iterator[tuple[Feature, Term]]:
    table = name.removesuffix(INCOMING)
    for own in columns:
        yield (
            Feature(f"{name}.{own.name}", [f"{table}.{field}" for field in own.fields], own.rising),
            own.values,
        )


def _compared(schema: Schema, name: str, history: History) -> Iterator[tuple[Feature, Term]]:
    asked = [f"examples.{number.name}" for number in schema.request.tokeniser.numbers]
    for request, column in history.compared(asked):
        for feature, term in _named(name, [column]):
            yield Feature(f"{request}/{feature.name}", [request, *feature.fields], False), term


def _of_parties(data: Dataset, name: str, history: History, view: View, chunk: Array) -> Iterator[Column]:
    """Of a stream's accounts, its counterparties and its graph. These read all of an example's events."""
    plan, rows = data.plans[name], view.rows
    store = plan.store
    if store.account is not None:
        chains, named = store.accounts(rows, view.starts), store.account[rows] != 0
        accounts = Accounts(history, view, plan.instants(view), data.as_of[chunk], *chains, named)
        yield from accounts.counts("account")
        yield from accounts.fields(history.tokeniser, store.block.take(rows))
    if store.peer is not None:
        chains, named = store.counterparties(rows, view.starts), store.peer[rows] >= 0
        yield from Accounts(history, view, plan.instants(view), data.as_of[chunk], *chains, named).counts(
            "peer"
        )
        if name in data.schema.graphs:
            yield from graph_columns(data, name, chunk)
