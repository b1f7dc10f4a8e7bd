"""What the judges of all tasks share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Measure
from ledgerformer.model.stack import Blend
from ledgerformer.model.targets import Target
from ledgerformer.spec.task import Policy

Chart = dict[str, Any]
LOWER_IS_BETTER = ("brier", "log_loss", "mae", "rmse")


@dataclass(frozen=True)
class Judge:
    """Of some labelled rows. A score is [rows, outputs], as `Target.values` gives it."""

    target: Target
    policy: Policy
    label: Array
    weight: Array

    @property
    def titles(self) -> dict[str, str]:
        """Of the metrics. The verdict is about the first."""
        raise NotImplementedError

    def measure(self, score: Array) -> Measure:
        raise NotImplementedError

    def observed(self, mean: float) -> float:
        """What came about, given the mean label."""
        return mean

    def details(self, scores: Mapping[str, Array], shipped: str, blend: Blend) -> dict[str, Any]:
        """The report's `charts`, and whatever else this task adds to it."""
        raise NotImplementedError


def chart(title: str, x: str, y: str, lines: Mapping[str, tuple[Any, Any]]) -> Chart:
    points = {
        name: [[float(f"{v:.5g}") for v in np.nan_to_num(axis)] for axis in own]
        for name, own in lines.items()
    }
    return {"title": title, "x": x, "y": y, "lines": points}


def by_tenths(score: Array, label: Array, weight: Array) -> tuple[Array, Array]:
    """The mean score and the mean label in each tenth of the scores. Ties stay together."""
    edges = np.quantile(score, np.arange(1, 10) / 10, weights=weight, method="inverted_cdf")
    group = np.searchsorted(edges, score)
    sizes, scores, labels = (np.bincount(group, weight * own) for own in (1, score, label))
    return scores[sizes > 0] / sizes[sizes > 0], labels[sizes > 0] / sizes[sizes > 0]
