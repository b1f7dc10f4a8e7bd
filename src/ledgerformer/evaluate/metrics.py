"""Metrics of a yes-or-no score, and paired intervals for any metrics, from resampling customers."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array

METRICS = ("roc_auc", "pr_auc", "ks", "brier")
RESAMPLES, FEWEST_RESAMPLES, RESAMPLED_ROWS = 500, 100, 30_000_000

# A score's metrics by name, under any weights of its rows. One that is undefined there is NaN.
Measure = Callable[[Array], dict[str, float]]


class Ranking:
    """A score, sorted once, so that its metrics under any weights take one pass."""

    def __init__(self, label: Array, score: Array) -> None:
        """A NaN label has no weight."""
        values, rank = np.unique(-score, return_inverse=True)
        # Neighbouring scores without a positive between them are one step of every curve.
        positive = np.bincount(rank, label == 1, len(values)) > 0
        step = np.cumsum(positive | np.append(True, positive[:-1]))
        self.size, self.errors = int(step.max(initial=0)), np.nan_to_num((score - label) ** 2)
        self.bins = np.where(label == label, step[rank] + (label == 1) * (self.size + 1), 0)

    def curve(self, weight: Array) -> tuple[Array, Array]:
        """The weight of negatives and of positives at or above each threshold, from (0, 0)."""
        steps = np.bincount(self.bins, weight, 2 * self.size + 2).reshape(2, -1)
        steps[0, 0] = 0
        return steps[0].cumsum(), steps[1].cumsum()

    def metrics(self, weight: Array) -> Array:
        """METRICS, or NaNs if one class has no weight."""
        false, true = self.curve(weight)
        if not (false[-1] and true[-1]):
            return np.full(len(METRICS), np.nan)
        recall, alarms = true / true[-1], false / false[-1]
        precision = true[1:] / np.maximum(true[1:] + false[1:], 1e-300)
        area, brier = np.trapezoid(recall, alarms), (self.errors * weight).sum() / (false[-1] + true[-1])
        return np.array([area, (np.diff(recall) * precision).sum(), np.abs(recall - alarms).max(), brier])

    def recalls(self, weight: Array, precision: float, rates: list[float]) -> list[float]:
        """The most recall at this precision or above, then that in each of these top shares of the rows."""
        false, true = self.curve(weight)
        found = [true[true >= precision * (true + false)].max()]
        found += [np.interp(rate * (true[-1] + false[-1]), true + false, true) for rate in rates]
        return [float(own / true[-1]) if true[-1] else np.nan for own in found]


def compare(
    measures: Mapping[str, Measure],
    weight: Array,
    customers: Array,
    baseline: str,
    seed: int,
    most: int = RESAMPLES,
) -> dict[str, Any]:
    """Each arm's metrics and its lift over the baseline, with 95% intervals.

    A customer's rows move together, and every arm gets the same resamples.
    """
    own, customer = np.unique(customers, return_inverse=True)
    with np.errstate(invalid="ignore", divide="ignore"):
        rng, names = np.random.default_rng(seed), list(measures[baseline](weight))

    def measured(weight: Array) -> Array:
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.array([list(measure(weight).values()) for measure in measures.values()])

    count = min(most, max(RESAMPLED_ROWS // len(weight), FEWEST_RESAMPLES))
    times = (np.bincount(rng.integers(len(own), size=len(own)), minlength=len(own)) for _ in range(count))
    values, draws = measured(weight), np.array([measured(weight * drawn[customer]) for drawn in times])
    base = list(measures).index(baseline)
    return {
        "arms": {arm: _intervals(names, values[at], draws[:, at]) for at, arm in enumerate(measures)},
        "lift": {
            arm: _intervals(names, values[at] - values[base], draws[:, at] - draws[:, base])
            for at, arm in enumerate(measures)
            if at != base
        },
    }


def defined(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if np.isfinite(value) else None


def _intervals(names: list[str], values: Array, draws: Array) -> dict[str, dict[str, float | None]]:
    found = {}
    for name, value, drawn in zip(names, values, draws.T, strict=True):
        ends = (
            np.quantile(drawn[np.isfinite(drawn)], [0.025, 0.975])
            if np.isfinite(drawn).any()
            else [value] * 2
        )
        figures = zip(("value", "low", "high"), (value, *ends), strict=True)
        found[name] = {key: float(own) if np.isfinite(value) else None for key, own in figures}
    return found
