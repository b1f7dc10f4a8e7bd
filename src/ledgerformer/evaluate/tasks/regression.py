"""An expected value."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Measure
from ledgerformer.evaluate.tasks.judge import Judge, by_tenths, chart
from ledgerformer.model.stack import Blend


class Regression(Judge):
    @property
    def titles(self) -> dict[str, str]:
        return {"mae": "MAE", "rmse": "RMSE", "spearman": "Spearman", "bias": "Mean error"}

    def measure(self, score: Array) -> Measure:
        errors = score[:, 0] - self.label[:, 0]
        levels = [np.unique(own[:, 0], return_inverse=True)[1] for own in (score, self.label)]

        def measure(weight: Array) -> dict[str, float]:
            share = weight / weight.sum()
            a, b = (_centred_ranks(level, share) for level in levels)
            return {
                "mae": share @ np.abs(errors),
                "rmse": (share @ errors**2) ** 0.5,
                "spearman": share @ (a * b) / ((share @ a**2) * (share @ b**2)) ** 0.5,
                "bias": share @ errors,
            }

        return measure

    def details(self, scores: Mapping[str, Array], shipped: str, blend: Blend) -> dict[str, Any]:
        lines = {arm: by_tenths(score[:, 0], self.label[:, 0], self.weight) for arm, score in scores.items()}
        return {
            "charts": [
                chart("Calibration", "Mean score", "Mean value", lines | {"ideal": (lines[shipped][0],) * 2})
            ]
        }


def _centred_ranks(level: Array, share: Array) -> Array:
    shares = np.bincount(level, share)
    return np.asarray((shares.cumsum() - shares / 2 - 0.5)[level] * (np.count_nonzero(shares) > 1))
