"""The difference that a treatment makes, judged on an experiment."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Measure
from ledgerformer.evaluate.tasks.judge import Judge, chart
from ledgerformer.model.stack import Blend

TOP = 0.3


class Uplift(Judge):
    @property
    def titles(self) -> dict[str, str]:
        return {
            "qini": "Qini",
            "auuc": "AUUC",
            "uplift_at_30": "Uplift in the top 30%",
            "effect": "Mean effect",
        }

    def _totals(self, score: Array) -> Callable[[Array], Array]:
        """From the best score down, as shares of all weight: [control, treated, and the outcomes of each]."""
        rank = np.unique(score[:, 0] - score[:, 1], return_inverse=True)[1] + 1
        parts = [*~np.isnan(self.label.T), *np.nan_to_num(self.label.T)]
        return lambda weight: np.cumsum([np.bincount(rank, weight * own) for own in parts], 1) / weight.sum()

    def measure(self, score: Array) -> Measure:
        totals = self._totals(score)

        def measure(weight: Array) -> dict[str, float]:
            own = totals(weight)
            share, gained = own[0] + own[1], _effect(own) * (own[0] + own[1])
            return {
                "qini": np.trapezoid(_qini(own), share) - _qini(own)[-1] / 2,
                "auuc": np.trapezoid(gained, share),
                "uplift_at_30": float(_effect(np.array([np.interp(TOP, share, part) for part in own]))),
                "effect": gained[-1],
            }

        return measure

    def details(self, scores: Mapping[str, Array], shipped: str, blend: Blend) -> dict[str, Any]:
        shares, lines = np.linspace(0, 1, 51), {}
        for arm, score in scores.items():
            own = self._totals(score)(self.weight)
            lines[arm] = shares, np.interp(shares, own[0] + own[1], _qini(own))
        lines["chance"] = shares, shares * lines[shipped][1][-1]
        return {"charts": [chart("Qini", "Share treated, best first", "Outcome gained per customer", lines)]}


def _effect(totals: Array) -> Array:
    """The treated's mean outcome less the controls', or 0 where either has no row."""
    both = (totals[0] > 0) & (totals[1] > 0)
    return np.asarray(
        both * (totals[3] / np.where(both, totals[1], 1) - totals[2] / np.where(both, totals[0], 1))
    )


def _qini(totals: Array) -> Array:
    """Radcliffe's curve, over all the treated, so that it ends at the mean effect."""
    return np.asarray(_effect(totals) * totals[1] / totals[1, -1])
