"""Monitoring: each period's scores, inputs, volumes and outcomes, against those of training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import FIRST, NULL, OTHER, PAD, Field, Number, Text
from ledgerformer.data.times import DAY, HOUR, NEVER, months_of
from ledgerformer.data.views import Plan
from ledgerformer.evaluate.metrics import compare
from ledgerformer.evaluate.stability import binned, has_shifted, periods_of, psi, score_edges
from ledgerformer.evaluate.tasks.judge import LOWER_IS_BETTER, Judge
from ledgerformer.features.scans import recent_counts

UNSEEN, VOLUME, RATE = 0.1, 2.0, 1.5  # alerts: a rise in share, and two factors either way
FEWEST = 30  # customers that an alert needs
LEVELS, STEP, SAMPLE_ROWS, RECENT = 12, 3, 100_000, 28 * DAY
MOST_MONTHS = 120


class Cell(NamedTuple):
    period: str
    input: str
    measure: str
    value: float
    expected: float
    rows: int
    alert: bool


def _bins(field: Field, codes: Array) -> Array:
    """Null, zero or rare, special codes and common values have a bin each. Others share theirs with a few."""
    if isinstance(field, Number):
        first = FIRST + len(field.special)
        own, step = codes[:, 0], 1 if field.discrete else STEP
        return np.where(own < first, own, first + (own - first) // step)
    every = np.arange(field.size)
    table = np.where(every < FIRST, every, FIRST + LEVELS + every % LEVELS)
    common = field.common[:LEVELS] if isinstance(field, Text) else every[FIRST : FIRST + LEVELS]
    table[common], table[PAD] = FIRST + np.arange(len(common)), FIRST + 2 * LEVELS
    return np.asarray(table[codes].min(1))  # a text goes by its most telling word


def _tables(data: Dataset) -> Iterator[tuple[str, Array, Array, Array]]:
    """Each table's codes, times and keys: for each example, or each event that any sees, as it arrived."""
    for name, block in data.static.items():
        yield name, block.codes, data.as_of, data.customers
    for name, stream in data.schema.declared.items():
        plan = data.plans[name]
        store, seen = plan.store, np.zeros(len(plan.store.time), bool)
        for chunk in data.runs[name].chunks(np.arange(len(data)), 10 * SAMPLE_ROWS, SAMPLE_ROWS):
            seen[plan.view(chunk, data.runs[name].arrange(chunk)[1]).rows] = True
        keys = np.searchsorted(store.offsets, np.flatnonzero(seen), side="right") - 1
        times = _cut_offs(plan)[keys] if "attached" in stream.roles else store.known[seen]
        yield name, store.block.codes[seen], times, keys


def _cut_offs(plan: Plan) -> Array:
    """Each key's latest. The last place is for examples without one."""
    latest = np.full(len(plan.store.offsets), -NEVER)
    np.maximum.at(latest, plan.keys, plan.as_of)
    return latest


def _recent(data: Dataset, name: str, window: int) -> Array:
    """How many events each example has in the window before its cut-off."""
    plan, counts = data.plans[name], np.zeros(len(data))
    for chunk in data.runs[name].chunks(np.arange(len(data)), 10 * SAMPLE_ROWS, SAMPLE_ROWS):
        view = plan.view(chunk, data.runs[name].arrange(chunk)[1])
        counts[chunk] = recent_counts(plan, view, data.as_of[chunk], window)
    return counts


def _counts(field: Field, codes: Array) -> Array:
    return np.bincount(
        _bins(field, codes), minlength=FIRST + max(2 * LEVELS + 1, field.size * isinstance(field, Number))
    )


@dataclass(frozen=True)
class Baseline:
    """Counts over the training examples."""

    edges: list[float]
    scores: list[int]
    fields: dict[str, list[int]]  # by table.field
    volumes: dict[str, tuple[int, float]]  # by stream: a window, and an example's mean count of events in it
    keys: dict[str, int]  # by table: how many had rows
    latest: int  # the last cut-off

    @classmethod
    def of(cls, data: Dataset, scores: Array, windows: dict[str, list[int]]) -> "Baseline":
        fields, keys, edges = {}, {}, score_edges(scores)
        for name, codes, _, owners in _tables(data):
            tokeniser, keys[name] = data.schema.tokenisers[name], len(np.unique(owners))
            for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
                fields[f"{name}.{field.name}"] = _counts(field, codes[:, slots]).tolist()
        # A month, unless the stream is so slow that its shortest window is longer.
        spans = {name: max(min(windows[name]) * HOUR, RECENT) for name in data.schema.declared}
        volumes = {name: (span, float(_recent(data, name, span).mean())) for name, span in spans.items()}
        return cls(edges, binned(scores, edges).tolist(), fields, volumes, keys, int(data.as_of.max()))

    def drift(self, data: Dataset, scores: Array, every: str) -> Iterator[Cell]:
        """Events count in the period in which they became known, from training's end or the first cut-off."""
        zone, start = data.schema.request.clocks["time"].zone, min(self.latest, data.as_of.min() - 31 * DAY)
        recent = {name: _recent(data, name, window) for name, (window, _) in self.volumes.items()}
        for period, rows in _by_period(data.as_of, zone, every):
            count = len(np.unique(data.customers[rows]))
            yield _shift(
                period,
                "score",
                np.array(self.scores),
                binned(scores[rows], self.edges),
                [self.keys["examples"], count],
            )
            for name, (_, usual) in self.volumes.items():
                mean, error = recent[name][rows].mean(), (max(recent[name][rows].var(), usual) / count) ** 0.5
                odd = not usual / VOLUME <= mean <= usual * VOLUME and abs(mean - usual) > 4 * error
                yield Cell(period, name, "volume", float(mean), usual, len(rows), odd and count >= FEWEST)
        for name, codes, times, owners in _tables(data):
            late = np.flatnonzero(times >= start)
            for period, rows in _by_period(times[late], zone, every):
                yield from self._fields(
                    data, name, period, codes[late[rows]], len(np.unique(owners[late[rows]]))
                )
            if name in data.plans:
                yield from self._outages(data, name, times, start)

    def _fields(self, data: Dataset, name: str, period: str, codes: Array, count: int) -> Iterator[Cell]:
        tokeniser = data.schema.tokenisers[name]
        for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
            title = f"{name}.{field.name}"
            expected, found = np.array(self.fields[title]), _counts(field, codes[:, slots])
            if not expected.any():
                continue
            shift = _shift(period, title, expected, found, [self.keys[name], count])
            ageing = name in data.static and getattr(field, "clock", None)  # a fixed date moves by itself
            yield shift._replace(alert=False) if ageing else shift
            for measure, code in {"missing": NULL, "unseen": OTHER}.items():
                was, now = (float(part[code] / part.sum()) for part in (expected, found))
                odd = now - was > max(UNSEEN, 4 * (was * (1 - was) / count) ** 0.5) and count >= FEWEST
                if code == NULL or field.kind == "category":
                    yield Cell(period, title, measure, now, was, len(codes), odd)

    def _outages(self, data: Dataset, name: str, times: Array, start: int) -> Iterator[Cell]:
        """Each whole month's events for a customer, against those of the month before and the month after."""
        stream, ends = data.schema.streams[name], _cut_offs(data.plans[name])[:-1]
        if stream.lookback or stream.max_events or {"attached", "snapshot"} & {*stream.roles}:
            return
        months, last = (months_of(own, stream.zone) for own in (times, ends[ends > -NEVER]))
        first = months_of(np.array([start]), stream.zone)[0]
        for month in np.arange(first, last.max(initial=first))[-MOST_MONTHS:]:
            rates = [
                (months == own).sum() / max((last > own).sum(), 1) for own in (month - 1, month, month + 1)
            ]
            usual, count = (
                min(rates[0], rates[2] if (last > month + 1).any() else np.inf),
                int((last > month).sum()),
            )
            odd = (
                rates[1] < usual / VOLUME and usual * count >= FEWEST and self.volumes[name][0] <= 2 * RECENT
            )
            yield Cell(str(month), name, "events", float(rates[1]), float(usual), count, odd)


def _by_period(times: Array, zone: str, every: str) -> Iterator[tuple[str, Array]]:
    names, period = periods_of(times, zone, every)
    return zip(
        names, np.split(np.argsort(period, kind="stable"), np.bincount(period).cumsum()[:-1]), strict=False
    )


def _shift(period: str, name: str, expected: Array, found: Array, customers: list[int]) -> Cell:
    alert = customers[1] >= FEWEST and has_shifted(expected, found, customers)
    return Cell(period, name, "psi", psi(expected, found), 0.0, int(found.sum()), alert)


def performance(
    data: Dataset,
    rows: Array,
    values: Array,
    judge_of: Callable[[Array], Judge],
    report: dict[str, Any],
    every: str,
) -> Iterator[Cell]:
    """Of the matured `rows`. An alert is a leading metric whose interval lies wholly beyond the report's."""
    for period, at in _by_period(data.as_of[rows], data.schema.request.clocks["time"].zone, every):
        own, judge = rows[at], judge_of(rows[at])
        lead, measures = next(iter(judge.titles)), {"": judge.measure(values[own])}
        now, was = (
            compare(measures, judge.weight, data.customers[own], "", 0, 200)["arms"][""][lead],
            report["arms"][report["shipped"]][lead],
        )
        if None not in (now["value"], was["value"]):
            worse = now["low"] > was["high"] if lead in LOWER_IS_BETTER else now["high"] < was["low"]
            yield Cell(
                period, "outcome", lead, now["value"], was["value"], len(own), worse and len(own) >= FEWEST
            )
        if judge.target.task in ("binary", "survival"):
            expected = float(np.average(values[own, 0], weights=judge.weight))
            rate = judge.observed(float(np.average(judge.label[:, 0], weights=judge.weight)))
            odd = (
                not expected / RATE <= rate <= expected * RATE
                and abs(rate - expected) > 4 * (expected / len(own)) ** 0.5
            )
            yield Cell(period, "outcome", "bad_rate", rate, expected, len(own), odd and len(own) >= FEWEST)
