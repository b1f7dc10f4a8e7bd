"""A stream's tokenised events on disk, sorted by key and time, each with the span in which it is seen."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl

from ledgerformer.cluster import each
from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array, mixed, offsets_of, pack, ranges
from ledgerformer.data.sorting import CHUNK_ROWS, end_to_end, sharded
from ledgerformer.data.spans import lifetimes, replaced
from ledgerformer.data.times import DAY, NEVER, after, length_of
from ledgerformer.data.tokeniser import Block
from ledgerformer.spec import TrainOptions

COLUMNS = ("time", "known", "until", "sequence", "account", "peer")
HERE = TrainOptions()  # without workers
JUST_AFTER = 3  # days after a cut-off in which a row may have been fetched for it


@dataclass(frozen=True)
class Store:
    """Row r is seen by an example of its key when `known[r] < as_of <= until[r]`."""

    offsets: Array  # [keys + 1]
    time: Array
    known: Array
    until: Array
    sequence: Array | None
    account: Array | None  # a hash; 0 for none
    peer: Array | None  # the key at the other end; -1 for none
    block: Block
    reach: int  # no row is seen for longer than this after its time

    @classmethod
    def build(
        cls,
        batches: Iterable[tuple[dict[str, Array], Block]],
        keys: int,
        lookback: str | None,
        zone: str,
        attached: Array | None = None,
        options: TrainOptions = HERE,
    ) -> "Store":
        """`attached` gives each key's cut-off, for rows that it sees whatever their time."""
        counts, shards = sharded((index | block._asdict() for index, block in batches), keys)
        job = partial(_sorted, lookback=lookback, zone=zone, attached=attached)
        return cls.of(end_to_end(each(options, job, shards)) | {"offsets": offsets_of(counts)}, lookback)

    @classmethod
    def of(cls, arrays: Mapping[str, Array], lookback: str | None) -> "Store":
        return cls(
            arrays["offsets"],
            time=arrays["time"],
            known=arrays["known"],
            until=arrays["until"],
            sequence=arrays.get("sequence"),
            account=arrays.get("account"),
            peer=arrays.get("peer"),
            block=Block(*(arrays[name] for name in Block._fields)),
            reach=reach_of(lookback),
        )

    @property
    def columns(self) -> dict[str, Array]:
        """The arrays that have an entry for each row."""
        present = {name: own for name in COLUMNS if (own := getattr(self, name)) is not None}
        return present | self.block._asdict()

    def only(self, keys: Array) -> "Store":
        """A copy with these keys alone, numbered in this order."""
        starts, counts = self.offsets[keys], self.offsets[keys + 1] - self.offsets[keys]
        rows = (ranges(starts[some], counts[some]) for some in pack(counts, CHUNK_ROWS) or [slice(0, 0)])
        kept = end_to_end({name: own.take(at, axis=0) for name, own in self.columns.items()} for at in rows)
        return replace(Store.of(kept | {"offsets": offsets_of(counts)}, None), reach=self.reach)

    def mirrored(self) -> "Store":
        """The same rows under the keys at their other end, each seen for as long as it is at this one."""
        peer, keys = self.peer, len(self.offsets) - 1
        assert peer is not None

        def batches() -> Iterator[tuple[dict[str, Array], Block]]:
            for start in range(0, max(len(peer), 1), CHUNK_ROWS):
                rows = start + np.flatnonzero(peer[start : start + CHUNK_ROWS] >= 0)
                key = (np.searchsorted(self.offsets, rows, side="right") - 1).astype(peer.dtype)
                own = {"time": self.time, "known": self.known, "until": self.until, "sequence": self.sequence}
                index = {name: values[rows] for name, values in own.items() if values is not None}
                # The last key holds the rows that name no sender.
                yield (
                    index | {"key": peer[rows], "peer": np.where(key < keys - 1, key, -1)},
                    self.block.take(rows),
                )

        return replace(Store.build(batches(), keys, None, "UTC"), reach=self.reach)

    @cached_property
    def longest(self) -> int:
        """The most rows of one key."""
        return int(np.diff(self.offsets).max(initial=0))

    def accounts(self, rows: Array, runs: Array) -> tuple[Array, Array]:
        """For each row of these runs: where its account's first row is, and its previous one or -1."""
        assert self.account is not None
        return _follow(self.account[rows], runs)

    def counterparties(self, rows: Array, runs: Array) -> tuple[Array, Array]:
        assert self.peer is not None
        return _follow(mixed(self.peer[rows].astype(np.uint64)), runs)


def _sorted(
    raw: dict[str, Array], lookback: str | None, zone: str, attached: Array | None
) -> dict[str, Array]:
    """All rows of some keys in order, with their spans."""
    table = pl.DataFrame({name: raw[name] for name in raw.keys() - Block._fields})
    content = fingerprint(raw["codes"], raw["values"].view(np.uint32))
    table = table.with_columns(content=content, row=np.arange(len(table)))
    order = [name for name in ("key", "time", "sequence", "content", "account", "peer") if name in table]
    if attached is not None:
        table = _seen_whole(table, attached, lookback, zone)
    elif "until" not in raw:
        table = _with_spans(table, lookback, zone)
    table = table.sort(order)
    block = {name: raw[name].take(table["row"].to_numpy(), axis=0) for name in Block._fields}
    return {name: table[name].to_numpy() for name in COLUMNS if name in table} | block


@compiled
def _follow(accounts: Array, runs: Array) -> tuple[Array, Array]:
    opened, previous = np.arange(len(accounts)), np.full(len(accounts), -1)
    for run in range(len(runs) - 1):
        size = 2 * (runs[run + 1] - runs[run]) + 1
        latest = np.full(size, -1)  # a hash table of each account's latest row
        for row in range(runs[run], runs[run + 1]):
            at = np.int64(accounts[row] >> np.uint64(1)) % size
            while latest[at] >= 0 and accounts[latest[at]] != accounts[row]:
                at = (at + 1) % size
            if latest[at] >= 0:
                opened[row], previous[row] = opened[latest[at]], latest[at]
            latest[at] = row
    return opened, previous


def reach_of(lookback: str | None) -> int:
    return length_of(lookback) + 5 * DAY if lookback else NEVER


def _seen_whole(table: pl.DataFrame, cut_offs: Array, lookback: str | None, zone: str) -> pl.DataFrame:
    """Each row's last version counts, and a row from after the cut-off counts as from just before it."""
    # Unless that is a new pull, or a restatement, from days after both the decision and the first one.
    table = table.with_columns(cut_off=cut_offs[table["key"].to_numpy()])
    for role, within in (("snapshot", ["key"]), ("id", ["key", "id"])):
        if role in table.columns:
            arrival = pl.col(
                role if role == "snapshot" else "known_at" if "known_at" in table.columns else "time"
            )
            timely = arrival <= pl.max_horizontal("cut_off", arrival.min().over(within)) + JUST_AFTER * DAY
            table = table.filter(timely | (pl.col(within[-1]) == 0) & (role == "id"))
    table = _with_spans(table, None, zone)
    time = np.minimum(table["time"].to_numpy(), table["cut_off"].to_numpy() - 1)
    expiry = after(time, lookback, zone) if lookback else NEVER
    return table.with_columns(time=time, known=time, until=np.where(table["until"] < NEVER, time, expiry))


def _with_spans(table: pl.DataFrame, lookback: str | None, zone: str) -> pl.DataFrame:
    """Add `known` and `until`. A look-back, a correction and a newer pull each end a row's span."""
    rows = {column.name: column.to_numpy() for column in table}
    spans = lifetimes(rows, lookback, zone)
    return table.with_columns(known=spans["known"], until=np.minimum(spans["until"], replaced(rows)))


@compiled
def fingerprint(codes: Array, bits: Array) -> Array:
    """A hash of each row's inputs, which gives tied rows an order that no file can change."""
    hashes = np.empty(len(codes), np.uint64)
    for row in range(len(codes)):
        state = np.uint64(0)
        for at in range(codes.shape[1]):
            word = np.uint64(codes[row, at]) << np.uint64(32)
            if at < bits.shape[1]:
                word |= np.uint64(bits[row, at])
            state = (state ^ word ^ (state >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        hashes[row] = state
    return hashes
