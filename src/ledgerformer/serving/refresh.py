"""The batch job that writes every owner's state, and then switches the store over to them."""

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from ledgerformer.cluster import each, joined
from ledgerformer.data.arrays import Array, pack
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.views import Plan
from ledgerformer.errors import InputError
from ledgerformer.features.graph import Surroundings, amount_of
from ledgerformer.model.predictor import Predictor
from ledgerformer.progress import Progress
from ledgerformer.serving.backends import backend_of
from ledgerformer.serving.engine import Engine
from ledgerformer.serving.generations import Building
from ledgerformer.serving.intake import Intake
from ledgerformer.serving.ledger import store_of
from ledgerformer.serving.shelves import ABOUT, key_in, owner_of
from ledgerformer.serving.states import About, State, States, version_of
from ledgerformer.serving.tables import Sorted, Space
from ledgerformer.spec import Task
from ledgerformer.spec.task import INCOMING

log = logging.getLogger("ledgerformer")
SHARD_EVENTS = 100_000  # about so many make one write
OWNER_EVENTS = 200  # an owner counts as so many


@dataclass(frozen=True)
class Refreshed:
    model: str
    owners: int  # customers, merchants and other keys that have a state
    events: int
    kept: int  # posted events that the tables lack
    absorbed: int  # posted events that the tables have too

    def __str__(self) -> str:
        return (
            f"{self.owners:,} keys with {self.events:,} events, for model {self.model}. Of those posted, "
            f"the tables now have {self.absorbed:,}, and {self.kept:,} more are kept."
        )


class Shard(NamedTuple):
    """Some owners of one key space."""

    space: str
    owners: list[bytes]
    upto: list[int]
    tables: dict[str, Sorted]
    walks: dict[str, Array]  # [owners, ...]


@dataclass
class Packer:
    """Turns a shard into packed states, here or on a worker."""

    predictor: Predictor
    about: About
    files: dict[str, bytes]

    @cached_property
    def states(self) -> States:
        return States(
            self.predictor, self.about, Engine(self.predictor.networks, self.files) if self.files else None
        )

    def __call__(self, shard: Shard) -> dict[bytes, bytes]:
        packed = {}
        for at, (owner, upto) in enumerate(zip(shard.owners, shard.upto, strict=True)):
            own = {name: rows for name, table in shard.tables.items() if len((rows := table.of(at))["time"])}
            if own:
                memory = {f"profile.{part}": values for part, values in own.pop("profile", {}).items()}
                state = State(upto, own, memory | {name: values[at] for name, values in shard.walks.items()})
                self.states.renew(state, shard.space, daily=True)
                packed[owner] = self.states.packed(state)
        return packed


def refresh(
    predictor: Predictor, task: Task, store: str | os.PathLike[str], as_of: int, progress: Progress
) -> Refreshed:
    streams = {name: Intake.of(name, task.streams[name]) for name in predictor.schema.declared}
    backend = backend_of(store, create=True)
    backend.require_lasting()
    building = Building(backend, version_of(predictor), as_of)
    try:
        files = _networks(building, predictor, progress)
        about = About(as_of, streams, task.protected, list(files))
        building.put(
            {name.encode(): own for name, own in files.items()} | {ABOUT: TypeAdapter(About).dump_json(about)}
        )
        states, (ends, logged) = States(predictor, about, None), building.read_log()
        owners, events, unread, absorbed, filled = 0, 0, len(logged), [], list[str]()
        with joined(task.train):
            for name in sorted({"", *states.spaces.values()}):
                progress("Reading", 0.0)
                own = [it for it in logged if it.entry.space == name == states.spaces.get(it.entry.stream)]
                space = Space(task, states, name, [it.entry for it in own])
                for title in sorted((space.sources.keys() - space.filled) & set(building.before.filled)):
                    raise InputError(
                        f"{space.sources[title].title} has no rows, and had some at the last refresh, so "
                        "everyone would be scored without them. Export it again, or use a new store."
                    )
                tables = space.tables()
                progress("Reading", 1.0)
                shards = _shards(states, space, tables, ends, progress)
                for packed in each(task.train, Packer(predictor, about, files), shards):
                    building.put(packed)
                    owners += len(packed)
                events += sum(int(tables[title].offsets[-1]) for title in tables.keys() & streams)
                absorbed += [it for it, found in zip(own, space.absorbed, strict=True) if found]
                unread, filled = unread - int(space.read.sum()), filled + space.filled
        building.switch(filled)
    finally:
        building.end()
    building.trim(absorbed, logged, ends)
    if unread:
        log.warning(
            "This model cannot read %d stored events, by their stream, key or times. They are kept.", unread
        )
    posted, taken = (sum(not it.entry.stream.endswith(INCOMING) for it in own) for own in (logged, absorbed))
    return Refreshed(building.model, owners, events, posted - taken, taken)


def _networks(building: Building, predictor: Predictor, progress: Progress) -> dict[str, bytes]:
    """Those of this model's last refresh, or else new ones. Only the latter need torch."""
    blend, get = predictor.blends[predictor.shipped], building.backend.get
    if not (blend.network or blend.late):
        return {}
    if (last := building.before.live.get(building.model)) and (about := get([key_in(last, ABOUT)])[0]):
        names = TypeAdapter(About).validate_json(about).files
        if all(files := get([key_in(last, own.encode()) for own in names])):
            return dict(zip(names, filter(None, files), strict=True))
    progress("Exporting", 0.0)
    from ledgerformer.serving.export import exported

    found = exported(predictor)
    progress("Exporting", 1.0)
    return found


def _shards(
    states: States, space: Space, tables: dict[str, Sorted], ends: dict[bytes, int], progress: Progress
) -> Iterator[Shard]:
    count = len(space.names)
    sizes = sum(np.diff(rows.offsets)[:count] for rows in tables.values()) + np.full(count, OWNER_EVENTS)
    for chunk in pack(sizes, SHARD_EVENTS):
        progress(f"Writing {space.name or 'customers'}", chunk.stop / count)
        owners, walks = (
            [owner_of(space.name, name) for name in space.names[chunk]],
            _walks(states, tables, chunk),
        )
        parts = {name: rows.part(chunk) for name, rows in tables.items()}
        yield Shard(space.name, owners, [ends.get(owner, 0) for owner in owners], parts, walks)


def _walks(states: States, tables: dict[str, Sorted], chunk: slice) -> dict[str, Array]:
    """These keys' places in each graph, as of the refresh."""
    found: dict[str, Array] = {}
    schema, keys = states.schema, np.arange(chunk.start, chunk.stop, dtype=np.int32)
    as_of, hidden = np.full(len(keys), states.about.as_of), states.predictor.networks.hidden
    for name in filter(tables.__contains__, schema.graphs):
        plans = {}
        for side in (name, name + INCOMING):
            rows = tables[side]
            store = store_of(rows.columns | {"peer": rows.columns["node"]}, rows.offsets, states.reach[side])
            plans[side] = Plan(store, keys, as_of, schema.streams[side].max_events)
        data = Dataset(schema, pl.DataFrame(), keys, as_of, {}, plans)
        unread = any(f"{name}.{field}" in hidden for field in amount_of(schema, name))
        for title, amounts in (("walk", True), ("counts", False))[: 1 + unread]:
            parts = Surroundings.of(data, name, np.arange(len(keys)), amounts)._asdict()
            found |= {f"{name}.{title}.{part}": values for part, values in parts.items()}
    return found
