"""One key's rows of one stream, in the order and with the spans that a whole table would give."""

from dataclasses import dataclass

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import StreamSchema
from ledgerformer.data.spans import Columns, lifetimes, replaced, turn_of
from ledgerformer.data.store import Store, fingerprint
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import Plan

_PLACING = ("time", "known_at", "snapshot", "id", "sequence")  # with an id, these say which version a row is


@dataclass(frozen=True)
class Marked(Store):
    marks: Array  # a hash of all that each row holds


def marked(rows: Columns, stream: StreamSchema) -> Columns:
    """With each row's `content`, its `mark`, and its span if nothing replaces it. All roles become int64."""
    rows = rows | {"content": fingerprint(rows["codes"], rows["values"].view(np.uint32))}
    rows |= {name: rows[name].view(np.int64) for name in ("content", "id", "account") if name in rows}
    words = np.array([rows[name] for name in (*_PLACING, "content", "account", "peer") if name in rows])
    return rows | lifetimes(rows, stream.lookback, stream.zone) | {"mark": _hashed(words)}


def identities(rows: Columns) -> Array:
    """Equal for two rows that are copies of one event, or that claim to be the same version of an id."""
    if "id" not in rows:
        return rows["mark"]
    places = [rows[name] for name in ("time", "snapshot", "id", "sequence", "sender") if name in rows]
    named = _hashed(np.array([turn_of(rows), *places]))
    return np.where(rows["id"] == 0, rows["mark"], named)


def earlier_alike(words: Array) -> Array:
    """For each word, how many equal ones come before it."""
    order = words.argsort(kind="stable")
    return np.asarray(order.argsort() - words[order].searchsorted(words))


def taken(rows: Columns, at: Array | slice) -> Columns:
    return {name: own[at] for name, own in rows.items()}


def sort_keys(rows: Columns) -> list[Array]:
    """As a store orders its rows, in which hashes have no sign."""
    names = ("time", "sequence", "content", "account", "node" if "node" in rows else "peer")
    return [
        rows[name].view(np.uint64) if name in names[2:4] else rows[name] for name in names if name in rows
    ]


def copies(old: Columns, new: Columns) -> tuple[Array, Array, Array]:
    """For each new row: the old ones of its identity, the new ones before it, and if one of those differs."""
    time = old["time"]
    start, end = time.searchsorted(new["time"].min()), time.searchsorted(new["time"].max(), side="right")
    near = taken(old, slice(start, end))
    ids, marks = (
        np.concatenate(own) for own in ((identities(near), identities(new)), (near["mark"], new["mark"]))
    )
    order = ids.argsort(kind="stable")
    first = ids[order].searchsorted(ids[end - start :])
    rank = order.argsort()[end - start :] - first
    held = np.sort(ids[: end - start])
    count = held.searchsorted(ids[end - start :], side="right") - held.searchsorted(ids[end - start :])
    return count, rank - count, marks[order[first]] != new["mark"]


def added(old: Columns, new: Columns) -> Columns:
    """Sorting starts at the earliest new row, and only the versions of its ids get new spans."""
    count = len(old["time"])
    rows = {name: np.concatenate([own, new[name]]) for name, own in old.items()}
    if "snapshot" in rows or "id" in rows:
        near = np.arange(len(rows["time"])) if "snapshot" in rows else _among(rows["id"], np.sort(new["id"]))
        if len(near) > 1:
            own = {name: rows[name][near] for name in (*_PLACING, "content") if name in rows}
            own["key"] = rows["sender"][near] if "sender" in rows else 0 * near  # an id belongs to its sender
            rows["until"][near] = np.minimum(rows["until"][near], replaced(own))
    start = int(old["time"].searchsorted(new["time"].min()))
    if start < count or len(new["time"]) > 1:
        order = start + np.lexsort([own[start:] for own in sort_keys(rows)[::-1]])
        for values in rows.values():
            values[start:] = values[order]
    return rows


def store_of(rows: Columns, offsets: Array, reach: int) -> Marked:
    account = rows["account"].view(np.uint64) if "account" in rows else None
    times, block = (
        (rows["time"], rows["known"], rows["until"]),
        Block(rows["codes"], rows["values"], rows["shares"]),
    )
    return Marked(
        offsets, *times, rows.get("sequence"), account, rows.get("peer"), block, reach, rows["mark"]
    )


def digest(plan: Plan, cut: int) -> int:
    """Of the rows before `cut` that a lone example sees. A checkpoint holds while this does."""
    view = plan.view(plan.anchor, plan.anchor)
    marks = plan.store.marks if isinstance(plan.store, Marked) else plan.store.time
    return _digest(plan.store.time, marks, view.rows, cut)


@compiled
def _digest(time: Array, marks: Array, rows: Array, cut: int) -> int:
    total = 0
    for row in rows:
        if time[row] >= cut:
            break
        total += marks[row]
    return total


@compiled
def _hashed(words: Array) -> Array:
    hashes = np.zeros(words.shape[1], np.uint64)
    for column in words:
        for at in range(len(hashes)):
            bits = (hashes[at] ^ np.uint64(column[at])) * np.uint64(0xBF58476D1CE4E5B9) + np.uint64(1)
            bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
            hashes[at] = bits ^ (bits >> np.uint64(32))
    return hashes.view(np.int64)


@compiled
def _among(ids: Array, wanted: Array) -> Array:
    found, count = np.empty(len(ids), np.int64), 0
    for at in range(len(ids)):
        if ids[at] and wanted[min(np.searchsorted(wanted, ids[at]), len(wanted) - 1)] == ids[at]:
            found[count], count = at, count + 1
    return found[:count]
