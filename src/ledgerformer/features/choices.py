"""What the aggregates learn from a sample of training rows: their windows, and the categories to follow."""

from collections.abc import Iterator

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.fields import FIRST, Category
from ledgerformer.data.times import HOUR
from ledgerformer.data.views import Plan, View
from ledgerformer.features.scans import EVER, code_counts, window_starts
from ledgerformer.features.summaries import MAX_LEVELS

# Whole weeks, so that weekly habits do not jitter, and such that they hold a steady number of month ends.
LADDER = [1, 6, *(24 * days for days in (1, 3, 7, 14, 28, 56, 84, 168, 364, 728))]  # in hours
MAX_WINDOWS = 5
SAMPLE_EXAMPLES, SAMPLE_EVENTS = 8_000, 2_000_000
FOLLOWED, SURE = 4, 5.0  # categories of a field, shared among the labels; and standard errors to count


def _samples(data: Dataset, rows: Array) -> Iterator[tuple[str, Plan, View, Array]]:
    for name, plan in data.plans.items():
        runs, keys = data.runs[name], np.unique(plan.keys[rows])
        spread = rows[np.isin(plan.keys[rows], keys[:: -(-len(rows) // SAMPLE_EXAMPLES)])]
        sample = runs.chunks(spread, SAMPLE_EVENTS, 2 * SAMPLE_EXAMPLES)[0]
        yield name, plan, plan.view(sample, runs.arrange(sample)[1]), sample


def windows_of(data: Dataset, rows: Array) -> dict[str, list[int]]:
    """Each stream's windows in hours."""
    return {name: _windows(plan, view, sample) for name, plan, view, sample in _samples(data, rows)}


def _windows(plan: Plan, view: View, examples: Array) -> list[int]:
    """The rungs of the ladder that tell these examples something new."""
    times = plan.store.time[view.rows]
    windows = np.array([*(hours * HOUR for hours in LADDER), EVER])
    starts = window_starts(times, view.starts[view.run], view.end, plan.as_of[examples], windows)
    starts = starts[starts[:, -1] < view.end]
    chosen, previous = [], view.end[view.end > view.starts[view.run]]
    for at, hours in enumerate(LADDER if len(starts) else []):
        # Of rungs that hold the same events, the longest is the least sensitive to when the cut-off falls.
        new, short, last = (
            (starts[:, at] != other).mean() for other in (previous, starts[:, -1], starts[:, at + 1])
        )
        if new > 0.08 and short > 0.08 and last > 0.005:
            chosen.append(hours)
            previous = starts[:, at]
    keep = np.linspace(0, len(chosen) - 1, min(len(chosen), MAX_WINDOWS)).round().astype(int)
    return [chosen[at] for at in keep] or [24 * 28]


def followed_of(data: Dataset, rows: Array, labels: Array) -> dict[str, list[int]]:
    """By stream.field, the codes whose share of a history goes most clearly with one of `labels` [rows, n].

    Only a field's commonest values are counted otherwise. A customer is one draw, so chance picks none.
    """
    last = len(rows) - 1 - np.unique(data.customers[rows][::-1], return_index=True)[1]
    place, followed = np.full(len(data), -1), {}
    place[rows[last]] = last
    for name, plan, view, sample in _samples(data, rows[last]):
        tokeniser, first = data.schema.tokenisers[name], view.starts[view.run]
        for field, slots in zip(tokeniser.fields, tokeniser.slots, strict=True):
            if not (isinstance(field, Category) and len(field.values) > MAX_LEVELS):
                continue
            codes = plan.store.block.codes[view.rows, slots.start].astype(np.int32)
            level = np.maximum(np.arange(field.size) - FIRST, -1)
            counts = code_counts(codes, level, len(field.values), first[:, None].copy(), view.end)[0][0]
            shares = np.sqrt(counts / np.maximum(view.end - first, 1))
            evidence = np.abs(_standard(shares) @ _standard(labels[place[sample]].T).T) / len(sample) ** 0.5
            best = np.argsort(-evidence, 0, kind="stable")[: max(FOLLOWED // labels.shape[1], 1)]
            if len(clear := np.unique(best[np.take_along_axis(evidence, best, 0) > SURE])):
                followed[f"{name}.{field.name}"] = (clear + FIRST).tolist()
    return followed


def _standard(values: Array) -> Array:
    """Each row with mean 0 and spread 1, and 0 for NaN."""
    known = values == values
    values = np.nan_to_num(
        values - np.nansum(values, 1, keepdims=True) / np.maximum(known.sum(1), 1)[:, None]
    )
    return np.asarray(values / (values.std(1, keepdims=True) + 1e-12))
