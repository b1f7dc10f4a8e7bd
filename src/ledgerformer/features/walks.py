"""Compiled walks over a graph of transfers, as it stood at each cut-off.

Each step reads only a node's latest edges, so an example costs the same beside a hub as anywhere else.
"""

from typing import NamedTuple

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.data.times import DAY, NEVER
from ledgerformer.data.views import Limits, visible

EDGES, NEIGHBOURS = 32, 16  # for each node and direction
LONGEST_CYCLE, BRANCHES, VISITS = 6, 12, 200
ALIKE = 0.1  # amounts within this share of each other
NEAR = 7 * DAY

EDGE = ("transfers", "amount", "days_since", "mutual", "beside", "alike", "relay_days", "relay_change")
SUMMARY = ("count", "parties", "amount.mean", "amount.min", "amount.max", "days_since_last", "days_active")
PASSING = ("passed.1d", "passed.7d", "passed.28d", "held_days", "passed_alike", "net")
CYCLES = (*(f"cycles.{size}" for size in range(2, LONGEST_CYCLE + 1)), "cycle_days", "cycle_amount_spread")
EDGE_SIZE, SUMMARY_SIZE, PASSING_SIZE = len(EDGE), len(SUMMARY), len(PASSING)


class Side(NamedTuple):
    """The edges that leave each node, or those that reach it."""

    limits: Limits
    peer: Array
    values: Array
    amount: int  # the column of `values`, or -1


@compiled
def _edges(side: Side, node: int, as_of: int, rows: Array, out: Array) -> int:
    """Write a node's latest edges, newest first, as [days ago, peer, amount], and return how many."""
    count = visible(side.limits, node, as_of, -NEVER, len(rows), rows)[0]
    for i in range(count):
        amount = abs(side.values[rows[i], side.amount]) if side.amount >= 0 else 1.0
        out[i, 0], out[i, 1] = (as_of - side.limits.time[rows[i]]) / DAY, side.peer[rows[i]]
        out[i, 2] = amount if amount == amount else 0.0
    return count


@compiled
def _is_first(edges: Array, i: int) -> bool:
    for j in range(i):
        if edges[j, 1] == edges[i, 1]:
            return False
    return bool(edges[i, 1] >= 0)


@compiled
def _summarise(edges: Array, out: Array) -> None:
    out[0], out[1] = len(edges), 0
    total, least, most = 0.0, np.inf, 0.0
    for i in range(len(edges)):
        out[1] += _is_first(edges, i)
        total, least, most = total + edges[i, 2], min(least, edges[i, 2]), max(most, edges[i, 2])
    if len(edges):
        out[2], out[3], out[4] = total / len(edges), least, most
        out[5], out[6] = edges[0, 0], edges[-1, 0] - edges[0, 0]


@compiled
def _change(a: float, b: float) -> float:
    return abs(a - b) / max(a, b, 1e-30)


@compiled
def _relate(own: Array, back: Array, i: int, same: Array, onward: Array, sign: int, out: Array) -> None:
    """Edge `i` of `own`, beside the neighbour's edges that go the `same` way and those that go `onward`."""
    age, peer, amount = own[i, 0], own[i, 1], own[i, 2]
    out[0], out[1], out[2], out[3], out[4], out[5] = 0, 0, age, 0, 0, 0
    for j in range(len(own)):
        if own[j, 1] == peer:
            out[0], out[1] = out[0] + 1, out[1] + own[j, 2]
    for j in range(len(back)):
        out[3] += back[j, 1] == peer
    for j in range(len(same)):
        out[4] += abs(same[j, 0] - age) * DAY <= NEAR
        out[5] += _change(same[j, 2], amount) <= ALIKE
    for j in range(len(onward)):
        days = sign * (age - onward[j, 0])
        if days >= 0:
            out[6], out[7] = np.fmin(out[6], days), np.fmin(out[7], _change(onward[j, 2], amount))


@compiled
def _pass_through(sent: Array, received: Array, out: Array) -> None:
    """Each amount that leaves is matched to what came in last before it."""
    came, went = 0.0, 0.0
    out[0], out[1], out[2], out[4] = 0, 0, 0, 0
    left = np.empty(len(received))
    for j in range(len(received)):
        came, left[j] = came + received[j, 2], received[j, 2]
    held, passed = 0.0, 0.0
    for i in range(len(sent) - 1, -1, -1):
        owed, alike, went = sent[i, 2], False, went + sent[i, 2]
        for j in range(len(received)):
            days = received[j, 0] - sent[i, 0]
            if days >= 0:
                taken = min(owed, left[j])
                owed, left[j], held, passed = (
                    owed - taken,
                    left[j] - taken,
                    held + taken * days,
                    passed + taken,
                )
                for at, limit in enumerate((1, 7, 28)):
                    out[at] += taken * (days <= limit) / max(came, 1e-30)
                alike |= days * DAY <= NEAR and _change(sent[i, 2], received[j, 2]) <= ALIKE
        out[4] += alike
    out[3], out[5] = held / passed, (came - went) / (came + went)


@compiled
def _cycles(side: Side, node: int, as_of: int, received: Array, pays: Array, out: Array) -> None:
    """Count the cycles through `node` whose transfers are in time order from some member on.

    Around such a cycle, time runs backwards at most once. `pays` marks the senders of `received`.
    """
    rows, edges = np.empty(BRANCHES, np.int64), np.empty((BRANCHES, 3))
    # A path: its end, parent, edges and turns back; first, last, least and most age; least and most amount.
    paths = np.empty((VISITS * BRANCHES + 1, 10))
    paths[0, 0], paths[0, 1], paths[0, 2], paths[0, 3], paths[0, 4], paths[0, 5] = node, -1, 0, 0, 0, np.inf
    paths[0, 6], paths[0, 7], paths[0, 8], paths[0, 9] = np.inf, 0, np.inf, 0
    count = 1
    for size in range(LONGEST_CYCLE - 1):
        out[size] = 0
    for at in range(VISITS):
        if at == count or paths[at, 2] == LONGEST_CYCLE - 1:
            break
        for i in range(_edges(side, int(paths[at, 0]), as_of, rows, edges)):
            age, peer, amount, ancestor = edges[i, 0], edges[i, 1], edges[i, 2], at
            while ancestor >= 0 and paths[ancestor, 0] != peer:
                ancestor = int(paths[ancestor, 1])
            turns = paths[at, 3] + (age > paths[at, 5])
            first = paths[at, 4] if at else age
            if peer < 0 or ancestor >= 0 or turns + (turns > 0 and age < first) > 1:
                continue
            new, count = paths[count], count + 1
            new[0], new[1], new[2], new[3], new[4], new[5] = peer, at, paths[at, 2] + 1, turns, first, age
            new[6], new[7] = min(paths[at, 6], age), max(paths[at, 7], age)
            new[8], new[9] = min(paths[at, 8], amount), max(paths[at, 9], amount)
            for j in range(len(received) if pays[int(peer)] else 0):
                last = received[j, 0]
                if received[j, 1] == peer and turns + (last > age) + (first > last) <= 1:
                    out[int(new[2]) - 1] += 1
                    out[-2] = np.fmin(out[-2], max(new[7], last) - min(new[6], last))
                    least, most = min(new[8], received[j, 2]), max(new[9], received[j, 2])
                    out[-1] = np.fmin(out[-1], _change(least, most))


@compiled
def walk(sending: Side, receiving: Side, nodes: Array, as_of: Array, own: Array, around: Array) -> None:
    """Fill in `own` [examples, PASSING + CYCLES] and `around` [examples, 2, NEIGHBOURS, EDGE + 2 SUMMARY].

    Both start as NaN. Direction 0 is the neighbours that were paid, and 1 those that paid.
    """
    rows, mine, theirs = np.empty(EDGES, np.int64), np.empty((2, EDGES, 3)), np.empty((2, EDGES, 3))
    pays = np.zeros(len(sending.limits.offsets), np.bool_)
    for e in range(len(nodes)):
        sent = mine[0, : _edges(sending, nodes[e], as_of[e], rows, mine[0])]
        received = mine[1, : _edges(receiving, nodes[e], as_of[e], rows, mine[1])]
        _pass_through(sent, received, own[e])
        for j in range(len(received)):
            pays[int(received[j, 1])] = True
        _cycles(sending, nodes[e], as_of[e], received, pays, own[e, PASSING_SIZE:])
        for j in range(len(received)):
            pays[int(received[j, 1])] = False
        for direction in range(2):
            edges, back, count = (received, sent, 0) if direction else (sent, received, 0)
            for i in range(len(edges)):
                if count == NEIGHBOURS or edges[i, 1] == nodes[e] or not _is_first(edges, i):
                    continue
                peer, out, count = int(edges[i, 1]), around[e, direction, count], count + 1
                outgoing = theirs[0, : _edges(sending, peer, as_of[e], rows, theirs[0])]
                incoming = theirs[1, : _edges(receiving, peer, as_of[e], rows, theirs[1])]
                same, onward = (outgoing, incoming) if direction else (incoming, outgoing)
                _relate(edges, back, i, same, onward, 1 - 2 * direction, out)
                _summarise(outgoing, out[EDGE_SIZE:])
                _summarise(incoming, out[EDGE_SIZE + SUMMARY_SIZE :])
