"""Monitoring: each period's scores, inputs, volumes and outcomes, against those of training."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import chi2

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import FIRST, NULL, OTHER, PAD, Field, Number
from ledgerformer.data.times import DAY, HOUR
from ledgerformer.evaluate.metrics import compare
from ledgerformer.evaluate.stability import binned, periods_of, psi, score_edges
from ledgerformer.evaluate.tasks.judge import LOWER_IS_BETTER, Judge
from ledgerformer.features.scans import window_starts

PSI, UNSEEN, VOLUME, RATE = (
    0.25,
    0.1,
    2.0,
    1.5,
)  # alerts: an index, a rise in share, and two factors either way
CHANCE, FEWEST = 1e-4, 30  # that noise gives an alert for one figure; and the rows that a figure needs
LEVELS, STEP, SAMPLE_ROWS, RECENT = 12, 3, 100_000, 28 * DAY


class Cell(NamedTuple):
    period: str
    input: str
    measure: str
    value: float
    expected: float
    rows: int
    alert: bool


def _bins(field: Field, codes: Array) -> Array:
    """A bin for null, for zero or rare, each special code or common value, and every few quantiles."""
    if isinstance(field, Number):
        first = FIRST + len(field.special)
        return np.where(codes < first, codes, first + (codes - first) // (1 if field.discrete else STEP))[
            :, 0
        ]
    table = np.minimum(np.arange(field.size), FIRST + LEVELS)
    if field.kind == "text":  # by its first telling word
        table = np.where(np.arange(field.size) < FIRST, table, FIRST + LEVELS)
        table[field.common[:LEVELS]] = FIRST + np.arange(len(field.common[:LEVELS]))
    table[PAD] = FIRST + LEVELS
    return np.asarray(table[codes].min(1))


def _tables(data: Dataset) -> Iterator[tuple[str, Array, Array]]:
    """Each table's codes and their times: one row for each example, or for each event that any sees."""
    for name, block in data.static.items():
        yield name, block.codes, data.as_of
    for name in data.schema.declared:
        store, seen = data.plans[name].store, np.zeros(len(data.plans[name].store.time), bool)
        for chunk in data.runs[name].chunks(np.arange(len(data)), 10 * SAMPLE_ROWS, SAMPLE_ROWS):
            seen[data.plans[name].view(chunk, data.runs[name].arrange(chunk)[1]).rows] = True
        yield name, store.block.codes[seen], store.time[seen]


def _recent(data: Dataset, name: str, window: int) -> Array:
    """How many events each example has in the window before its cut-off."""
    plan, counts = data.plans[name], np.zeros(len(data))
    for chunk in data.runs[name].chunks(np.arange(len(data)), 10 * SAMPLE_ROWS, SAMPLE_ROWS):
        view = plan.view(chunk, data.runs[name].arrange(chunk)[1])
        times, first = plan.store.time[view.rows], view.starts[view.run]
        counts[chunk] = (
            view.end - window_starts(times, first, view.end, data.as_of[chunk], np.array([window]))[:, 0]
        )
    return counts


def _counts(field: Field, codes: Array) -> Array:
    return np.bincount(
        _bins(field, codes), minlength=FIRST + max(LEVELS + 1, field.size * isinstance(field, Number))
    )


@dataclass(frozen=True)
class Baseline:
    """Counts over the training examples."""

    edges: list[float]
    scores: list[int]
    fields: dict[str, list[int]]  # by table.field
    volumes: dict[str, tuple[int, float]]  # by stream: a window, and an example's mean count of events in it
    latest: int  # the last cut-off

    @classmethod
    def of(cls, data: Dataset, scores: Array, windows: dict[str, list[int]]) -> "Baseline":
        fields, edges = {}, score_edges(scores)
        for name, codes, _ in _tables(data):
            tokeniser = data.schema.tokenisers[name]
            for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
                fields[f"{name}.{field.name}"] = _counts(field, codes[:, slots]).tolist()
        # A month, unless the stream is so slow that its shortest window is longer.
        spans = {name: max(min(windows[name]) * HOUR, RECENT) for name in data.schema.declared}
        volumes = {name: (span, float(_recent(data, name, span).mean())) for name, span in spans.items()}
        return cls(edges, binned(scores, edges).tolist(), fields, volumes, int(data.as_of.max()))

    def drift(self, data: Dataset, scores: Array, every: str) -> Iterator[Cell]:
        """Events count in the period in which they happened, from training's end or the first cut-off."""
        zone, start = data.schema.request.clocks["time"].zone, min(self.latest, data.as_of.min() - 31 * DAY)
        recent = {name: _recent(data, name, window) for name, (window, _) in self.volumes.items()}
        for period, rows in _by_period(data.as_of, zone, every):
            yield _shift(period, "score", np.array(self.scores), binned(scores[rows], self.edges))
            for name, (_, usual) in self.volumes.items():
                mean, error = (
                    recent[name][rows].mean(),
                    (max(recent[name][rows].var(), usual) / len(rows)) ** 0.5,
                )
                odd = not usual / VOLUME <= mean <= usual * VOLUME and abs(mean - usual) > 4 * error
                yield Cell(period, name, "volume", float(mean), usual, len(rows), odd and len(rows) >= FEWEST)
        for name, codes, times in _tables(data):
            tokeniser, late = data.schema.tokenisers[name], times >= start
            for period, rows in _by_period(times[late], zone, every):
                own = codes[np.flatnonzero(late)[rows]]
                for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
                    title = f"{name}.{field.name}"
                    expected, found = np.array(self.fields[title]), _counts(field, own[:, slots])
                    if not expected.any():
                        continue
                    yield _shift(period, title, expected, found)
                    for measure, code in {
                        "missing": NULL,
                        **({"unseen": OTHER} if field.kind == "category" else {}),
                    }.items():
                        was, now = (float(part[code] / part.sum()) for part in (expected, found))
                        odd = now - was > max(UNSEEN, 4 * (was * (1 - was) / len(rows)) ** 0.5)
                        yield Cell(period, title, measure, now, was, len(rows), odd and len(rows) >= FEWEST)


def _by_period(times: Array, zone: str, every: str) -> Iterator[tuple[str, Array]]:
    names, period = periods_of(times, zone, every)
    return zip(
        names, np.split(np.argsort(period, kind="stable"), np.bincount(period).cumsum()[:-1]), strict=False
    )


def _shift(period: str, name: str, expected: Array, found: Array) -> Cell:
    """Few rows give a large PSI by chance, so an alert also needs it to be beyond that."""
    value, rows, bins = psi(expected, found), int(found.sum()), int(((expected + found) > 0).sum())
    noise = chi2.isf(CHANCE, max(bins - 1, 1)) * (1 / rows + 1 / expected.sum())
    return Cell(period, name, "psi", value, 0.0, rows, bool(value > max(PSI, noise) and rows >= FEWEST))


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
