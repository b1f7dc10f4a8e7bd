"""A probability of one event."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import METRICS, Measure, Ranking
from ledgerformer.evaluate.tasks.judge import Chart, Judge, by_tenths, chart
from ledgerformer.model.stack import ARMS, Blend

CURVE_POINTS = 100
TITLES = dict(zip(METRICS, ("ROC-AUC", "PR-AUC", "KS", "Brier"), strict=True))


class Chances(Judge):
    """Of one event, so that approvals and bad rates mean something."""

    @property
    def standing(self) -> Array:
        """Weights under which the first column of the labels says who had the event."""
        return self.weight

    def details(self, scores: Mapping[str, Array], shipped: str, blend: Blend) -> dict[str, Any]:
        label, weight = self.label[:, 0], self.standing
        lines: dict[str, Any] = {arm: by_tenths(scores[arm][:, 0], label, weight) for arm in ARMS}
        calibration = chart(
            "Calibration", "Mean score", "Bad rate", lines | {"ideal": (lines[shipped][0],) * 2}
        )
        return {"charts": [*curves(label, scores, weight), calibration]}


class Binary(Chances):
    @property
    def titles(self) -> dict[str, str]:
        return TITLES | {
            "recall_at_precision": f"Recall at {100 * self.policy.precision:g}% precision",
            "recall_at_alert_rate": f"Recall in the top {100 * self.policy.alert_rate:g}%",
            "top_decile_capture": "Top-decile capture",
        }

    def measure(self, score: Array) -> Measure:
        ranking, cuts = (
            Ranking(self.label[:, 0], score[:, 0]),
            (self.policy.precision, [self.policy.alert_rate, 0.1]),
        )
        names = list(self.titles)
        return lambda weight: dict(
            zip(names, [*ranking.metrics(weight), *ranking.recalls(weight, *cuts)], strict=True)
        )


def curves(label: Array, scores: Mapping[str, Array], weight: Array) -> list[Chart]:
    """ROC and precision-recall curves, at points spread evenly along the first."""
    roc, precision = {}, {}
    for arm, score in scores.items():
        false, true = (part[1:] for part in Ranking(label, score[:, 0]).curve(weight))
        with np.errstate(invalid="ignore"):
            alarms, recall, right = np.nan_to_num([false / false[-1], true / true[-1], true / (true + false)])
        at = np.unique(
            np.searchsorted(alarms + recall, np.linspace(0, alarms[-1] + recall[-1], CURVE_POINTS + 1)[1:])
        )
        roc[arm], precision[arm] = ([0, *alarms[at]], [0, *recall[at]]), (recall[at], right[at])
    rate = np.average(label, weights=weight)
    return [
        chart("ROC", "False positive rate", "Recall", roc | {"chance": ([0, 1], [0, 1])}),
        chart("Precision and recall", "Recall", "Precision", precision | {"chance": ([0, 1], [rate, rate])}),
    ]
