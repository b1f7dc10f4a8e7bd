"""Forecasts from earlier origins, by models that saw nothing after the first of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.calibration import Calibration, blended, weigh
from ledgerformer.forecast.ensemble import Member, conservative
from ledgerformer.forecast.lessons import LEAST_HISTORY
from ledgerformer.forecast.plan import DORMANT, STANDARD, Plan
from ledgerformer.forecast.windows import Panel, Windows

FEWEST_ORIGINS, MOST_ORIGINS, WANTED_ROWS = 4, 24, 400
MOST_STEPS = 250_000  # rows by steps
ENOUGH_ROWS = 30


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
    fallback: Array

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
        fallback, rows = conservative(windows), np.flatnonzero(windows.routes != DORMANT)
        forecasts, awake = {name: fallback.copy() for name in members}, windows.take(rows)
        for name, member in members.items() if len(rows) else ():
            forecasts[name][rows] = np.sort(member.predict(awake), 2)
        outcomes = windows.scaled(np.nan_to_num(panel.outcomes(sellers, windows.origins)))
        outcomes[
            windows.origins[:, None] + np.minimum(np.arange(outcomes.shape[1]), panel.plan.steps - 1)
            >= panel.origin
        ] = np.nan
        return cls(windows, sellers, outcomes, forecasts, fallback)

    @property
    def judged(self) -> Array:
        """The rows that compare the models. A young book has too few on the standard route."""
        routes, lengths = self.windows.routes, self.windows.length
        if (routes == STANDARD).sum() >= ENOUGH_ROWS:
            return np.asarray(routes == STANDARD)
        return np.asarray(
            (routes != DORMANT) & (lengths >= min(lengths.max(initial=0), self.windows.plan.min_history) // 2)
        )

    def learn(self, names: list[str], rows: Array) -> tuple[dict[str, float], Calibration]:
        """Weights for these models and a calibration, from the rows of a mask."""
        judged, routes, steps = rows & self.judged, self.windows.routes, self.windows.plan.steps
        weights = {names[0]: 1.0}
        if judged.any():
            own = {name: np.clip(self.forecasts[name], *self.windows.bounds)[judged] for name in names}
            weights = weigh(own, self.outcomes[judged])
        others, origins = rows & (routes != STANDARD), np.unique(self.windows.origins)
        calibration = Calibration.learn(
            np.concatenate([blended(self.forecasts, weights)[judged], self.fallback[others]]),
            np.concatenate([self.outcomes[judged], self.outcomes[others]]),
            np.append(np.full(judged.sum(), STANDARD), routes[others]),
            worth=min((1 + np.ptp(origins) / steps) / len(origins), 1),
        )
        return weights, calibration

    def crossed(self, names: list[str]) -> tuple[Array, Array]:
        """Each row's forecast before and after calibration, with what the other half of the sellers taught."""
        windows, raw, final = self.windows, self.fallback.copy(), self.fallback.copy()
        groups = self.sellers if np.ptp(self.sellers) else windows.origins
        half = np.unique(groups, return_inverse=True)[1] % 2 == 0
        for rows in (half, ~half):
            weights, calibration = self.learn(names, ~rows)
            standard = rows & (windows.routes == STANDARD)
            raw[standard] = blended(self.forecasts, weights)[standard]
            final[rows] = calibration.apply(raw, windows.routes, windows.bounds)[rows]
        return np.clip(raw, *windows.bounds), final
