"""What the networks and the trees read of a window."""

from dataclasses import dataclass

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.plan import MEDIAN, Plan
from ledgerformer.forecast.windows import Windows, mean_of, with_mean

FACTS = ["volatility", "net share of sales", "history's length", "share of idle periods"]


@dataclass(frozen=True)
class Inputs:
    plan: Plan
    yearly: bool  # whether training saw enough years to learn from the time of year
    known: list[str]
    numbers: list[str]
    categories: dict[str, int]  # with the number of codes of each

    @property
    def variables(self) -> dict[str, list[str]]:
        """The names of the TFT's columns."""
        shared = ["position", "seasonal profile", "a season ago", *self.plan.cycles(self.yearly), *self.known]
        return {
            "static": [*FACTS, *self.numbers, *self.categories],
            "past": ["sales", "observed", *shared],
            "future": ["smoothed forecast", *shared],
        }

    def series(self, windows: Windows) -> tuple[Array, Array, Array, Array]:
        """The parts of the TFT's `Series`."""
        context, steps = self.plan.grain.context, np.arange(-self.plan.grain.context, self.plan.steps)
        past, shape = windows.standard(windows.past[:, -context:]), (len(windows), len(steps))
        own: list[Array] = [
            np.broadcast_to((steps / max(context, self.plan.steps) * 2).astype(np.float32), shape),
            windows.smoothed.season[:, -len(steps) :] / windows.spread[:, None],
            np.nan_to_num(windows.standard(windows.seasons_ago(1, context))),
        ]
        calendar = self._calendar(windows, steps)
        shared, count = np.dstack([*own, calendar, windows.plans]), len(self.numbers)
        return (
            np.dstack([np.nan_to_num(past), past == past, shared[:, :context]]),
            np.dstack([windows.standard(windows.smoothed.centre[:, :-1]), shared[:, context:]]),
            np.hstack([facts(windows), np.nan_to_num(windows.static[:, :count])]),
            windows.static[:, count:].astype(np.int64),
        )

    def table(self, windows: Windows) -> tuple[Array, Array]:
        """The trees' columns: [rows, columns] of the window, and [rows, steps + 1, columns] of each step."""
        grain, steps, smoothed = self.plan.grain, np.arange(self.plan.steps), windows.smoothed
        spread, centre = windows.spread[:, None], smoothed.centre[:, :-1]
        plain = windows.past - smoothed.season[:, : grain.memory]
        spans = [1, 3, *(grain.recent * times // 2 for times in (1, 2, 4, 8))]
        means = np.stack([mean_of(plain[:, -span:]) for span in spans], 1)
        level = centre[:, :1] - smoothed.season[:, grain.memory, None]
        width = smoothed.quantiles[:, :1, -1] - smoothed.quantiles[:, :1, 0]
        skew = smoothed.quantiles[:, :1, MEDIAN] - centre[:, :1]
        idle = (np.abs(windows.past[:, ::-1]) > 0).argmax(1)[:, None].astype(np.float32)
        whole = [
            (means - level) / spread,
            width / spread,
            skew / spread,
            idle,
            facts(windows),
            windows.static,
        ]
        ahead = [
            np.broadcast_to(steps.astype(np.float32), centre.shape),
            centre,
            smoothed.season[:, grain.memory :] / spread,
            *((windows.seasons_ago(seasons) - centre) / spread for seasons in (1, 2)),
        ]
        calendar = self._calendar(windows, steps)
        each = with_mean(np.dstack([*ahead, calendar, windows.plans[:, grain.context :]]))
        each[:, -1, 0] = -1  # marks the total
        return np.hstack(whole), each

    def _calendar(self, windows: Windows, steps: Array) -> Array:
        calendar = self.plan.calendar(windows.origins[:, None] + steps, self.yearly)
        if self.yearly:
            # With two years of its own, a seller's season is plain, and the date only invites a model
            # to take one year's shocks for seasons.
            grain = self.plan.grain
            calendar[np.minimum(windows.length, grain.memory) >= 2 * grain.year, :, :2] = 0
        return calendar


def facts(windows: Windows) -> Array:
    recent = windows.past[:, -2 * windows.plan.grain.recent :]
    # Capped, since a longer history than training had would otherwise be a value that it never saw.
    length = np.minimum(windows.length / windows.plan.grain.recent, 2) - 1
    idle = mean_of(np.where(recent == recent, recent == 0, np.nan))
    return np.stack([np.log(windows.spread) + 1, windows.level, length, 3 * idle], 1).astype(np.float32)
