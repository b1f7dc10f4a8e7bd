"""A task's tables and the logged events, sorted by owner, for a refresh."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from ledgerformer.cluster import each
from ledgerformer.data.arrays import Array, mixed, offsets_of
from ledgerformer.data.clocks import Clock
from ledgerformer.data.decisions import require
from ledgerformer.data.events import Reader
from ledgerformer.data.keys import Keys, key_names
from ledgerformer.data.months import source_of
from ledgerformer.data.sorting import CHUNK_ROWS, end_to_end, sharded
from ledgerformer.data.source import Source, fold
from ledgerformer.data.spans import Columns, TiedVersions, latest_of, replaced
from ledgerformer.data.spelling import NO_KEY, ZEROS, as_names
from ledgerformer.data.times import NEVER
from ledgerformer.errors import InputError
from ledgerformer.serving.ledger import earlier_alike, identities, marked, sort_keys, taken
from ledgerformer.serving.shelves import Entry, peer_of
from ledgerformer.serving.states import States, as_seen
from ledgerformer.serving.values import MAX_KEY
from ledgerformer.spec import Table, Task
from ledgerformer.spec.task import INCOMING


@dataclass(frozen=True)
class Sorted:
    offsets: Array  # [keys + 1]
    columns: Columns

    def of(self, key: int) -> Columns:
        return taken(self.columns, slice(self.offsets[key], self.offsets[key + 1]))

    def part(self, keys: slice) -> "Sorted":
        offsets = self.offsets[keys.start : keys.stop + 1]
        return Sorted(offsets - offsets[0], taken(self.columns, slice(offsets[0], offsets[-1])))


class Space:
    """The tables of one key, such as the customer's. It knows every name in them, and in the log."""

    def __init__(self, task: Task, states: States, name: str, entries: list[Entry]) -> None:
        self.states, self.name, self.entries, self.options = states, name, entries, task.train
        # The entries that the model can read, and those that the tables have too.
        self.read, self.absorbed = np.zeros((2, len(entries)), bool)
        streams = [title for title, own in states.spaces.items() if own == name and title in states.rows]
        self.sources = {own: source_of(task.streams[own], own) for own in streams}
        ends = {own: [states.rows[own].key, states.rows[own].other] for own in streams}
        if not name and task.profile and states.schema.profile:
            self.sources["profile"], ends["profile"] = Source(task.profile, "profile"), [task.profile.key]
        found = {
            title: pl.concat(
                _made_plain(source, source.column(own, "key")) for own in ends[title] if own
            ).unique()
            for title, source in self.sources.items()
        }
        self._require_one_spelling(found)
        self.filled = [title for title, own in found.items() if len(own)]
        posted = pl.Series("key", [key for own in entries for key in (own.key, own.other) if key], pl.String)
        everyone = pl.concat([posted, *found.values()]).unique()
        self.keys = Keys(Source(Table(everyone.to_frame(), key="key"), "keys"), everyone)
        self.names = self.keys.names["name"]

    def tables(self) -> dict[str, Sorted]:
        found = {}
        for name, source in self.sources.items():
            if name == "profile":
                found[name] = self._profile(source)
                continue
            reader = Reader(source, self.keys, graph=name in self.states.schema.graphs)
            peers = np.array([*map(peer_of, self.names), -1] if reader.other else [], np.int64)
            try:
                found[name] = self._sorted(name, self._read(name, reader, peers))
                if reader.other:
                    found[name + INCOMING] = self._sorted(
                        name + INCOMING, self._mirrored(name, found[name], peers)
                    )
            except TiedVersions:
                cause = f"rows share an id and a time, and differ. Order them with streams.{name}.known_at."
                raise source.problem(reader.roles.get("id") or reader.roles["account"], cause) from None
        return found

    def _require_one_spelling(self, found: dict[str, pl.Series]) -> None:
        for (one, ours), (other, theirs) in combinations(found.items(), 2):
            lone = (
                a.filter(~a.is_in(b.implode())).str.to_lowercase()
                for a, b in ((ours, theirs), (theirs, ours))
            )
            if next(lone).is_in(next(lone).implode()).any():
                titles = f"{self.sources[one].title} and {self.sources[other].title}"
                raise InputError(
                    f"{titles} have keys that differ only in letter case. Spell keys alike in both."
                )

    def _read(self, name: str, reader: Reader, peers: Array) -> Iterator[Columns]:
        stream = self.states.schema.streams[name]
        for index, block in reader.encoded(stream.layout, self.options):
            rows = index | block._asdict()
            if reader.other:
                rows |= {"node": rows["peer"], "peer": peers[rows["peer"]]}
            arrived = latest_of(rows, "known_at" if "known_at" in rows else "time", "snapshot")
            yield marked(taken(rows, arrived < self.states.about.as_of), stream)

    def _mirrored(self, name: str, sent: Sorted, peers: Array) -> Iterator[Columns]:
        """The tables' transfers under their receivers, who have a log of their own."""
        for start in range(0, max(sent.offsets[-1], 1), CHUNK_ROWS):
            rows = taken(sent.columns, slice(start, start + CHUNK_ROWS))
            rows = taken(rows, (rows["node"] >= 0) & ~rows.pop("logged"))
            node = np.where(rows["key"] < len(self.keys), rows["key"], -1)
            rows = as_seen(name + INCOMING, rows | {"key": rows["node"], "node": node, "peer": peers[node]})
            yield marked(rows, self.states.schema.streams[name]) | {"until": rows["until"]}

    def _sorted(self, name: str, batches: Iterator[Columns]) -> Sorted:
        own = np.array([at for at, entry in enumerate(self.entries) if entry.stream == name], np.int64)
        entries = [self.entries[at] for at in own]
        logged, copy = self.states.logged(name, entries)
        origin = logged.pop("origin")
        for column, part in (("key", "key"), ("node", "other"))[: 1 + ("peer" in logged)]:
            logged[column] = self._codes(pl.Series([getattr(it, part) for it in entries], dtype=pl.String))[
                origin
            ]
        # A row without an id that was stored without a field of this model can only be told by its time.
        fields, named = (
            self.states.rows[name.removesuffix(INCOMING)].fields,
            logged.get("id", 0 * origin) != 0,
        )
        partial = (
            np.array([not fields.keys().isdisjoint(it.dropped) for it in entries], bool)[origin] & ~named
        )

        def words(rows: Columns, by_time: Array | bool) -> Array:
            return mixed(
                np.where(by_time, rows["time"], identities(rows)).view(np.uint64)
                + mixed(rows["key"].astype(np.uint64))
            )

        def both() -> Iterator[Columns]:
            distinct, which = np.unique(words(logged, partial), return_inverse=True)
            counts, before = np.zeros(len(distinct), np.int64), earlier_alike(which)
            for rows in batches:
                for by_time in np.unique(partial).tolist():
                    at = distinct.searchsorted(found := words(rows, by_time)).clip(max=len(distinct) - 1)
                    counts += np.bincount(at[distinct[at] == found], minlength=len(distinct))
                yield rows | {"logged": np.zeros(len(rows["key"]), bool)}
            lacking = counts[which] < np.where(named, 1, np.where(copy, copy, before + 1))
            self.read[own[origin]] = True
            self.absorbed[own] = self.read[own] & (np.bincount(origin, lacking, len(own)) == 0)
            yield taken(logged | {"logged": lacking}, lacking & ~(named & (before > 0)))

        counts, shards = sharded(both(), len(self.keys) + 1)
        return Sorted(offsets_of(counts), end_to_end(each(self.options, _settled, shards)))

    def _codes(self, names: pl.Series) -> Array:
        return Keys.look_up(names, self.names, self.keys.names["code"])

    def _profile(self, source: Source) -> Sorted:
        layout = self.states.schema.profile
        assert layout is not None
        tokeniser, zone = (
            layout.tokeniser,
            source.table.zone or self.states.schema.request.clocks["time"].zone,
        )
        key, time = fold(source.table.key), getattr(source.table, "time", None)
        columns = [key, *([source.column(time, "time")] if time else []), *tokeniser.columns(source)]
        table = source.read(columns).drop_nulls(key).unique()
        times = np.full(len(table), -NEVER)
        if time:
            values = require(source, table[fold(time)], "time")
            clock = layout.clocks.get("time") or Clock(zone).learn(source, values)
            times = clock.ends(source, values).to_numpy()
        codes = self._codes(table[key])
        order = np.lexsort((times, codes))
        order = order[times[order] < self.states.about.as_of]
        table, codes, times = table[order], codes[order], times[order]
        if ((codes[1:] == codes[:-1]) & (times[1:] == times[:-1])).any():
            raise source.problem(
                key, "a key has rows that differ. Keep one, or tell them apart with profile.time."
            )
        dates = [
            own.clock.starts(source, table[fold(own.name)]).cast(pl.Float64)
            for own in tokeniser.numbers
            if own.clock
        ]
        rows = tokeniser.encode(source, table, np.zeros(len(table), np.int64))._asdict()
        rows |= {
            "time": times,
            "dates": np.array([own.to_numpy() for own in dates]).reshape(len(dates), len(table)).T,
        }
        return Sorted(offsets_of(np.bincount(codes, minlength=len(self.keys))), rows)


def _made_plain(source: Source, column: str) -> pl.Series:
    """Make the source give this column as a request would name its keys, and return them."""
    distinct = pl.concat(batch[column].unique() for batch in source.batches([column]))
    names = key_names(source, distinct).drop_nulls().unique()
    plain = names.str.replace(ZEROS.pattern, "${1}").alias("key")
    if plain.is_duplicated().any():
        raise source.problem(
            column, "some keys differ only in leading zeros, which the service takes for one. Rename them."
        )
    if (plain.str.len_chars() > MAX_KEY).any():
        raise source.problem(column, f"a served key has at most {MAX_KEY} characters. Shorten them.")
    own: Any = pl.selectors.by_name(column).as_expr()
    source.frame = source.frame.with_columns(
        as_names(own).str.replace(ZEROS.pattern, "${1}").replace(NO_KEY, None)
    )
    return plain


def _settled(rows: Columns) -> Columns:
    """All rows of some keys, in order and with their spans."""
    whose = (
        mixed(rows["sender"].view(np.uint64)) + rows["key"].astype(np.uint64)
        if "sender" in rows
        else rows["key"]
    )
    rows["until"] = np.minimum(rows["until"], replaced(rows | {"key": whose}))
    order = pl.DataFrame([rows["key"], *sort_keys(rows)], orient="col")
    at = order.select(pl.arg_sort_by(order.columns)).to_series().to_numpy()
    return taken(rows, at)
