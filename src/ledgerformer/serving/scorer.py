"""Scores for single decisions, from a store and whatever the request brings."""

import os
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from ledgerformer.data.source import fold
from ledgerformer.data.spans import Columns, TiedVersions
from ledgerformer.data.store import Store
from ledgerformer.data.times import iso
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import Plan
from ledgerformer.errors import InputError, suggest
from ledgerformer.explain.catalogue import Catalogue
from ledgerformer.explain.reasons import principal
from ledgerformer.explain.reference import Reference
from ledgerformer.explain.shares import shares_of
from ledgerformer.model.predictor import Predictor
from ledgerformer.nn.design import TOKENWISE
from ledgerformer.serving import shelves
from ledgerformer.serving.backends import Changes, Get, Unavailable, backend_of
from ledgerformer.serving.engine import Engine, Resumed
from ledgerformer.serving.forest import Forest
from ledgerformer.serving.ledger import taken
from ledgerformer.serving.rows import Row, block_of
from ledgerformer.serving.samples import AS_OF
from ledgerformer.serving.shelves import HEAD, Entry, Head, counter_key, entry_key, key_in, owner_of, serials
from ledgerformer.serving.states import About, State, States, version_of
from ledgerformer.serving.values import Refusal, cut_off_of, key_name, mapping, record, scalar
from ledgerformer.spec.task import INCOMING

MAX_EVENTS = 10_000  # in one request
Events = Mapping[str, Sequence[Mapping[str, Any]]]
Owner = tuple[str, str]  # a key space, and a name in it
_CONFLICT = "another row has this id and time, and differs. Send a correction with a later known_at."


class Generation(NamedTuple):
    head: bytes | None  # as it was when this was looked up
    name: str
    states: States


class Sent(NamedTuple):
    """A row of a request, as one of its owners sees it."""

    place: str
    row: Row
    other: str


class Scorer:
    """One object serves any number of threads."""

    def __init__(
        self,
        predictor: Predictor,
        reference: Reference | None,
        store: str | os.PathLike[str],
        catalogue: str | os.PathLike[str],
    ) -> None:
        self.version, self.schema, self.backend = version_of(predictor), predictor.schema, backend_of(store)
        self._reference, self._catalogue = reference, Catalogue(catalogue, predictor.schema)
        self._clock = self.schema.request.clocks["time"]
        self._streams = {fold(name): name for name in self.schema.declared}
        self.spaces = sorted({own.key for own in self.schema.streams.values() if own.shared and own.key})
        (head,) = self.backend.get([HEAD])
        if not (live := Head.read(head, self.backend.title).live):
            raise InputError(f"{self.backend.title}: there is no store. `refresh` writes one.")
        if (current := next(iter(live))) != self.version:
            raise InputError(
                f"{self.backend.title} was built for model {current}, and this is {self.version}. "
                "Run `refresh` with this one, which keeps the stored events."
            )
        late = predictor.late and Forest.of(predictor.late)
        self.predictor = replace(predictor, trees=Forest.of(predictor.trees), late=late)
        self._generation: Generation | None = None
        states = self._current(self.backend.get).states
        self.predictor = replace(self.predictor, engine=states.engine)
        self._answer(states.dataset({}, AS_OF, {}, {}), reference is not None)  # loads the compiled loops

    @property
    def states(self) -> States:
        return self._current(self.backend.get).states

    @property
    def explains(self) -> bool:
        return self._reference is not None

    @property
    def is_quick(self) -> bool:
        """Whether a plain score waits for no network connection, and takes a few milliseconds at most."""
        slow = self.predictor.engine and self.predictor.networks.design.backbone.encoder in TOKENWISE
        return self.backend.embedded and not (slow or self.predictor.surprise)

    def health(self) -> dict[str, str]:
        return {"status": "ok", "model": self.version, "refreshed": iso(self.states.about.as_of)}

    def score(
        self,
        key: Any,
        as_of: Any = None,
        *,
        features: Mapping[str, Any] | None = None,
        events: Events | None = None,
        keys: Mapping[str, Any] | None = None,
        profile: Mapping[str, Any] | None = None,
        reasons: bool = False,
    ) -> dict[str, Any]:
        """What `POST /v1/score` answers. `events` and `profile` count for this call only."""
        if not isinstance(reasons, bool):
            raise Refusal("reasons", "expected true or false.")
        cut_off = cut_off_of(self._clock, as_of)
        names = {"": key_name(scalar(key, "key"), "key", required=True)}
        given = record({} if keys is None else keys, "keys")
        for space in self.spaces:
            if space not in given:
                raise Refusal(f"keys.{space}", "the model reads this key's events. Send it, or null.")
            names[space] = key_name(given[space], f"keys.{space}")
        now = np.array([cut_off])
        static = {"examples": self._static("examples", "features", features, now)}
        generation, found = self._read(self.backend.get, [own for own in names.items() if own[1]])
        states, held = (
            generation.states,
            {space: found.get((space, own), State()) for space, own in names.items()},
        )
        if "profile" in self.schema.static:
            own = states.profile(held[""], cut_off) if profile is None else None
            static["profile"] = own or self._static("profile", "profile", profile, now)
        attached = {}
        for (name, (space, _)), sent in self._sorted(states, events, names).items():
            if name in states.spaces:
                states.add(held[space], name, self._new(states, held[space], name, sent)[0])
            else:
                attached[name] = self._attached(states, name, sent, now)
        return self._answer(states.dataset(held, cut_off, static, attached), reasons)

    def add(self, events: Events) -> dict[str, int]:
        """What `POST /v1/events` does. All rows are stored, or none."""
        groups = self._sorted((self._generation or self._current(self.backend.get)).states, events, None)
        stored: set[str] = set()

        def job(get: Get) -> Changes:
            generation, found = self._read(get, list({owner: None for _, owner in groups}))
            states, changes, firsts = generation.states, Changes(), {}
            stored.clear()
            for (name, owner), sent in groups.items():
                state, shelf = found[owner], owner_of(*owner)
                new, copy = self._new(states, state, name, sent)
                states.add(state, name, new)
                for at, which in dict(zip(new["origin"].tolist(), copy.tolist(), strict=True)).items():
                    dropped = sorted(states.rows[name.removesuffix(INCOMING)].barred)
                    nonce, (_, row, other) = secrets.token_hex(4), sent[at]
                    entry = Entry(name, *owner, other, row, which, self.version, dropped, nonce)
                    changes[entry_key(shelf, state.upto)], state.upto = bytes(entry), state.upto + 1
                    firsts[owner] = shelf
                    stored.add(sent[at].place)
            counters = get([counter_key(shelf) for shelf in firsts.values()])
            for (owner, shelf), counter in zip(firsts.items(), counters, strict=True):
                states.renew(found[owner], owner[0])
                changes[counter_key(shelf)] = shelves.counter_of(serials(counter).start, found[owner].upto)
                changes[key_in(generation.name, shelf)] = states.packed(found[owner])
            return changes

        self.backend.change(job)
        return {"stored": len(stored), "repeated": sum(map(len, events.values())) - len(stored)}

    def erase(self, key: Any, column: str | None = None) -> dict[str, bool]:
        """Delete a customer's state and events or, with `column`, those of another key such as a merchant."""
        if column is not None and fold(column) not in self.spaces:
            raise Refusal("column", f"the model's other keys are: {', '.join(self.spaces) or 'none'}.")
        shelf = owner_of(fold(column or ""), key_name(scalar(key, "key"), "key", required=True))
        found = {"deleted": False}

        def job(get: Get) -> Changes:
            stored, counter = get([HEAD, counter_key(shelf)])
            head = Head.read(stored, self.backend.title)
            keys = [counter_key(shelf), *(key_in(name, shelf) for name in head.generations)]
            found["deleted"] = any(get(keys))
            changes: Changes = dict.fromkeys([*keys, *(entry_key(shelf, at) for at in serials(counter))])
            if head.building:  # the refresh may have read the owner already
                changes[HEAD] = bytes(replace(head, erased=sorted({*head.erased, shelf.hex()})))
            return changes

        self.backend.change(job)
        return found

    def _answer(self, data: Resumed, reasons: bool) -> dict[str, Any]:
        predictor, arm = self.predictor, self.predictor.shipped
        columns = predictor.columns(predictor.blended(data, arm, "cpu"), arm)
        answer: dict[str, Any] = {name: own[0].item() for name, own in columns.items()}
        if reasons:
            if self._reference is None:
                raise Refusal("reasons", "this model was saved without a reference. Train it again.")
            (shares,) = shares_of(predictor, self._reference, data, "cpu")
            answer |= {
                "reasons": principal(shares, 0, self._catalogue),
                "reference": float(shares.reference[0]),
            }
            if predictor.target.task in ("multiclass", "multilabel"):
                answer["explains"] = predictor.target.names[shares.output[0]]
        return answer | {
            "as_of": iso(data.as_of[0]),
            "history": {name: int(plan.count[0]) for name, plan in data.plans.items()},
            "model": self.version,
        }

    def _static(self, table: str, field: str, given: Any, now: Any) -> Block:
        row, tokeniser = record({} if given is None else given, field), self.schema.static[table]
        for own in tokeniser.fields:
            if fold(own.name) not in row:
                raise Refusal(f"{field}.{own.name}", "the model reads this column. Send it, or null.")
        return block_of(tokeniser, [row], now, lambda _: field)

    def _sorted(
        self, states: States, events: Any, names: dict[str, str] | None
    ) -> dict[tuple[str, Owner], list[Sent]]:
        """A request's rows by stream and owner. With `names`, each must belong to one of those."""
        groups: dict[tuple[str, Owner], list[Sent]] = defaultdict(list)
        count = 0
        for given, rows in mapping({} if events is None and names else events, "events").items():
            if (name := self._streams.get(given)) is None:
                options = suggest(given[:64], self._streams.values()) if self._streams else "It reads none."
                raise Refusal("events", f"the model has no stream '{given[:64]}'. {options}")
            if not isinstance(rows, list | tuple):
                raise Refusal(f"events.{name}", "expected a list of rows.")
            if (count := count + len(rows)) > MAX_EVENTS:
                raise Refusal("events", f"a request has at most {MAX_EVENTS:,} rows. Split it.", 413)
            reader, space = states.rows[name], states.spaces.get(name)
            for at, row in enumerate(rows):
                place = f"events.{name}[{at}]"
                row = reader.checked(row, place)
                if space is None:
                    if names is None:
                        raise Refusal(
                            f"events.{name}", "attached rows belong to one decision. Send them with it."
                        )
                    groups[name, ("", "")].append(Sent(place, row, ""))
                    continue
                key, other = reader.ends(row, place)
                key = names[space] if names and reader.key not in row else key
                ends = [(name, key, other), (name + INCOMING, other, key)]
                ends = [end for end in ends if end[1] and (names is None or end[1] == names[space])]
                if not ends:
                    cause = "this row's key is not the request's." if names else "each row needs its key."
                    raise Refusal(f"{place}.{reader.spec.key}", cause)
                for stream, own, far in ends:
                    groups[stream, (space, own)].append(Sent(place, row, far))
        return groups

    def _new(self, states: States, state: State, name: str, sent: list[Sent]) -> tuple[Columns, Any]:
        """The rows that the state lacks, and which copy of its event each is. An id has only one."""
        new = states.tokenised(
            name, [own.row for own in sent], [own.other for own in sent], lambda at: sent[at].place
        )
        held, before, differs = states.copies(state, name, new)
        if "id" not in new:
            return new, held + before + 1
        if differs.any():
            raise Refusal(sent[new["origin"][differs.argmax()]].place, _CONFLICT, 409)
        fresh = (new["id"] == 0) | (held + before == 0)
        return taken(new, fresh), (held + before + 1)[fresh]

    def _attached(self, states: States, name: str, sent: list[Sent], now: Any) -> Plan:
        stream, key = self.schema.streams[name], np.zeros(1, np.int32)
        rows = states.rows[name].columns([own.row for own in sent], lambda at: sent[at].place, int(now[0]))
        block, index = Block(*map(rows.pop, Block._fields)), {"key": 0 * rows.pop("origin")}
        try:
            store = Store.build([(rows | index, block)], 1, stream.lookback, stream.zone, now)
        except TiedVersions:
            raise Refusal(f"events.{name}", _CONFLICT, 409) from None
        return Plan(store, key, now, stream.max_events)

    def _current(self, get: Get) -> Generation:
        while True:
            (head,) = get([HEAD])
            if (known := self._generation) and known.head == head:
                return known
            if (name := Head.read(head, self.backend.title).live.get(self.version)) is None:
                raise Unavailable(
                    f"{self.backend.title} holds nothing for this model any more. Run `refresh`."
                )
            if known and known.name == name:
                self._generation = known._replace(head=head)
            elif stored := get([key_in(name, shelves.ABOUT)])[0]:
                about, engine = TypeAdapter(About).validate_json(stored), known and known.states.engine
                if about.files and not engine:
                    files = get([key_in(name, own.encode()) for own in about.files])
                    if not all(files):
                        continue
                    engine = Engine(
                        self.predictor.networks, dict(zip(about.files, filter(None, files), strict=True))
                    )
                self._generation = Generation(head, name, States(self.predictor, about, engine or None))
            elif get([HEAD]) == [head]:
                raise Unavailable(f"{self.backend.title} is damaged. Run `refresh`.")

    def _read(self, get: Get, owners: list[Owner]) -> tuple[Generation, dict[Owner, State]]:
        """Their states, with all of their logs. It starts again if a refresh switches over meanwhile."""
        ids = [owner_of(*owner) for owner in owners]
        generation = self._generation or self._current(get)
        while True:
            head, *values = get(
                [HEAD, *(key for own in ids for key in (key_in(generation.name, own), counter_key(own)))]
            )
            found = {}
            for owner, own, stored, counter in zip(owners, ids, values[::2], values[1::2], strict=True):
                if head != generation.head:
                    break
                found[owner] = state = generation.states.unpacked(stored)
                if (log := serials(counter)).stop > state.upto:
                    head, *entries = get(
                        [HEAD, *(entry_key(own, at) for at in range(max(log.start, state.upto), log.stop))]
                    )
                    generation.states.catch_up(
                        state, owner[0], [Entry.read(own) for own in entries if own], log.stop
                    )
            if head == generation.head:
                return generation, found
            generation = self._current(get)
