"""An owner's state: their events, their profile, and what has been worked out from those."""

import hashlib
import json
from dataclasses import dataclass, field

import numpy as np
import polars as pl
import safetensors.numpy

from ledgerformer.data.arrays import Array
from ledgerformer.data.spans import Columns
from ledgerformer.data.store import reach_of
from ledgerformer.data.times import DAY, NEVER, day_start
from ledgerformer.data.tokeniser import Block
from ledgerformer.data.views import ONLY, Plan
from ledgerformer.features.graph import Surroundings
from ledgerformer.features.pyramid import extend
from ledgerformer.features.summaries import events_of
from ledgerformer.model.predictor import Predictor
from ledgerformer.serving.engine import Engine, Memory, Resumed
from ledgerformer.serving.intake import Intake
from ledgerformer.serving.ledger import added, copies, digest, marked, store_of, taken
from ledgerformer.serving.rows import Place, Row, Rows, block_of
from ledgerformer.serving.shelves import Entry, peer_of
from ledgerformer.serving.values import Refusal
from ledgerformer.spec.task import INCOMING

BLOCK_EVENTS = 128  # about so many are summed up in the smallest block that a state keeps
_KEY, _NO_INDEX = np.zeros(1, np.int32), pl.DataFrame()
_SINCE = np.array([-NEVER])


def version_of(predictor: Predictor) -> str:
    """The same for a model in memory and in its folder, in any release."""
    blend = predictor.blends[predictor.shipped]
    figures = [predictor.shipped, blend.trees, blend.network, blend.late, np.ravel(blend.intercept).tolist()]
    found = hashlib.sha256(json.dumps([*figures, predictor.trees.columns]).encode())
    for _, weight in sorted(predictor.networks.weights[0].items()):
        found.update(weight.tobytes())
    return found.hexdigest()[:16]


@dataclass
class State:
    upto: int = 0  # the entries of the owner's log that it has taken in
    ledgers: dict[str, Columns] = field(default_factory=dict)  # of the streams that have rows
    memory: Memory = field(default_factory=dict)


@dataclass(frozen=True)
class About:
    """What a refresh tells the service."""

    as_of: int
    streams: dict[str, Intake]
    protected: list[str]
    files: list[str]  # the engine's


class States:
    """Reads, extends and writes the states of one generation."""

    def __init__(self, predictor: Predictor, about: About, engine: Engine | None) -> None:
        self.predictor, self.schema, self.about, self.engine = predictor, predictor.schema, about, engine
        streams, self.version = self.schema.streams, version_of(predictor)
        self.rows = {
            name: Rows(name, streams[name], own, about.protected) for name, own in about.streams.items()
        }
        self.spaces = {name: own.key or "" for name, own in streams.items() if "attached" not in own.roles}
        self.reach = {name: reach_of(own.lookback) for name, own in streams.items()}
        self.empty = {name: self.tokenised(name, [], [], str) for name in streams}
        for rows in self.empty.values():
            del rows["origin"]
        self.words = {name: sorted(own.keys() - Block._fields) for name, own in self.empty.items()}
        self.blank = {name: block_of(own, [{}], ONLY, str) for name, own in self.schema.static.items()}

    def tokenised(
        self, name: str, rows: list[Row], others: list[str], place: Place, as_of: int = 0
    ) -> Columns:
        """`others` names the other end of each row of a graph."""
        reader = self.rows[name.removesuffix(INCOMING)]
        found = reader.columns(rows, place, as_of)
        if reader.other:
            found["peer"] = np.array([peer_of(own) for own in others], np.int64)[found["origin"]]
        return marked(as_seen(name, found), self.schema.streams[name])

    def add(self, state: State, name: str, new: Columns) -> None:
        if len(new["time"]):
            state.ledgers[name] = added(state.ledgers.get(name, self.empty[name]), new)

    def copies(self, state: State, name: str, new: Columns) -> tuple[Array, Array, Array]:
        return copies(state.ledgers.get(name, self.empty[name]), new)

    def catch_up(self, state: State, space: str, entries: list[Entry], upto: int) -> None:
        """Take in entries of the log. The nth copy of an event is left out if the state has n."""
        for name in (name for name, own in self.spaces.items() if own == space):
            if own := [entry for entry in entries if entry.stream == name]:
                new, copy = self.logged(name, own)
                held, before, _ = self.copies(state, name, new)
                named = new.get("id", 0 * held) != 0
                self.add(
                    state, name, taken(new, np.where(named, held + before == 0, (held < copy) | (copy == 0)))
                )
        state.upto = upto

    def logged(self, name: str, entries: list[Entry]) -> tuple[Columns, Array]:
        """The rows of those that can be read, and which copy of its event each is, or 0 if unknown."""
        rows, kept = [own.row for own in entries], np.arange(len(entries))
        try:
            new = self.tokenised(name, rows, [own.other for own in entries], str)
        except Refusal:
            mended = [self.rows[name.removesuffix(INCOMING)].mended(row) for row in rows]
            kept = np.flatnonzero([row is not None for row in mended])
            new = self.tokenised(
                name, [mended[at] or {} for at in kept], [entries[at].other for at in kept], str
            )
        new["origin"] = kept[new["origin"]]
        return new, np.array([own.copy * (own.model == self.version) for own in entries], np.int64)[
            new["origin"]
        ]

    def plan(self, state: State, name: str, as_of: Array) -> Plan:
        rows = state.ledgers.get(name, self.empty[name])
        store = store_of(rows, np.array([0, len(rows["time"])]), self.reach[name])
        plan = Plan(store, _KEY, as_of, self.schema.streams[name].max_events, _SINCE)
        if (kept := state.memory.get(f"{name}.kept")) is not None:
            cut, mark, floor = kept.tolist()
            if digest(plan, cut) == mark:
                plan.pyramid = state.memory[f"{name}.pyramid"], floor
        return plan

    def dataset(
        self, states: dict[str, State], as_of: int, static: dict[str, Block], attached: dict[str, Plan]
    ) -> Resumed:
        """`states` is by key space. What is not given is empty, or null."""
        times, nobody = np.array([as_of]), State()
        plans = {
            name: attached.get(name) or self.plan(states.get(self.spaces.get(name, "."), nobody), name, times)
            for name in self.schema.streams
        }

        def walker(name: str, rows: Array, amounts: bool) -> Surroundings:
            memory, title = (
                states.get(self.spaces[name], nobody).memory,
                f"{name}.{'walk' if amounts else 'counts'}",
            )
            if f"{title}.own" not in memory:
                return Surroundings.alone(len(rows))
            return Surroundings(
                *(memory[f"{title}.{part}"][None].repeat(len(rows), 0) for part in Surroundings._fields)
            )

        memory = states.get("", nobody).memory
        return Resumed(self.schema, _NO_INDEX, _KEY, times, self.blank | static, plans, walker, memory)

    def profile(self, state: State, as_of: int) -> Block:
        """The latest row before `as_of`, with its dates as days from then."""
        memory, tokeniser = state.memory, self.schema.static["profile"]
        if "profile.time" not in memory or not (row := memory["profile.time"].searchsorted(as_of)):
            return self.blank["profile"]
        codes, values, shares = (memory[f"profile.{part}"][row - 1 : row].copy() for part in Block._fields)
        dates = [at for at, own in enumerate(tokeniser.numbers) if own.clock]
        for at, moments in zip(dates, memory["profile.dates"][row - 1 : row].T, strict=True):
            tokeniser.numbers[at].encode((moments - as_of) / DAY, codes.T[at], values.T[at], shares.T[at])
        return Block(codes, values, shares)

    def renew(self, state: State, space: str, daily: bool = False) -> None:
        """Bring the checkpoints up to date. One that a late or corrected event has voided is replayed."""
        if not state.ledgers:
            return
        events = sum(len(rows["time"]) for rows in state.ledgers.values())
        if events < 2 * BLOCK_EVENTS and not (self.engine and self.engine.keeps(events)):
            return
        latest = max(int(rows["known"].max()) for rows in state.ledgers.values()) + 1
        data = self.dataset({space: state}, latest, {}, {})
        for name in state.ledgers:
            state.memory |= self._pyramid(name, data.plans[name])
        if self.engine and not space:
            state.memory |= self.engine.checkpoint(data)
            if daily and self.engine.design.backbone.encoder == "streams":
                zone = self.schema.request.clocks["time"].zone
                days = day_start(np.array([self.about.as_of]), zone) + np.array([DAY // 2, 3 * DAY // 2])
                state.memory |= self.engine.daily([self.dataset({space: state}, day, {}, {}) for day in days])

    def _pyramid(self, name: str, plan: Plan) -> Memory:
        view = plan.view(ONLY, ONLY)
        if len(view.rows) < 2 * BLOCK_EVENTS:
            return {}
        instants, form = plan.instants(view), self.predictor.trees.aggregates.history(self.schema, name).form
        fitting = max(BLOCK_EVENTS * len(instants.times) // len(view.rows), 1).bit_length() - 1
        old, floor = plan.pyramid or (np.empty((0, form.size)), fitting)
        # The last instant stays out, as more events may join it.
        blocks, done = int(instants.times.searchsorted(instants.times[-1])) >> floor, (len(old) + 1) // 2
        if blocks <= done:
            return {}
        kept = np.concatenate([old, np.zeros((2 * blocks - 1 - len(old), form.size))])
        extend(form, events_of(plan, view, instants, self.schema.streams[name].zone), 0, kept, floor, done)
        cut = int(instants.times[(blocks << floor) - 1]) + 1
        return {f"{name}.pyramid": kept, f"{name}.kept": np.array([cut, digest(plan, cut), floor])}

    def packed(self, state: State) -> bytes:
        arrays = state.memory | {"upto": np.array([state.upto])}
        for name, rows in state.ledgers.items():
            arrays[f"{name}.words"] = np.array([rows[own] for own in self.words[name]])
            arrays |= {f"{name}.{part}": rows[part] for part in Block._fields}
        return safetensors.numpy.save({name: np.ascontiguousarray(own) for name, own in arrays.items()})

    def unpacked(self, stored: bytes | None) -> State:
        if stored is None:
            return State()
        arrays, ledgers = safetensors.numpy.load(stored), {}
        for name, words in self.words.items():
            if (table := arrays.pop(f"{name}.words", None)) is not None:
                ledgers[name] = dict(zip(words, table, strict=True))
                ledgers[name] |= {part: arrays.pop(f"{name}.{part}") for part in Block._fields}
        return State(int(arrays.pop("upto")[0]), ledgers, arrays)


def as_seen(name: str, rows: Columns) -> Columns:
    """Its receiver sees a transfer without the sender's account, and keeps each sender's ids apart."""
    if not name.endswith(INCOMING):
        return rows
    return {role: own for role, own in rows.items() if role != "account"} | {"sender": rows["peer"]}
