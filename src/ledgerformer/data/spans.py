"""When each row of a stream starts and stops being seen."""

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.data.times import DAY, NEVER, SECOND, after

Columns = dict[str, Array]  # of some rows: their `key`, and the values of the stream's roles


class TiedVersions(Exception):
    """Nothing says which of a key's rows with one id is the latest."""

    def __init__(self, key: int) -> None:
        self.key = key


def latest_of(rows: Columns, *roles: str) -> Array:
    return np.asarray(np.maximum.reduce([rows[role] for role in roles if role in rows]))


def lifetimes(rows: Columns, lookback: str | None, zone: str) -> Columns:
    """`known` and `until`, of rows that nothing replaces."""
    until = after(rows["time"], lookback, zone) if lookback else np.full(len(rows["time"]), NEVER)
    return {"known": latest_of(rows, "time", "known_at", "snapshot"), "until": until}


def turn_of(rows: Columns) -> Array:
    """What orders the versions of an id. One with only a date counts from that day's start, so that a
    correction on that day follows it.
    """
    time, arrival = rows["time"], rows.get("known_at", rows["time"])
    return np.asarray(arrival - ((arrival == time) & ((time + 1) % (15 * 60 * SECOND) == 0)) * (DAY - 1))


def replaced(rows: Columns) -> Array:
    """When a correction or a newer pull takes each row's place."""
    until = np.full(len(rows["time"]), NEVER)
    pull = [rows[role] for role in ("key", "snapshot") if role in rows]
    if "id" in rows:
        # A version ends when the next is known, even if that one dates the event later still.
        time, arrival = rows["time"], rows.get("known_at", rows["time"])
        turn = [turn_of(rows), time, rows.get("sequence", time)]
        order = np.lexsort([*pull, rows["id"], *turn][::-1])
        follows = _as_next([*pull, rows["id"]], order) & (rows["id"][order[1:]] != 0)
        if len(tied := order[1:][follows & _as_next(turn, order) & ~_as_next([rows["content"]], order)]):
            raise TiedVersions(int(rows["key"][tied[0]]))
        until[order[:-1][follows]] = arrival[order[1:][follows]]
    if "snapshot" in rows and len(until):
        order = np.lexsort(pull[::-1])
        opens = np.append(True, ~_as_next(pull, order))
        arrives = np.minimum.reduceat(latest_of(rows, "known_at", "snapshot")[order], np.flatnonzero(opens))
        until[order] = np.minimum(
            until[order], _newer(rows["key"][order[opens]].astype(np.int64), arrives)[opens.cumsum() - 1]
        )
    return until


def _as_next(columns: list[Array], order: Array) -> Array:
    """For each row in this order but the last: whether the next one has the same values."""
    return np.asarray(np.logical_and.reduce([own[order[1:]] == own[order[:-1]] for own in columns]))


@compiled
def _newer(keys: Array, arrives: Array) -> Array:
    """For pulls in order: when the first of their key's later ones arrived."""
    found = np.full(len(keys), NEVER)
    for at in range(len(keys) - 2, -1, -1):
        if keys[at] == keys[at + 1]:
            found[at] = min(found[at + 1], arrives[at + 1])
    return found
