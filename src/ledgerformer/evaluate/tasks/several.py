"""Probabilities of several labels, or of several classes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Measure, Ranking
from ledgerformer.evaluate.tasks.judge import Judge, by_tenths, chart
from ledgerformer.model.stack import Blend


class _Several(Judge):
    def _means(self, score: Array) -> Measure:
        """Over the labels that have both sides in these rows."""
        both = np.flatnonzero((self.label == 0).any(0) & (self.label == 1).any(0))
        rankings = [Ranking(self.label[:, at], score[:, at]) for at in both]

        def measure(weight: Array) -> dict[str, float]:
            each = np.array([ranking.metrics(weight)[:2] for ranking in rankings]).reshape(-1, 2)
            return dict(zip(("roc_auc", "map"), np.nansum(each, 0) / (each == each).sum(0), strict=True))

        return measure

    def details(self, scores: Mapping[str, Array], shipped: str, blend: Blend) -> dict[str, Any]:
        known, labels = ~np.isnan(self.label), {}
        weights = np.broadcast_to(self.weight[:, None], known.shape)
        for at, name in enumerate(self.target.names):
            own = {
                arm: Ranking(self.label[:, at], score[:, at]).metrics(self.weight)
                for arm, score in scores.items()
            }
            if not np.isnan(own[shipped][0]):
                rate = np.average(self.label[known[:, at], at], weights=self.weight[known[:, at]])
                labels[name] = {"base_rate": float(rate), "pr_auc": {arm: float(own[arm][1]) for arm in own}}
        lines = {
            arm: by_tenths(score[known], self.label[known], weights[known]) for arm, score in scores.items()
        }
        calibration = chart("Calibration", "Mean score", "Rate", lines | {"ideal": (lines[shipped][0],) * 2})
        return {"charts": [calibration], "labels": labels}


class Multilabel(_Several):
    @property
    def titles(self) -> dict[str, str]:
        k = self.target.top_k
        return {
            "map": "mAP",
            "roc_auc": "Mean ROC-AUC",
            "precision_at_k": f"Precision at {k}",
            "recall_at_k": f"Recall at {k}",
        }

    def measure(self, score: Array) -> Measure:
        means, best = self._means(score), np.argsort(-score, 1, kind="stable")[:, : self.target.top_k]
        picked = np.take_along_axis(self.label, best, 1)
        hits, tries, taken = np.nansum(picked, 1), (picked == picked).sum(1), np.nansum(self.label, 1)
        return lambda weight: (
            means(weight)
            | {
                "precision_at_k": weight @ hits / (weight @ tries),
                "recall_at_k": weight @ hits / (weight @ taken),
            }
        )


class Multiclass(_Several):
    @property
    def titles(self) -> dict[str, str]:
        return {"log_loss": "Log loss", "accuracy": "Accuracy", "roc_auc": "Mean ROC-AUC", "map": "mAP"}

    def measure(self, score: Array) -> Measure:
        means, right = self._means(score), score.argmax(1) == self.label.argmax(1)
        losses = -np.log(np.maximum((score * self.label).sum(1), 1e-15))
        return lambda weight: (
            means(weight)
            | {
                "log_loss": weight @ losses / weight.sum(),
                "accuracy": weight @ right / weight.sum(),
            }
        )
