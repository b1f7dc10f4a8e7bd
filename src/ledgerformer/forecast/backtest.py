"""Forecasts from earlier origins, by models that saw nothing after the first of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.calibration import Calibration, blended, pinball, shifts_of, stretch_of, weigh
from ledgerformer.forecast.ensemble import Member, forecasts_of, on_routes
from ledgerformer.forecast.plan import DORMANT, SHORT, STANDARD, Plan
from ledgerformer.forecast.windows import Panel, Windows

FEWEST_ORIGINS, MOST_ORIGINS, WANTED_ROWS = 4, 24, 400
MOST_STEPS = 250_000  # rows by steps
ENOUGH_ROWS, LEAST_HISTORY = 30, 3


def origins_of(plan: Plan, end: int, span: int, sellers: int) -> Array:
    """The latest origins whose horizon has passed, with more of them where sellers are few.

    At least half of the history is left to train on. If it is short, the origins reach only the first steps.
    """
    count = int(np.clip(WANTED_ROWS // sellers, FEWEST_ORIGINS, MOST_ORIGINS))
    stride = max(plan.steps // (6 if plan.every == "1mo" else 3), 1)
    stride += plan.every == "1d" and stride % 7 == 0  # or all would fall on one weekday
    room = min(span // 2, span - LEAST_HISTORY)
    back = plan.steps + stride * np.arange(count)
    back = back[back <= room] if room >= plan.steps else room - stride * np.arange(count)
    return np.sort(end - back[back > 0])


@dataclass(frozen=True)
class Backtest:
    """Forecasts and outcomes are in units of each row's scale."""

    windows: Windows
    sellers: Array
    outcomes: Array  # [rows, steps + 1]; NaN for what has not happened
    forecasts: dict[str, Array]  # by model, for every row that is not dormant

    @classmethod
    def run(
        cls,
        members: Mapping[str, Member],
        panel: Panel,
        then: Callable[[int], Panel],
        origins: Array,
        memory: int,
    ) -> "Backtest":
        """`then` gives the panel as it was known at an origin."""
        most = MOST_STEPS // (20 if "chronos" in members else 1) // max(panel.plan.steps, 6) // len(origins)
        parts, whose = [], []
        for origin in origins.tolist():
            known = then(origin)
            sellers = np.flatnonzero(known.sales[:, -1] == known.sales[:, -1])
            sellers = sellers[:: max(-(-len(sellers) // max(most, 1)), 1)]
            parts.append(known.windows(sellers, np.full(len(sellers), origin), memory))
            whose.append(sellers)
        columns = (np.concatenate([getattr(part, own.name) for part in parts]) for own in fields(Windows)[1:])
        windows, sellers = Windows(panel.plan, *columns), np.concatenate(whose)
        outcomes = windows.scaled(panel.outcomes(sellers, windows.origins))
        forecasts = {name: np.sort(own, 2) for name, own in forecasts_of(members, windows).items()}
        return cls(windows, sellers, outcomes, forecasts)

    @cached_property
    def judged(self) -> Array:
        """The rows that compare the models. A young book has too few on the standard route."""
        routes, lengths = self.windows.routes, self.windows.length
        if (routes == STANDARD).sum() >= ENOUGH_ROWS:
            return np.asarray(routes == STANDARD)
        least = min(lengths.max(initial=0), self.windows.plan.min_history) // 2
        return np.asarray((routes != DORMANT) & (lengths >= least))

    @cached_property
    def _losses(self) -> dict[str, Array]:
        """Each row's, in money."""
        windows = self.windows
        return {
            name: np.nansum(pinball(np.clip(own, *windows.bounds), self.outcomes), 1, float) * windows.scale
            for name, own in self.forecasts.items()
        }

    def learn(self, names: list[str], rows: Array) -> tuple[dict[str, float], Calibration]:
        """Weights for these models and a calibration, from the rows of a mask."""
        windows, judged, origins = self.windows, rows & self.judged, np.unique(self.windows.origins)
        weights = weigh({name: float(self._losses[name][judged].sum()) for name in names})
        blend, steps = blended(self.forecasts, weights), windows.plan.steps
        worth = min((1 + np.ptp(origins) / steps) / len(origins), 1)
        low, high = windows.bounds
        stretch = stretch_of(blend[judged], self.outcomes[judged], (low[judged], high[judged]), worth)
        shifts, routed = Calibration.none(steps).shifts, on_routes(blend, windows)
        for route in (SHORT, DORMANT):
            own = rows & (windows.routes == route)
            shifts[route] = shifts_of(routed[own], self.outcomes[own], worth)
        return weights, Calibration(stretch, shifts)

    def crossed(self, names: list[str]) -> tuple[Array, Array]:
        """Each row's forecast before and after calibration, by what the other half of the sellers taught."""
        windows, (raw, final) = self.windows, np.zeros((2, *self.forecasts[names[0]].shape), np.float32)
        groups = self.sellers if np.ptp(self.sellers) else windows.origins
        half = np.unique(groups, return_inverse=True)[1] % 2 == 0
        for rows in (half, ~half):
            weights, calibration = self.learn(names, ~rows)
            raw[rows] = on_routes(blended(self.forecasts, weights), windows)[rows]
            final[rows] = calibration.apply(raw, windows.routes, windows.bounds)[rows]
        return np.clip(raw, *windows.bounds), final
