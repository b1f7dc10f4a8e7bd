"""What a store holds under which key.

The *log* has each posted event as it came, and belongs to no model. A *generation* is what one refresh made
for one model: each owner's state, which says how much of their log it has taken in. So a state can always
be brought up to date, and a refresh needs no lock. The *head* names the live generations.
"""

import hashlib
import json
import struct
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from ledgerformer.errors import InputError

VERSION = 1
HEAD, ABOUT, GENERATIONS, COUNTERS = b"head", b"about", b"generation:", b"count:"
OWNER_BYTES = 16


def owner_of(space: str, name: str) -> bytes:
    """`space` is the column that the key is from, or empty for the customer."""
    return hashlib.blake2b(f"{space}\0{name}".encode(), digest_size=OWNER_BYTES).digest()


def peer_of(name: str) -> int:
    return int.from_bytes(owner_of("", name)[:8], "little") >> 1 if name else -1


def counter_key(owner: bytes) -> bytes:
    return COUNTERS + owner


def entry_key(owner: bytes, serial: int) -> bytes:
    return b"event:" + owner + struct.pack(">q", serial)


def serials(counter: bytes | None) -> range:
    """Of the entries that an owner's log may hold. Those that the tables have taken over are gone."""
    return range(*struct.unpack(">qq", counter)) if counter else range(0)


def counter_of(first: int, end: int) -> bytes:
    return struct.pack(">qq", first, end)


def key_in(generation: str, name: bytes) -> bytes:
    """`name` is an owner, or the name of something that all share."""
    return GENERATIONS + generation.encode() + b":" + name


class Entry(NamedTuple):
    """A posted event."""

    stream: str
    space: str
    key: str  # whose it is
    other: str  # its counterparty
    row: dict[str, Any]
    copy: int  # which of several identical events it is, so that tables that have it later can be told
    model: str  # by whose reading they were identical
    dropped: list[str]  # the columns that were kept out
    nonce: str  # tells it from an entry that gets its serial after the owner is erased

    @classmethod
    def read(cls, stored: bytes) -> "Entry":
        return cls(*json.loads(stored))

    def __bytes__(self) -> bytes:
        return json.dumps(self).encode()


@dataclass(frozen=True)
class Head:
    live: dict[str, str] = field(default_factory=dict)  # generations by model, the current one first
    building: str | None = None
    erased: list[str] = field(default_factory=list)  # the owners deleted since that one was begun
    filled: list[str] = field(default_factory=list)  # the tables that had rows at the last refresh
    trimmed: int | None = None  # the `as_of` of the last refresh that deleted entries from the log

    @classmethod
    def read(cls, stored: bytes | None, title: str) -> "Head":
        keys = json.loads(stored) if stored else {"version": VERSION}
        if (version := keys.pop("version")) != VERSION:
            raise InputError(
                f"{title}: format version {version}, and this release reads {VERSION}. Upgrade Ledgerformer."
            )
        return cls(**keys)

    def __bytes__(self) -> bytes:
        return json.dumps({"version": VERSION, **asdict(self)}).encode()

    @property
    def generations(self) -> list[str]:
        return [*self.live.values(), *filter(None, [self.building])]
