"""The three arms as calibrated blends of margins, and the choice among them."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.model.survival import event_chance
from ledgerformer.model.targets import Target, expit

Arm = Literal["trees", "network", "hybrid"]
TREES, NETWORK, LATE = range(3)
# Each arm's weights on those three margins, before validation has a say.
ARMS: dict[Arm, list[float]] = {"trees": [1, 0, 0], "network": [0, 1, 0], "hybrid": [0.5, 0.5, 0]}
LATE_ARMS: dict[Arm, list[float]] = {**ARMS, "hybrid": [0, 0, 1]}
PULL = 2.0  # towards those weights. It matters only where validation rows are few, or are separable
SURE = 1.0  # standard errors by which the hybrid's loss must beat the trees'


@dataclass(frozen=True)
class Blend:
    """Weights are never negative, so a blend is monotone wherever its parts are."""

    trees: float
    network: float
    late: float
    intercept: float | list[float]  # for each output
    curve: list[float] = field(default_factory=list)  # see Target.columns

    @classmethod
    def fit(cls, parts: list[float], target: Target, margins: Array, label: Array, weight: Array) -> "Blend":
        """A regression under the task's loss on `margins` [3, rows, outputs], which must be out of sample."""
        import torch  # slow to import, like SciPy, and scoring needs neither
        from scipy.optimize import minimize

        from ledgerformer.training.losses import LOSSES

        start, pull = np.array([*parts, *[0.0] * target.outputs]), PULL / len(label)
        inputs, wanted, share = map(
            torch.tensor, (np.nan_to_num(margins), target.encoded(label), weight / weight.sum())
        )

        def loss(values: Array) -> tuple[float, Array]:
            blend, away = torch.tensor(values, requires_grad=True), values - start
            value = share @ LOSSES[target.family](torch.tensordot(blend[:3], inputs, 1) + blend[3:], wanted)
            return value.item() + pull * away @ away / 2, torch.autograd.grad(value, blend)[
                0
            ].numpy() + pull * away

        # An arm keeps a trace of each part, and with it that part's ranking.
        bounds = [*((1e-3, None) if part else (0, 0) for part in parts), *[(None, None)] * target.outputs]
        found = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-11).x.tolist()
        blend = cls(found[0], found[1], found[2], found[3:])
        return blend._with_curve(target, margins, label, weight) if target.steps else blend

    def _with_curve(self, target: Target, margins: Array, label: Array, weight: Array) -> "Blend":
        """Shift each step, so that the mean chance is Kaplan and Meier's, whatever the curve's shape."""
        from scipy.optimize import brentq

        own = self.margins(margins)[:, 0]

        def gap(shift: float, chance: float) -> float:
            return float(np.average(expit(own + shift), weights=weight) - chance)

        chances = event_chance(label[:, 0], label[:, 1], weight, np.array(target.steps))
        shifts = [brentq(gap, -300, 300, (chance,)) for chance in (chances * len(own) + 0.5) / (len(own) + 1)]
        curve = np.maximum.accumulate(shifts)
        return replace(
            self, intercept=(self.intercept + curve[-1:]).tolist(), curve=(curve - curve[-1]).tolist()
        )

    def margins(self, parts: Array) -> Array:
        weights = (self.trees, self.network, self.late)
        return np.asarray(
            sum(w * part for w, part in zip(weights, parts, strict=True) if w) + np.array(self.intercept)
        )


def gain(trees: Array, hybrid: Array, weight: Array, customers: Array) -> float:
    """How far the hybrid's losses are below the trees', in standard errors. A customer is one draw."""
    weight = weight / weight.mean()
    _, customer = np.unique(customers, return_inverse=True)
    gains, sizes = np.bincount(customer, weight * (trees - hybrid)), np.bincount(customer, weight)
    spread = np.linalg.norm(gains - sizes * gains.sum() / sizes.sum())
    # The hybrid has one more weight fitted on these rows, which is worth about one nat by chance.
    return float((gains.sum() - 1) / max(spread, 1.0))
