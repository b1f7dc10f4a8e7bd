"""Training rows cut into folds by customer. Each fold's model is judged on the customers it never saw."""

from dataclasses import dataclass, replace

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.decisions import TRAIN, UNUSED, Outcomes
from ledgerformer.model.targets import Target

FEW_ROWS, MANY_ROWS = 2_000, 2_000_000
HELD_SHARE, HELD_CUSTOMERS = 0.25, 50_000


def held_share(customers: int) -> float:
    """The share of customers in a single hold-out."""
    return min(HELD_SHARE, HELD_CUSTOMERS / customers)


@dataclass(frozen=True)
class Folds:
    count: int
    rows: Array  # the training examples
    target: Target
    label: Array  # [examples, columns], encoded for the target
    weight: Array  # [examples], like the two below; with mean 1 over `rows`
    fold: Array  # -1 for a customer without training rows; from `count` on, for one that is never held out
    half: Array  # each fold's customers, cut in two again
    seed: int
    auxiliary: Array  # [examples, heads]
    extra: Array  # examples that have only auxiliary labels to learn from

    @classmethod
    def cut(
        cls, rows: Array, outcomes: Outcomes, target: Target, customers: Array, count: int | None, seed: int
    ) -> "Folds":
        """The cut is blind to labels and to file order."""
        own = np.unique(customers[rows])
        count = min(
            count or (8 if len(rows) < FEW_ROWS else 4 if len(rows) < MANY_ROWS else 2), len(own) // 2
        )
        place = np.full(customers.max() + 1, -1)
        place[own] = np.random.default_rng(seed).permutation(len(own))
        young = np.isin(outcomes.part, (TRAIN, UNUSED)) & ~np.isnan(outcomes.auxiliary).all(1)
        young[rows] = False
        others = np.setdiff1d(customers[young], own)
        place[others] = len(own) + np.arange(len(others))
        place, weight = place[customers], outcomes.weight / outcomes.weight[rows].mean()
        fold, half = np.where(place < 0, -1, place % count), place // count % 2
        label, extra = target.encoded(outcomes.label), np.flatnonzero(young)
        label[extra] = np.nan
        return cls(count, rows, target, label, weight, fold, half, seed, outcomes.auxiliary, extra)

    def only(self, output: int) -> "Folds":
        label = self.label if self.target.outputs == 1 else self.label[:, output : output + 1]
        return replace(self, target=self.target.only(output), label=label)

    def among(self, rows: Array) -> "Folds":
        """For one who has these training rows and no others."""
        own = {name: getattr(self, name)[rows] for name in ("label", "weight", "fold", "half", "auxiliary")}
        return replace(self, rows=np.arange(len(rows)), extra=rows[:0], **own)

    def sample(self, rows: Array, most: int) -> Array:
        """About so many rows. A rare event keeps all of its own."""
        rare = self.label[rows, 0] == 1 if self.target.task == "binary" else np.zeros(len(rows), bool)
        return np.asarray(
            rows[(np.arange(len(rows)) % -(-len(rows) // most) == 0) | (rare & (rare.mean() < 0.05))]
        )

    def fitted(self, fold: int) -> Array:
        return np.asarray(self.rows[self.fold[self.rows] != fold])

    def held(self, fold: int) -> Array:
        return np.asarray(self.rows[self.fold[self.rows] == fold])

    def prior(self, rows: Array) -> Array:
        return self.target.prior(self.label[rows], self.weight[rows])

    def losses(self, rows: Array, margins: Array) -> Array:
        return np.asarray(self.weight[rows] * self.target.losses(self.label[rows], margins))
