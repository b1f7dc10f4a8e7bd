"""The three arms as calibrated blends of log-odds, and the choice among them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.model.folds import log_loss

Arm = Literal["trees", "network", "hybrid"]
TREES, NETWORK, LATE = range(3)
# Each arm's weights on those three log-odds, before validation has a say.
ARMS: dict[Arm, list[float]] = {"trees": [1, 0, 0], "network": [0, 1, 0], "hybrid": [0.5, 0.5, 0]}
LATE_ARMS: dict[Arm, list[float]] = {**ARMS, "hybrid": [0, 0, 1]}
PULL = 2.0  # towards those weights. It matters only where validation rows are few, or are separable
SURE = 1.0  # standard errors by which the hybrid's log loss must beat the trees'


def expit(margins: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-np.clip(margins, -700, 700))))


@dataclass(frozen=True)
class Blend:
    """Weights are never negative, so a blend is monotone wherever its parts are."""

    trees: float
    network: float
    late: float
    intercept: float

    @classmethod
    def fit(cls, parts: list[float], margins: Array, label: Array, weight: Array) -> "Blend":
        """A logistic regression on `margins` [3, rows], which must be out of sample."""
        from scipy.optimize import minimize  # slow to import, and scoring does not need it

        start, weight = np.array([*parts, 0.0]), weight / weight.sum()
        design, pull = np.vstack([np.nan_to_num(margins), np.ones(len(label))]), PULL / len(label)

        def loss(blend: Array) -> tuple[float, Array]:
            odds, away = blend @ design, blend - start
            value = weight @ log_loss(label, odds) + pull * away @ away / 2
            return value, design @ (weight * (expit(odds) - label)) + pull * away

        # An arm keeps a trace of each part, and with it that part's ranking.
        bounds = [*((1e-3, None) if part else (0, 0) for part in parts), (None, None)]
        found = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12)
        return cls(*found.x.tolist())

    def margins(self, parts: Array) -> Array:
        weights = (self.trees, self.network, self.late)
        return np.asarray(sum(w * part for w, part in zip(weights, parts, strict=True) if w) + self.intercept)

    def scores(self, parts: Array) -> Array:
        return expit(self.margins(parts))


def gain(blends: dict[Arm, Blend], margins: Array, label: Array, weight: Array, customers: Array) -> float:
    """How far the hybrid's log loss is below the trees', in standard errors. A customer is one draw."""
    trees, hybrid = (log_loss(label, blends[arm].margins(margins)) for arm in ("trees", "hybrid"))
    weight = weight / weight.mean()
    _, customer = np.unique(customers, return_inverse=True)
    gains, sizes = np.bincount(customer, weight * (trees - hybrid)), np.bincount(customer, weight)
    spread = np.linalg.norm(gains - sizes * gains.sum() / sizes.sum())
    # The hybrid has one more weight fitted on these rows, which is worth about one nat by chance.
    return float((gains.sum() - 1) / max(spread, 1.0))
