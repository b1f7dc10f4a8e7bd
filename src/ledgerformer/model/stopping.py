"""Early stopping that leaves out-of-fold scores blind to their own labels."""

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.model.folds import Folds

PATIENCE = 4  # checks without a gain, or half as long again as it took to get the best
SEARCH = 30  # checks to go on for while the network is no better than the base rate
MEMORISING = 1.3  # a loss this many times the base rate's ends that search


class Watch:
    """Judges one network on its held-out fold.

    The weights that ship are the best on the whole fold. The scores in `margins` cross over: each half
    of the fold takes its scores from the step that was best on the other half.
    """

    def __init__(self, folds: Folds, rows: Array, prior: Array, check_every: int, steps: int) -> None:
        self.folds, self.rows, self.every, self.steps = folds, rows, check_every, steps
        self.judges = np.stack([folds.half[rows] == 0, folds.half[rows] == 1, np.ones(len(rows), bool)])
        self.margins = np.tile(prior, (len(rows), 1))
        self.uninformed = self.judges @ folds.losses(rows, self.margins)
        self.best, self.deadline = np.full(3, np.inf), np.full(3, steps)
        self.search = min(SEARCH, PATIENCE + len(folds.rows) // 100)  # few rows hide no subtle pattern
        self.weights: dict[str, Array] = {}  # of the best network so far

    def state(self) -> dict[str, Array]:
        weights = {f"best.{name}": values for name, values in self.weights.items()}
        return weights | {"margins": self.margins, "losses": self.best, "deadline": self.deadline}

    def restore(self, state: dict[str, Array]) -> None:
        self.weights = {
            name.removeprefix("best."): own for name, own in state.items() if name.startswith("best.")
        }
        self.margins, self.best, self.deadline = (
            state[name].copy() for name in ("margins", "losses", "deadline")
        )

    @property
    def last_step(self) -> int:
        """When training ends, unless it improves again."""
        return int(self.deadline.max())

    def improves(self, step: int, margins: Array) -> bool:
        """Take the held-out margins at this step, and say whether they are the best so far."""
        losses = self.judges @ self.folds.losses(self.rows, margins)
        # A judge that has given up stays so: only the other half's labels kept training going.
        better = (losses < self.best) & (step <= self.deadline)
        for judge in np.flatnonzero(better):
            if losses[judge] < self.best[judge] - 3e-4 * self.uninformed[judge]:
                # Order and timing are found after a plateau, so a network that knows nothing yet gets longer.
                checks = PATIENCE if losses[judge] < 0.98 * self.uninformed[judge] else self.search
                self.deadline[judge] = min(step + max(checks * self.every, step // 2), self.steps)
            self.best[judge] = losses[judge]
            if judge < 2:
                self.margins[~self.judges[judge]] = margins[~self.judges[judge]]
        self.deadline[(losses > MEMORISING * self.uninformed) & (self.deadline > step)] = step
        return bool(better[2])
