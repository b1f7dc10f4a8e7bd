"""What the backtest teaches: how to weigh the models, and how far to move each quantile."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.plan import LEVELS, MEDIAN, ROUTES, STANDARD

BANDS = 3  # of steps that are calibrated together
NEAR, PICKS = 0.04, 4
DOUBT = 30  # with so many independent outcomes, a correction counts half
LEAST_UNIT = 0.02


def pinball(quantiles: Array, outcomes: Array) -> Array:
    """Twice the loss, averaged over the levels. For a point forecast, that is its absolute error."""
    misses = outcomes[..., None] - quantiles
    return np.asarray(2 * (misses * LEVELS.astype(np.float32) - np.minimum(misses, 0)).mean(-1))


def blended(forecasts: Mapping[str, Array], weights: Mapping[str, float]) -> Array:
    return np.asarray(sum(weight * forecasts[name] for name, weight in weights.items()))


def weigh(forecasts: Mapping[str, Array], outcomes: Array) -> dict[str, float]:
    """One vote for each model near the best, as a backtest is noisy, and a few for those that help most."""

    def shares(votes: list[str]) -> dict[str, float]:
        return {name: votes.count(name) / len(votes) for name in forecasts if name in votes}

    def loss(votes: list[str]) -> float:
        return float(np.nansum(pinball(blended(forecasts, shares(votes)), outcomes), dtype=np.float64))

    alone = {name: loss([name]) for name in forecasts}
    votes = [name for name in forecasts if alone[name] <= min(alone.values()) * (1 + NEAR)]
    for _ in range(PICKS):
        votes.append(min(forecasts, key=lambda name: loss([*votes, name])))
    return shares(votes)


@dataclass(frozen=True)
class Calibration:
    """Conformal shifts [routes, steps + 1, levels], in units of a row's own band or, off the standard route,
    of its scale.
    """

    shifts: Array

    @classmethod
    def none(cls, steps: int) -> "Calibration":
        return cls(np.zeros((len(ROUTES), steps + 1, len(LEVELS)), np.float32))

    @classmethod
    def learn(cls, quantiles: Array, outcomes: Array, routes: Array, worth: float) -> "Calibration":
        """A row is `worth` this share of an independent one, as a seller's horizons overlap."""
        steps = outcomes.shape[1] - 1
        shifts, misses = cls.none(steps).shifts, (outcomes[..., None] - quantiles) / _units(quantiles, routes)
        for route in range(len(ROUTES)):
            for band in [*np.array_split(np.arange(steps), min(BANDS, steps)), np.array([steps])]:
                own = misses[routes == route][:, band].reshape(-1, len(LEVELS))
                if len(own := own[own[:, 0] == own[:, 0]]):
                    count = worth * len(own) / len(band) ** 0.5
                    found = np.quantile(own, LEVELS, axis=0).diagonal() * count / (count + DOUBT)
                    shifts[route, band] = _held_back(found, route)
                elif 0 < band[0] < steps:  # the history was too short to reach these steps
                    shifts[route, band] = shifts[route, band[0] - 1]
        return cls(shifts)

    def apply(self, quantiles: Array, routes: Array, bounds: tuple[Array, Array]) -> Array:
        moved = np.sort(quantiles + self.shifts[routes] * _units(quantiles, routes), 2)
        low, high = bounds
        # Sales that cannot be negative add up to no less than any one step's.
        least = np.clip(moved[:, :-1], low, high).max(1) / (moved.shape[1] - 1)
        moved[:, -1] = np.where(low[:, 0] == 0, np.maximum(moved[:, -1], least), moved[:, -1])
        return np.asarray(np.clip(moved, low, high))


def _units(quantiles: Array, routes: Array) -> Array:
    widths = np.maximum(quantiles[..., -1:] - quantiles[..., :1], LEAST_UNIT)
    return np.where(routes[:, None, None] == STANDARD, widths, 1)


def _held_back(shifts: Array, route: int) -> Array:
    if route == STANDARD:
        # A miss that all sellers shared was that year's economy, and the refit has seen it.
        return np.asarray(shifts - shifts[MEDIAN])
    # The lower half sizes loans, so a conservative route's is never raised.
    return np.where(LEVELS <= 0.5, np.minimum(shifts, 0), shifts)
