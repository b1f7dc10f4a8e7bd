"""A refresh's steps in the store: begin a generation, read the log, switch over, and clear up."""

import secrets
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from ledgerformer.data.times import iso
from ledgerformer.errors import InputError
from ledgerformer.serving import shelves
from ledgerformer.serving.backends import Backend, Changes, Get
from ledgerformer.serving.shelves import HEAD, Entry, Head, counter_key, entry_key, key_in, serials

TRIMMED_OWNERS = 200  # in one write


class Logged(NamedTuple):
    owner: bytes
    serial: int
    entry: Entry


class Building:
    """A new generation. Beginning one stops any other that is being built."""

    def __init__(self, backend: Backend, model: str, as_of: int) -> None:
        self.backend, self.model, self.as_of, self.name = backend, model, as_of, secrets.token_hex(6)

        def begin(get: Get) -> Changes:
            self.before = head = self._head(get)
            if head.trimmed is not None and as_of < head.trimmed:
                raise InputError(
                    f"{backend.title} leaves posted events up to {iso(head.trimmed)} to the "
                    "tables, so an earlier --as-of would lose them. Give a later one, or use a new store."
                )
            return {HEAD: bytes(replace(head, building=self.name, erased=[]))}

        backend.change(begin)

    def put(self, values: dict[bytes, bytes]) -> None:
        self.backend.change(lambda _: {key_in(self.name, name): own for name, own in values.items()})

    def read_log(self) -> tuple[dict[bytes, int], list[Logged]]:
        """Where each owner's log ends, and its entries up to there. A request takes in what comes later."""
        ends: dict[bytes, int] = {}
        logged = []
        for page in self.backend.scan(shelves.COUNTERS):
            owners = [key.removeprefix(shelves.COUNTERS) for key in page]
            counters = zip(owners, self.backend.get(page), strict=True)
            logs = {
                owner: serials(own) for owner, own in counters if owner not in ends
            }  # Redis may repeat one
            ends |= {owner: own.stop for owner, own in logs.items()}
            places = [(owner, serial) for owner, own in logs.items() for serial in own]
            entries = zip(places, self.backend.get([entry_key(*place) for place in places]), strict=True)
            logged += [Logged(*place, Entry.read(own)) for place, own in entries if own]
        return ends, logged

    def switch(self, filled: list[str]) -> None:
        """`filled` names the tables that have rows."""

        def job(get: Get) -> Changes:
            if (head := self._head(get)).building != self.name:
                raise InputError(f"{self.backend.title}: a later refresh has begun, so this one stops.")
            # A service of the model before goes on, until this model's next refresh.
            before = {model: own for model, own in list(head.live.items())[:1] if model != self.model}
            erased = (key_in(self.name, bytes.fromhex(owner)) for owner in head.erased)
            head = Head({self.model: self.name} | before, filled=filled, trimmed=head.trimmed)
            return dict.fromkeys(erased) | {HEAD: bytes(head)}

        self.backend.change(job)

    def end(self) -> None:
        """Delete the generations that are not live: this one if it failed, and any that was cut short."""

        def job(get: Get) -> Changes:
            head = self._head(get)
            return (
                {HEAD: bytes(replace(head, building=None, erased=[]))} if head.building == self.name else {}
            )

        self.backend.change(job)
        for page in self.backend.scan(shelves.GENERATIONS):
            # Read after the page, so that it knows every generation on it.
            wanted = tuple(key_in(own, b"") for own in self._head(self.backend.get).generations)
            if dead := Changes.fromkeys(key for key in page if not key.startswith(wanted)):
                self.backend.change(lambda _: dead)

    def trim(self, absorbed: list[Logged], logged: list[Logged], ends: dict[bytes, int]) -> None:
        """Delete the entries that the tables have taken over."""
        gone: dict[bytes, Changes] = defaultdict(dict)
        firsts = dict(ends)
        for owner, serial, entry in absorbed:
            gone[owner][entry_key(owner, serial)] = bytes(entry)
        for owner, serial, _ in logged:
            if entry_key(owner, serial) not in gone.get(owner, ()):
                firsts[owner] = min(firsts[owner], serial)

        def job(get: Get) -> Changes:
            if (head := self._head(get)).generations != [self.name]:
                return {}  # the model before, or a later refresh, may count on them
            changes: Changes = {HEAD: bytes(replace(head, trimmed=self.as_of))}
            for owner in owners[start : start + TRIMMED_OWNERS]:
                counter, *entries = get([counter_key(owner), *gone[owner]])
                if entries == list(gone[owner].values()):  # else the owner was erased meanwhile
                    changes |= dict.fromkeys(gone[owner])
                    changes[counter_key(owner)] = shelves.counter_of(firsts[owner], serials(counter).stop)
            return changes

        owners = list(gone)
        for start in range(0, len(owners), TRIMMED_OWNERS):  # noqa: B007
            self.backend.change(job)

    def _head(self, get: Get) -> Head:
        return Head.read(get([HEAD])[0], self.backend.title)
