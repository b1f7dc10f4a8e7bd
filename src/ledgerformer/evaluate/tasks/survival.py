"""A chance of the event within the horizon, from durations that may be censored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Measure, Ranking
from ledgerformer.evaluate.tasks.binary import TITLES, Chances
from ledgerformer.evaluate.tasks.judge import chart
from ledgerformer.model.stack import Blend
from ledgerformer.model.survival import at_horizon, event_chance
from ledgerformer.model.targets import expit, logit
from ledgerformer.spec.task import counted


class Survival(Chances):
    @property
    def titles(self) -> dict[str, str]:
        return {"concordance": "Concordance"} | {
            name: f"{title} at the horizon" for name, title in TITLES.items()
        }

    def observed(self, mean: float) -> float:
        return float(self.standing @ self.label[:, 0] / self.weight.sum())

    @property
    def standing(self) -> Array:
        return at_horizon(self.label[:, 0], self.label[:, 1], self.weight, self.target.steps[-1])

    def measure(self, score: Array) -> Measure:
        (event, duration), factor = self.label.T, self.standing / self.weight
        ranking, order = Ranking(event, score[:, 0]), np.lexsort((event, -duration))
        rows = duration[order], event[order], np.unique(score[order, 0], return_inverse=True)[1]
        return lambda weight: (
            {"concordance": _concordance(*rows, weight[order])}
            | dict(zip(TITLES, ranking.metrics(weight * factor), strict=True))
        )

    def details(self, scores: Mapping[str, Array], shipped: str, blend: Blend) -> dict[str, Any]:
        steps, margins = self.target.steps, logit(scores[shipped][:, 0].clip(1e-15, 1 - 1e-15))
        predicted = [float(np.average(expit(margins + shift), weights=self.weight)) for shift in blend.curve]
        observed = event_chance(self.label[:, 0], self.label[:, 1], self.weight, np.array(steps)).tolist()
        lines = {shipped: ([0, *steps], [0, *predicted]), "observed": ([0, *steps], [0, *observed])}
        curve = chart(
            "Default curve", f"Duration ({counted(self.target.horizon)[1]})", "Share with the event", lines
        )
        return {
            "charts": [curve, *super().details(scores, shipped, blend)["charts"]],
            "default_curve": {"steps": steps, "predicted": predicted, "observed": observed},
        }


@compiled
def _concordance(duration: Array, event: Array, rank: Array, weight: Array) -> float:
    """Harrell's: of the pairs in which one row is known to fail first, the share where it scores higher.

    Rows come longest first and, within a duration, the censored first. Tied scores count half.
    """
    below, tied = np.zeros(len(rank) + 1), np.zeros(len(rank))  # a Fenwick tree over the rows that outlasted
    right, pairs, total, entered = 0.0, 0.0, 0.0, 0
    for row in range(len(rank)):
        while entered < row and (duration[entered] > duration[row] or not event[entered]):
            at = rank[entered] + 1
            while at < len(below):
                below[at], at = below[at] + weight[entered], at + (at & -at)
            tied[rank[entered]] += weight[entered]
            total, entered = total + weight[entered], entered + 1
        if event[row]:
            at, lower = rank[row], tied[rank[row]] / 2
            while at:
                lower, at = lower + below[at], at - (at & -at)
            right, pairs = right + weight[row] * lower, pairs + weight[row] * total
    return right / pairs
