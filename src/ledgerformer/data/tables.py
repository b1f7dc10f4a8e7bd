"""A task's open tables: learning how to read them, and reading them into a dataset."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import polars as pl

from ledgerformer.cluster import joined
from ledgerformer.data.arrays import Array
from ledgerformer.data.clocks import Clock
from ledgerformer.data.dataset import Dataset, Schema, StreamSchema
from ledgerformer.data.decisions import Outcomes, feature_columns, require
from ledgerformer.data.events import ROLES, Layout, Reader
from ledgerformer.data.fields import owned_by
from ledgerformer.data.keys import Keys
from ledgerformer.data.labels import column_of, refuse
from ledgerformer.data.months import source_of
from ledgerformer.data.prepared import Prepared
from ledgerformer.data.sides import require_sides
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spans import TiedVersions
from ledgerformer.data.times import NEVER
from ledgerformer.data.tokeniser import Tokeniser
from ledgerformer.data.views import Plan
from ledgerformer.errors import InputError, suggest
from ledgerformer.spec import Stream, Table, Task
from ledgerformer.spec.task import INCOMING

log = logging.getLogger("ledgerformer")
WHOLE = ("attached", "counterparty")  # keys of a stream that change which rows are seen
MANY_KEYS = 20  # with this many examples, a table that usually matches and now never does is a mistake


class Tables:
    """The open tables of a task. With a `trained` schema, they are read as they were in training."""

    def __init__(self, task: Task, trained: Schema | None = None) -> None:
        self.task, self.trained, self.prepared = task, trained, Prepared(task.train)
        self.classes: list[str] | None = None  # a model's, which then are the only ones
        self.source = source = Source(task.decisions, "examples")
        roles = [role for role in ("id", "key", "time") if getattr(task.decisions, role)]
        columns = {role: source.column(getattr(task.decisions, role), role) for role in roles}
        table = source.read(columns.values())
        self.index = table.rename(lambda column: source.names[column])
        self.customers = Keys(source, table[columns["key"]])
        require(
            source,
            table[columns["key"]].clone().scatter(np.flatnonzero(self.customers.codes < 0), None),
            "key",
        )
        times = table[columns["time"]]
        self.clock = trained.request.clocks["time"] if trained else Clock(zone_of(task)).learn(source, times)
        self.as_of = require(source, self.clock.starts(source, times), "time").to_numpy(writable=True)
        if trained:
            require_same_shape(task, trained)
        names = sorted(trained.declared if trained else task.streams)
        self.streams = {name: self._reader(name, task.streams[name]) for name in names}
        has_profile = task.profile is not None and (trained is None or trained.profile is not None)
        self.profile = (
            Reader(Source(task.profile, "profile"), self.customers) if task.profile and has_profile else None
        )

    @property
    def readers(self) -> list[Reader]:
        return [*self.streams.values(), *filter(None, [self.profile])]

    @cached_property
    def outcomes(self) -> Outcomes:
        """With enough of both classes to train on."""
        outcomes = self.unchecked_outcomes
        require_sides(outcomes, self.source, self.task.decisions, self.customers.codes)
        return outcomes

    @cached_property
    def unchecked_outcomes(self) -> Outcomes:
        return Outcomes.read(
            self.source, self.task, self.as_of, self.customers.codes, self.clock.zone, self.classes
        )

    def matured(self, task: str, names: list[str]) -> Array:
        """The rows that have a label to judge a model of this task and these outputs by."""
        labels = self.task.decisions.labels
        if not any(fold(name) in self.source.names for name in labels):
            return np.zeros(0, np.int64)
        if task != self.task.task or (task == "multilabel" and [*map(fold, labels)] != [*map(fold, names)]):
            raise InputError(f"The model is for a {task} task with other labels. Make the task's the same.")
        if task == "multiclass":
            self.classes = names
        return np.flatnonzero(self.unchecked_outcomes.labelled)

    def learn(self, rows: Array) -> Schema:
        """Learn kinds, vocabularies and quantiles from what these examples see, and from nothing else."""
        self._require_named_columns()
        streams = {}
        for name, reader in self.streams.items():
            spec, keys = self.task.streams[name], reader.keys
            inputs = self.inputs(reader.source, list(reader.source.names))
            key = None if keys is self.customers else keys.column
            customer = self.customers.column if key and self.customers.column in reader.source.names else None
            whose = self.customers.codes[np.argsort(keys.codes)] if spec.attached else None
            layout = self.prepared.layout(
                reader, inputs, self._horizon(keys, rows), spec.zone or self.clock.zone, customer, whose
            )
            roles = sorted([*reader.roles, *(role for role in WHOLE if getattr(spec, role))])
            streams[name] = StreamSchema(layout, key, roles, spec.lookback, spec.max_events)
            if reader.other:
                streams[name + INCOMING] = replace(streams[name], roles=[])
        features = self.inputs(self.source, feature_columns(self.source, self.task.decisions))
        request = self._learn_static(self.source, self._features(features), rows, self.clock.zone)
        profile = None
        if self.profile:
            reader = self.profile
            source, zone = reader.source, reader.source.table.zone or self.clock.zone
            clocks = reader.learn([], self._horizon(reader.keys, rows), zone).clocks if reader.roles else {}
            table = reader.rows_for_examples(
                self.inputs(source, list(source.names)), clocks.get("time"), self.as_of
            )
            matched = float(reader.join.found[np.unique(self.customers.codes[rows])].mean())
            profile = Layout(self._learn_static(source, table, rows, zone), clocks, matched)
        for reader in self.readers:
            if reader.rows and not reader.found.any():
                raise reader.source.problem(
                    reader.key, f"{reader.join.mismatch} Check {reader.source.place}.key."
                )
        return Schema(streams, profile, Layout(request, {"time": self.clock}, 1.0))

    def encode(self, schema: Schema) -> Dataset:
        with joined(self.task.train):
            return self._encode(schema)

    def _encode(self, schema: Schema) -> Dataset:
        request = schema.request.tokeniser
        static = {
            "examples": request.encode(self.source, self._features(request.columns(self.source)), self.as_of)
        }
        if (reader := self.profile) and (layout := schema.profile):
            if reader.roles and not layout.clocks:  # dated now, though it was not in training
                dated = reader.learn(
                    [], np.full(len(reader.keys), NEVER), reader.source.table.zone or self.clock.zone
                )
                layout = replace(layout, clocks=dated.clocks)
            columns = layout.tokeniser.columns(reader.source)
            table = reader.rows_for_examples(columns, layout.clocks.get("time"), self.as_of)
            static["profile"] = layout.tokeniser.encode(reader.source, table, self.as_of)
            _require_matches(reader, layout)
        plans = {}
        for name, stream in schema.declared.items():
            reader, nodes = self.streams[name], self.streams[name].nodes
            keys = nodes.of_keys[reader.keys.codes] if nodes else reader.keys.codes
            try:
                store = self.prepared.store(reader, stream.layout, stream.lookback)
            except TiedVersions as tied:
                raise reader.tied(tied) from None
            _require_matches(reader, stream.layout)
            plans[name] = Plan(store, keys, self.as_of, stream.max_events)
            if nodes:
                plans[name + INCOMING] = Plan(store.mirrored(), keys, self.as_of, stream.max_events)
        return Dataset(schema, self.index, self.customers.codes, self.as_of, static, plans)

    def _horizon(self, keys: Keys, rows: Array) -> Array:
        """Each key's latest cut-off among these examples."""
        horizon = np.full(len(keys) + 1, -NEVER)  # the spare place takes null keys
        np.maximum.at(horizon, keys.codes[rows], self.as_of[rows])
        return horizon[:-1]

    def _reader(self, name: str, stream: Stream) -> Reader:
        source = source_of(stream, name)
        if stream.attached:
            return Reader(source, *self._applications)
        # A stream belongs to the customer, unless its key names another column of the examples.
        key, trained = fold(stream.key), self.trained and self.trained.streams[name]
        own = key if key in self.source.names and key != self.customers.column else None
        other, graph = (trained.key, "counterparty" in trained.roles) if trained else (own, True)
        if other is None:
            return Reader(source, self.customers, graph=graph)
        if other not in self.source.names:
            raise self.source.problem(
                other, f"the model joins '{name}' by this column, which is missing. Add it."
            )
        return Reader(source, Keys(self.source, self.source.read([other])[other]), graph=graph)

    @cached_property
    def _applications(self) -> tuple[Keys, Array]:
        """The examples' ids, and the cut-off of each."""
        values = column_of(self.source, "id")
        ids = Keys(self.source, values)
        repeated = np.bincount(ids.codes + 1)[ids.codes + 1] > 1
        mend = "Attached rows belong to one example, so each needs an id of its own."
        refuse(self.source, values, repeated | (ids.codes < 0), mend)
        return ids, self.as_of[np.argsort(ids.codes)]

    def inputs(self, source: Source, columns: list[str]) -> list[str]:
        """These columns, less protected and ignored ones, and those that have a role or are a table's key."""
        table = source.table
        roles = [getattr(table, role, None) for role in (*ROLES, "key", "counterparty")]
        declared = {fold(name) for name in table.kinds}
        keys = [other.key for other in self.task.tables if fold(other.key) not in declared]
        barred = {fold(name) for name in (*roles, *keys, *table.ignore, *self.task.protected) if name}
        return [column for column in columns if column not in barred]

    def _features(self, columns: list[str]) -> pl.DataFrame:
        return self.source.read(columns) if columns else pl.DataFrame()

    def _learn_static(self, source: Source, table: pl.DataFrame, rows: Array, zone: str) -> Tokeniser:
        table = table[rows] if table.width else table
        codes = self.customers.codes[rows]
        return Tokeniser.learn(source, table, owned_by(codes, codes), self.as_of[rows], zone)

    def _require_named_columns(self) -> None:
        """A misspelt name would let a column through that the user meant to keep out."""
        sources = [self.source, *(reader.source for reader in self.readers)]
        for source in sources:
            for role in ("kinds", "ignore", "special"):
                for name in getattr(source.table, role):
                    source.column(name, role)
            if counterparty := getattr(source.table, "counterparty", None):
                source.column(counterparty, "counterparty")
        require_protected(self.task, sources)


def require_protected(task: Task, sources: Iterable[Source]) -> None:
    names = {column: name for source in sources for column, name in source.names.items()}
    for name in task.protected:
        if fold(name) not in names:
            raise InputError(f"protected: no table has a column '{name}'. {suggest(name, names.values())}")


def require_same_shape(task: Task, trained: Schema) -> None:
    """Refuse a task that lacks a table or a role that the model was trained with."""
    parts: list[tuple[str, Table | None, list[str], Layout]] = [
        (f"streams.{name}", task.streams.get(name), own.roles, own.layout)
        for name, own in trained.declared.items()
    ]
    parts += (
        [("profile", task.profile, list(trained.profile.clocks), trained.profile)] if trained.profile else []
    )
    parts += [("examples", task.examples, [], trained.request)] if task.examples else []
    for place, table, roles, layout in parts:
        if table is None:
            raise InputError(f"The model reads {place}, and the task has none. Add it; it may have no rows.")
        for role in roles:
            if not getattr(table, role):
                raise InputError(f"The model was trained with {place}.{role}, and the task lacks it. Add it.")
        if getattr(table, "attached", False) and "attached" not in roles:
            raise InputError(f"{place} is attached, and the model was trained without that. Train anew.")
        if table.zone and (clock := layout.clocks.get("time")) and table.zone != clock.zone:
            raise InputError(
                f"{place}.zone is {table.zone}, and the model was trained with {clock.zone}. "
                "Remove the key, and give the times with their offsets."
            )


def zone_of(task: Task) -> str:
    """The zone of the cut-offs, which tables without one share."""
    zones, own = (
        sorted({table.zone for table in task.tables if table.zone}),
        task.examples and task.examples.zone,
    )
    if len(zones) > 1 and task.examples and not own:
        raise InputError("The tables name several time zones. Set examples.zone.")
    return own or next(iter(zones), "UTC")


def _require_matches(reader: Reader, layout: Layout) -> None:
    if not reader.rows or not len(reader.keys) or reader.found.any():
        return
    if len(reader.keys) * layout.matched >= MANY_KEYS:
        raise reader.source.problem(
            reader.key,
            f"{reader.join.mismatch} Spell keys alike or, if all are new, pass a table without rows.",
        )
    log.warning("%s: %s They are scored without it.", reader.source.title, reader.join.mismatch)
