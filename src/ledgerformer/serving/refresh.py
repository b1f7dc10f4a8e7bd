"""The batch job that writes every owner's state, and then switches the store over to them."""

import logging
import os
import secrets
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from ledgerformer.data.arrays import Array, pack
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.views import Plan
from ledgerformer.errors import InputError
from ledgerformer.features.graph import Surroundings, amount_of
from ledgerformer.model.predictor import Predictor
from ledgerformer.progress import Progress
from ledgerformer.serving import shelves
from ledgerformer.serving.backends import Backend, Changes, Get, backend_of
from ledgerformer.serving.engine import Engine
from ledgerformer.serving.ledger import store_of
from ledgerformer.serving.scorer import version_of
from ledgerformer.serving.shelves import HEAD, Entry, Head, counter_key, entry_key, key_in, owner_of, serials
from ledgerformer.serving.states import About, State, States
from ledgerformer.serving.tables import Sorted, Space, intake_of
from ledgerformer.spec import Task
from ledgerformer.spec.task import INCOMING

log = logging.getLogger("ledgerformer")
WRITE_EVENTS, OWNER_EVENTS = (
    100_000,
    200,
)  # a write holds about so many events, of which an owner counts as so many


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


class Logged(NamedTuple):
    owner: bytes
    serial: int
    entry: Entry


def refresh(
    predictor: Predictor, task: Task, store: str | os.PathLike[str], as_of: int, progress: Progress
) -> Refreshed:
    version, name = version_of(predictor), secrets.token_hex(6)
    streams = {own: intake_of(own, task.streams[own]) for own in predictor.schema.declared}
    backend = backend_of(store, create=True)
    backend.require_lasting()
    files = _networks(backend, predictor, version, progress)
    about = About(as_of, streams, task.protected, list(files))
    states = States(predictor, about, Engine(predictor.networks, files) if files else None)

    def begin(get: Get) -> Changes:
        return {HEAD: bytes(Head(Head.read(get([HEAD])[0], backend.title).live, name))}

    def switch(get: Get) -> Changes:
        head = Head.read(get([HEAD])[0], backend.title)
        if head.building != name:
            raise InputError(f"{backend.title}: a later refresh has begun, so this one stops.")
        # A service of the model before goes on, until this model's next refresh.
        before = {model: own for model, own in list(head.live.items())[:1] if model != version}
        erased = (key_in(name, bytes.fromhex(owner)) for owner in head.erased)
        return dict.fromkeys(erased) | {HEAD: bytes(Head({version: name} | before))}

    backend.change(begin)
    try:
        shared = files | {"about": TypeAdapter(About).dump_json(about)}
        _put(backend, {key_in(name, title.encode()): own for title, own in shared.items()})
        ends, logged = _read_log(backend)
        owners, events, absorbed = 0, 0, []
        for space in sorted({"", *states.spaces.values()}):
            progress("Reading", 0.0)
            own = [
                each for each in logged if each.entry.space == space == states.spaces.get(each.entry.stream)
            ]
            tables = Space(task, states, space, [each.entry for each in own])
            ledgers, profile = dict(tables.streams()), tables.profile()
            progress("Reading", 1.0)
            for written, done in _states(states, space, tables.names, ledgers, profile, ends):
                _put(backend, {key_in(name, owner): state for owner, state in written.items()})
                owners += len(written)
                progress(f"Writing {space or 'customers'}", done)
            events += sum(int(rows.offsets[-1]) for title, rows in ledgers.items() if title in states.rows)
            absorbed += [each for each, found in zip(own, tables.absorbed, strict=True) if found]
        backend.change(switch)
    except BaseException:
        _give_up(backend, name)
        raise
    if len(_clear(backend).live) == 1:
        _trim(backend, name, absorbed, logged, ends)
    posted = [
        [each for each in own if not each.entry.stream.endswith(INCOMING)] for own in (logged, absorbed)
    ]
    if unread := sum(states.spaces.get(each.entry.stream) != each.entry.space for each in posted[0]):
        log.warning(
            "%d stored events are of a stream or a key that this model does not read. They are kept.", unread
        )
    return Refreshed(version, owners, events, len(posted[0]) - len(posted[1]), len(posted[1]))


def _networks(backend: Backend, predictor: Predictor, version: str, progress: Progress) -> dict[str, bytes]:
    """Those of this model's last refresh, or else new ones. Only the latter need torch."""
    blend = predictor.blends[predictor.shipped]
    if not (blend.network or blend.late):
        return {}
    last = Head.read(backend.get([HEAD])[0], backend.title).live.get(version)
    if last and (about := backend.get([key_in(last, b"about")])[0]):
        names = TypeAdapter(About).validate_json(about).files
        if all(files := backend.get([key_in(last, own.encode()) for own in names])):
            return dict(zip(names, filter(None, files), strict=True))
    progress("Exporting", 0.0)
    from ledgerformer.serving.export import exported

    found = exported(predictor)
    progress("Exporting", 1.0)
    return found


def _put(backend: Backend, changes: Changes) -> None:
    backend.change(lambda _: changes)


def _read_log(backend: Backend) -> tuple[dict[bytes, int], list[Logged]]:
    """Where each owner's log ends, and its entries up to there. Whatever comes later, a request takes in."""
    ends: dict[bytes, int] = {}
    logged = []
    for page in backend.scan(shelves.COUNTERS):
        owners = [key.removeprefix(shelves.COUNTERS) for key in page]
        logs = {
            owner: serials(own)
            for owner, own in zip(owners, backend.get(page), strict=True)
            if owner not in ends
        }
        ends |= {owner: own.stop for owner, own in logs.items()}
        places = [(owner, serial) for owner, own in logs.items() for serial in own]
        entries = backend.get([entry_key(*place) for place in places])
        logged += [Logged(*place, Entry.read(own)) for place, own in zip(places, entries, strict=True) if own]
    return ends, logged


def _states(
    states: States,
    space: str,
    names: pl.Series,
    ledgers: dict[str, Sorted],
    profile: Sorted | None,
    ends: dict[bytes, int],
) -> Iterator[tuple[dict[bytes, bytes], float]]:
    """Some owners' packed states at a time, with the share of all that is done."""
    sizes = sum(np.diff(rows.offsets)[:-1] for rows in ledgers.values()) + np.full(len(names), OWNER_EVENTS)
    for chunk in pack(sizes, WRITE_EVENTS):
        keys, written = np.arange(chunk.start, chunk.stop, dtype=np.int32), {}
        walks = _walks(states, ledgers, keys)
        for at, (key, name) in enumerate(zip(keys.tolist(), names[chunk], strict=True)):
            owner, own = owner_of(space, name), {title: rows.of(key) for title, rows in ledgers.items()}
            state = State(
                ends.get(owner, 0), {title: rows for title, rows in own.items() if len(rows["time"])}
            )
            if profile and len((rows := profile.of(key))["time"]):
                state.memory |= {f"profile.{part}": values for part, values in rows.items()}
            if state.ledgers or state.memory:
                state.memory |= {title: values[at] for title, values in walks.items()}
                states.renew(state, space, daily=True)
                written[owner] = states.packed(state)
        yield written, chunk.stop / len(names)


def _walks(states: States, ledgers: dict[str, Sorted], keys: Array) -> dict[str, Array]:
    """These keys' places in each graph, as of the refresh."""
    found: dict[str, Array] = {}
    schema, as_of = states.schema, np.full(len(keys), states.about.as_of)
    for name in filter(ledgers.__contains__, schema.graphs):
        plans = {}
        for side in (name, name + INCOMING):
            rows = ledgers[side]
            store = store_of(rows.columns | {"peer": rows.columns["node"]}, rows.offsets, states.reach[side])
            plans[side] = Plan(store, keys, as_of, schema.streams[side].max_events)
        data, hidden = (
            Dataset(schema, pl.DataFrame(), keys, as_of, {}, plans),
            states.predictor.networks.hidden,
        )
        unread = any(f"{name}.{field}" in hidden for field in amount_of(schema, name))
        for title, amounts in (("walk", True), ("counts", False))[: 1 + unread]:
            parts = Surroundings.of(data, name, np.arange(len(keys)), amounts)._asdict()
            found |= {f"{name}.{title}.{part}": values for part, values in parts.items()}
    return found


def _give_up(backend: Backend, name: str) -> None:
    def job(get: Get) -> Changes:
        head = Head.read(get([HEAD])[0], backend.title)
        return {HEAD: bytes(replace(head, building=None, erased=[]))} if head.building == name else {}

    backend.change(job)
    _clear(backend)


def _clear(backend: Backend) -> Head:
    """Delete the generations that are not live, those of a refresh that was killed among them."""
    head = Head()
    for page in backend.scan(shelves.GENERATIONS):
        head = Head.read(
            backend.get([HEAD])[0], backend.title
        )  # after the page, so it knows all that are on it
        if dead := [
            key for key in page if not key.startswith(tuple(key_in(own, b"") for own in head.generations))
        ]:
            _put(backend, dict.fromkeys(dead))
    return head


def _trim(
    backend: Backend, name: str, absorbed: list[Logged], logged: list[Logged], ends: dict[bytes, int]
) -> None:
    """Delete the entries that the tables have taken over."""
    gone: dict[bytes, Changes] = defaultdict(dict)
    firsts = dict(ends)
    for owner, serial, entry in absorbed:
        gone[owner][entry_key(owner, serial)] = bytes(entry)
    for owner, serial, _ in logged:
        if entry_key(owner, serial) not in gone.get(owner, ()):
            firsts[owner] = min(firsts[owner], serial)
    owners = list(gone)
    for start in range(0, len(owners), 200):

        def job(get: Get, some: list[bytes] = owners[start : start + 200]) -> Changes:
            changes = Changes()
            if Head.read(get([HEAD])[0], backend.title).generations != [name]:
                return changes  # a later refresh may count on them
            for owner in some:
                counter, *entries = get([counter_key(owner), *gone[owner]])
                if entries == list(gone[owner].values()):  # else the owner was erased meanwhile
                    changes |= dict.fromkeys(gone[owner])
                    changes[counter_key(owner)] = shelves.counter_of(firsts[owner], serials(counter).stop)
            return changes

        backend.change(job)
