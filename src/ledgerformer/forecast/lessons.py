"""Windows to learn from, drawn at random from a panel."""

from dataclasses import replace

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.windows import Panel, Windows

CUT_SHARE = 0.25  # of windows whose history is cut to a random length
TOTAL_WEIGHT = 0.2  # of the loss
HALF_LIFE = 3  # years


class Lessons:
    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.sellers, self.origins = panel.origins()
        plan = panel.plan
        # Recent windows are more like the coming one, and so are those with a history to read.
        history = self.origins - panel.start - np.isnan(panel.sales).sum(1)[self.sellers]
        odds = 0.5 ** ((panel.origin - self.origins) / (HALF_LIFE * plan.grain.year))
        self._odds = np.cumsum(odds * np.minimum(history / (2 * plan.grain.recent), 1))

    def __len__(self) -> int:
        return len(self.sellers)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Windows, Array, Array]:
        """Windows, their scaled outcomes [rows, steps + 1], and the weights of those; 0 if not yet known."""
        plan, picks = self.panel.plan, np.searchsorted(self._odds, rng.random(count) * self._odds[-1])
        sellers, origins = self.sellers[picks], self.origins[picks]
        windows = self.panel.windows(sellers, origins)
        least = min(max(plan.min_history, plan.dormant_after), plan.memory)
        kept = np.where(
            rng.random(count) < CUT_SHARE, rng.integers(least, plan.memory + 1, count), plan.memory
        )
        hidden = np.arange(plan.memory, 0, -1) > kept[:, None]
        windows = replace(windows, sales=np.where(hidden, np.float32(np.nan), windows.sales))
        outcomes = windows.scaled(self.panel.outcomes(sellers, origins))
        shares = np.append(np.full(plan.steps, (1 - TOTAL_WEIGHT) / plan.steps), TOTAL_WEIGHT)
        weights = (outcomes == outcomes) * shares * windows.spread[:, None]
        return windows, np.nan_to_num(outcomes), weights.astype(np.float32)
