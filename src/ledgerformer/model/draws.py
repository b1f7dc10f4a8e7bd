"""The rows of an epoch. For a rare event, those are all that have it and a fresh sample of the others."""

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.folds import Folds

OTHERS = 10  # for each event
FEWEST_ROWS = 5_000
LONG_COST, LONG_TIMES = 100_000, 20


def overlong(batcher: Batcher, rows: Array) -> Array:
    """The examples whose history alone outweighs a batch, and dwarfs most others.

    Its activations would set the memory of the whole run, so a network scores it and does not learn from it.
    """
    sizes = batcher.runs.size[rows]
    costs = batcher.costs(sizes, sizes)
    return np.asarray(costs > max(LONG_COST, 2 * batcher.step_budget, LONG_TIMES * np.median(costs)))


class Draws:
    def __init__(self, rows: Array, folds: Folds, run: Array) -> None:
        self.rows, self.weight, self.runs = rows, folds.weight, run
        self.rare = (folds.label[:, 0] == 1) | (folds.auxiliary == 1).any(1)
        share = max(OTHERS * self.rare[rows].mean(), FEWEST_ROWS / len(rows))
        self.share = float(share) if folds.target.task == "binary" and share < 0.25 else 1.0
        # A history is read whole for any of its rows, so whole runs without an event are left out too.
        self.run = np.unique(run[rows], return_inverse=True)[1]
        self.run_share = np.where(np.bincount(self.run, self.rare[rows]) > 0, 1, self.share**0.5)

    def epoch(self, rng: np.random.Generator) -> Array:
        if self.share == 1:
            return self.rows
        kept = (rng.random(len(self.run_share)) < self.run_share)[self.run]
        kept &= rng.random(len(self.rows)) < self.share / self.run_share[self.run]
        drawn = kept | self.rare[self.rows]
        return self.rows[drawn] if drawn.sum() > self.share * len(self.rows) / 8 else self.rows

    def batches(self, count: int, rng: np.random.Generator) -> list[Array]:
        """One epoch in `count` batches of equally many examples. Those of a run stay side by side."""
        rows = self.epoch(rng)
        _, run = np.unique(self.runs[rows], return_inverse=True)
        return np.array_split(rows[np.argsort(rng.permutation(run.max() + 1)[run], kind="stable")], count)

    def weights(self, rows: Array) -> Array:
        """Under which an epoch's loss is, on average, that of all rows."""
        return np.asarray(self.weight[rows] / np.where(self.rare[rows], 1, self.share))
