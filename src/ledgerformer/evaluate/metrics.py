"""Metrics of a binary score, with paired intervals from resampling customers."""

from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array

METRICS = ("roc_auc", "pr_auc", "ks", "brier")
RESAMPLES = 500


class Ranking:
    """A score, sorted once, so that its metrics under any weights take one pass."""

    def __init__(self, label: Array, score: Array) -> None:
        values, self.rank = np.unique(-score, return_inverse=True)
        self.label, self.errors, self.size = label, (score - label) ** 2, len(values)

    def curve(self, weight: Array) -> tuple[Array, Array]:
        """The weight of negatives and of positives at or above each threshold, from (0, 0)."""
        positive = weight * self.label
        false, true = (
            np.bincount(self.rank + 1, w, self.size + 1).cumsum() for w in (weight - positive, positive)
        )
        return false, true

    def metrics(self, weight: Array) -> Array:
        """METRICS, or NaNs if one class has no weight."""
        false, true = self.curve(weight)
        if not (false[-1] and true[-1]):
            return np.full(len(METRICS), np.nan)
        recall, alarms = true / true[-1], false / false[-1]
        precision = true[1:] / np.maximum(true[1:] + false[1:], 1e-300)
        brier = np.average(self.errors, weights=weight)
        return np.array(
            [
                np.trapezoid(recall, alarms),
                (np.diff(recall) * precision).sum(),
                np.abs(recall - alarms).max(),
                brier,
            ]
        )


def compare(
    label: Array, scores: dict[str, Array], weight: Array, customers: Array, baseline: str, seed: int
) -> dict[str, Any]:
    """Each arm's metrics and its lift over the baseline, with 95% intervals.

    A customer's rows move together, and every arm gets the same resamples.
    """
    rankings = {arm: Ranking(label, score) for arm, score in scores.items()}
    own, customer = np.unique(customers, return_inverse=True)
    rng = np.random.default_rng(seed)
    draws = np.empty((RESAMPLES, len(scores), len(METRICS)))
    for draw in draws:
        times = np.bincount(rng.integers(len(own), size=len(own)), minlength=len(own))
        draw[:] = [ranking.metrics(weight * times[customer]) for ranking in rankings.values()]
    draws = draws[~np.isnan(draws).any((1, 2))]
    values = np.array([ranking.metrics(weight) for ranking in rankings.values()])
    base = list(scores).index(baseline)
    return {
        "arms": {arm: _intervals(values[at], draws[:, at]) for at, arm in enumerate(scores)},
        "lift": {
            arm: _intervals(values[at] - values[base], draws[:, at] - draws[:, base])
            for at, arm in enumerate(scores)
            if at != base
        },
    }


def _intervals(values: Array, draws: Array) -> dict[str, dict[str, float]]:
    low, high = np.quantile(draws, [0.025, 0.975], axis=0).tolist()
    return {
        name: {"value": float(values[at]), "low": low[at], "high": high[at]}
        for at, name in enumerate(METRICS)
    }
