"""Examples with some of their raw inputs swapped for the typical applicant's, as a dataset to score.

A *player* is one input that can be swapped: a field, the times of a stream's events, or a place in a graph.
Fields and times come apart: values are dealt to the events from the newest back, and repeat if they run out.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array, offsets_of
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.data.store import Store
from ledgerformer.data.times import NEVER
from ledgerformer.data.tokeniser import Block, Tokeniser
from ledgerformer.data.views import Plan
from ledgerformer.explain.reference import CYCLE, Reference, block_of, habits_of
from ledgerformer.features.graph import Surroundings

TIMING, GRAPH = "(timing)", "(graph)"


class Player(NamedTuple):
    table: str
    field: str


def players_of(schema: Schema) -> list[Player]:
    players = []
    for table, tokeniser in schema.tokenisers.items():
        extra = [TIMING] * (table in schema.streams) + [GRAPH] * (table in schema.graphs)
        players += [Player(table, name) for name in (*(field.name for field in tokeniser.fields), *extra)]
    return players


class Variants:
    def __init__(self, data: Dataset, reference: Reference) -> None:
        self.data, self.reference, self.players = data, reference, players_of(data.schema)
        self.views = {name: data.view(name) for name in data.plans}
        self.habits = {name: habits_of(data, name, view) for name, view in self.views.items()}
        self.typical = {
            name: block_of(tokeniser, reference.fields[name], CYCLE if name in data.plans else 1)
            for name, tokeniser in data.schema.tokenisers.items()
        }

    def of(self, example: Array, kept: Array) -> Dataset:
        """A row for each `example`, which has its own inputs where `kept` [rows, players] is true."""
        data, static, plans = self.data, {}, {}
        for name, tokeniser in data.schema.tokenisers.items():
            first = next((at for at, player in enumerate(self.players) if player.table == name), 0)
            own = kept[:, first : first + len(tokeniser.fields) + (name in data.plans)]
            if name in data.plans:
                plans[name] = self._plan(name, example, own)
            else:
                each = np.arange(len(example))
                static[name] = _mixed(
                    tokeniser, own, each, data.static[name], example, self.typical[name], 0 * each
                )

        def walker(name: str, rows: Array, amounts: bool) -> tuple[Array, Array]:
            distinct, back = np.unique(example[rows], return_inverse=True)
            found, has = (
                Surroundings.of(data, name, distinct, amounts),
                kept[rows, self.players.index(Player(name, GRAPH))],
            )
            own, around = found.own[back], found.around[back]
            own[~has], around[~has] = self.reference.places[name].surroundings
            return own, around

        return Dataset(data.schema, pl.DataFrame(), example, data.as_of[example], static, plans, walker)

    def _plan(self, name: str, example: Array, kept: Array) -> Plan:
        """Rows with the same events share a key, so that they are read once."""
        plan, view, rhythm = self.data.plans[name], self.views[name], self.reference.rhythms[name]
        store, stream, as_of = plan.store, self.data.schema.streams[name], plan.as_of[example]
        fields, timed = kept[:, :-1] & (plan.count[example] > 0)[:, None], kept[:, -1]
        who = np.where(timed | fields.any(1), example, -1)
        contents = np.column_stack([as_of, who, timed, np.packbits(fields, 1)])
        _, heads, key = np.unique(contents.view(f"V{8 * contents.shape[1]}")[:, 0], True, True)
        own, timed = example[heads], timed[heads]
        counts = np.where(timed, plan.count[own], len(rhythm.ages))
        back, rows = _dealt(view.rows, view.end[own], plan.count[own], counts)
        content = np.repeat(np.arange(len(heads)), counts)
        tokeniser, timed = stream.layout.tokeniser, timed[content]
        block = _mixed(tokeniser, fields[heads], content, store.block, rows, self.typical[name], back % CYCLE)
        clock = stream.layout.clocks["time"]
        times = np.zeros(len(rows), np.int64)
        times[~timed] = rhythm.times(
            as_of[heads][content[~timed]], rhythm.ages[back[~timed]], clock.zone, clock.date_only
        )

        def column(values: Array | None, others: Array) -> Array | None:
            if values is None:
                return None
            found = others.astype(values.dtype)
            found[timed] = values[rows[timed]]
            return found

        mixed = Store(
            offsets_of(counts),
            time=np.asarray(column(store.time, times)),
            known=np.asarray(column(store.known, times)),
            until=np.full(len(rows), NEVER),
            sequence=column(store.sequence, 0 * back),
            account=column(store.account, 2 * (back % rhythm.accounts + 1)),
            peer=column(store.peer, back % rhythm.peers),
            block=block,
            reach=NEVER,
        )
        return Plan(mixed, key.astype(np.int32), as_of, None)


def _mixed(
    tokeniser: Tokeniser, kept: Array, sets: Array, own: Block, rows: Array, typical: Block, turns: Array
) -> Block:
    """Each row has the fields `kept[sets]` of `own[rows]`, and the others of `typical[turns]`."""
    slots = kept.take(np.repeat(np.arange(kept.shape[1]), [field.slots for field in tokeniser.fields]), 1)
    return Block(*(_picked(slots, sets, a, rows, b, turns) for a, b in zip(own, typical, strict=True)))


@compiled
def _picked(kept: Array, sets: Array, own: Array, rows: Array, typical: Array, turns: Array) -> Array:
    out = np.empty((len(rows), own.shape[1]), own.dtype)
    for at in range(len(rows)):
        which, row, turn = np.uint64(sets[at]), np.uint64(rows[at]), np.uint64(turns[at])
        for slot in range(own.shape[1]):
            out[at, slot] = own[row, slot] if kept[which, slot] else typical[turn, slot]
    return out


@compiled
def _dealt(rows: Array, ends: Array, seen: Array, counts: Array) -> tuple[Array, Array]:
    """For each event of some histories: how many follow it, and the row that its own values are from."""
    back, found, at = np.empty(counts.sum(), np.int64), np.zeros(counts.sum(), np.int64), 0
    for history in range(len(counts)):
        for later in range(counts[history] - 1, -1, -1):
            back[at] = later
            if seen[history]:
                found[at] = rows[
                    ends[history] - 1 - (later if later < seen[history] else later % seen[history])
                ]
            at += 1
    return back, found
