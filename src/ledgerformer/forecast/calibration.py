"""What the backtest teaches: how to weigh the models, and how far to move each quantile."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.plan import DORMANT, LEVELS, MEDIAN, ROUTES, SHORT

# One stretch of time is a noisy judge: following it fully did worse, on later periods, than not at all.
PRIOR = {"smoothing": 0.4, "naive": 0.2}  # a trained model's weight starts at 1
HOPELESS = 0.3  # a model whose loss is this much above the best gets no weight
LEAST_WEIGHT = 0.04
PERIOD_NOISE = 0.2  # how far one period's best stretch strays from the next one's, as a logarithm
DOUBT = 30  # with so many independent outcomes, a shift counts half
BANDS = 3  # of steps that are calibrated together
STRETCHES = np.linspace(-1.2, 1.2, 49)
OUTER = [0, 1, -2, -1]
Bounds = tuple[Array, Array]


def pinball(quantiles: Array, outcomes: Array, levels: Array = LEVELS) -> Array:
    """Twice the loss, averaged over the levels. For a point forecast, that is its absolute error."""
    misses = outcomes[..., None] - quantiles
    return np.asarray(2 * (misses * levels.astype(np.float32) - np.minimum(misses, 0)).mean(-1))


def blended(forecasts: Mapping[str, Array], weights: Mapping[str, float]) -> Array:
    return np.asarray(sum(weight * forecasts[name] for name, weight in weights.items()))


def weigh(losses: Mapping[str, float]) -> dict[str, float]:
    best = min(losses.values()) + 1e-30
    votes = {name: PRIOR.get(name, 1) * (1 - (loss / best - 1) / HOPELESS) for name, loss in losses.items()}
    votes = {name: own for name, own in votes.items() if own > LEAST_WEIGHT * max(votes.values())}
    return {name: own / sum(votes.values()) for name, own in votes.items()}


@dataclass(frozen=True)
class Calibration:
    stretch: Array  # [steps + 1]: of the standard route's quantiles, away from their median
    shifts: Array  # [routes, steps + 1, levels]: of the other routes', in units of a row's scale

    @classmethod
    def none(cls, steps: int) -> "Calibration":
        return cls(
            np.ones(steps + 1, np.float32), np.zeros((len(ROUTES), steps + 1, len(LEVELS)), np.float32)
        )

    def apply(self, quantiles: Array, routes: Array, bounds: Bounds) -> Array:
        stretch = np.where(np.isin(routes, (SHORT, DORMANT))[:, None], 1, self.stretch)[..., None]
        moved = _stretched(quantiles + self.shifts[routes], stretch, bounds)
        moved.sort(2)
        # Sales that cannot be negative add up to no less than any one step's.
        least = moved[:, :-1].max(1) / (moved.shape[1] - 1)
        moved[:, -1] = np.where(bounds[0][:, 0] == 0, np.maximum(moved[:, -1], least), moved[:, -1])
        return moved


def stretch_of(quantiles: Array, outcomes: Array, bounds: Bounds, worth: float) -> Array:
    """The factors that best place the outer quantiles, drawn towards 1 by how much could be chance.

    A row is `worth` this share of an independent one, as the horizons of one seller overlap.
    """
    outer = quantiles[..., [*OUTER, MEDIAN]]
    weights = 1 / np.maximum(quantiles[..., -1] - quantiles[..., 0], 0.02)
    tried = (_stretched(outer, own, bounds, -1)[..., :-1] for own in np.exp(STRETCHES).tolist())
    losses = np.array([np.nansum(pinball(own, outcomes, LEVELS[OUTER]) * weights, 0) for own in tried])
    counts, logs = worth * (outcomes == outcomes).sum(0), np.zeros(outcomes.shape[1], np.float32)
    for band in _bands(outcomes):
        if count := counts[band].sum() / len(band) ** 0.5:
            best = STRETCHES[(losses[:, band].sum(1) + 1e-6 * np.abs(STRETCHES)).argmin()]
            logs[band] = best**3 / (best**2 + PERIOD_NOISE**2 + 4 / count)
        else:
            logs[band] = logs[band[0] - 1]
    # A history too short to reach the horizon is no evidence for narrower bands.
    return np.exp(logs if counts[-1] else np.maximum(logs, 0))


def shifts_of(quantiles: Array, outcomes: Array, worth: float) -> Array:
    """Conformal shifts for a conservative route. The lower half sizes loans, so it is never raised."""
    shifts = np.zeros(quantiles.shape[1:], np.float32)
    for band in _bands(outcomes):
        misses = (outcomes[:, band, None] - quantiles[:, band]).reshape(-1, len(LEVELS))
        if len(misses := misses[misses[:, 0] == misses[:, 0]]):
            count = worth * len(misses) / len(band) ** 0.5
            shifts[band] = np.quantile(misses, LEVELS, axis=0).diagonal() * count / (count + DOUBT)
        else:
            shifts[band] = shifts[band[0] - 1]
    return np.where(LEVELS <= 0.5, np.minimum(shifts, 0), shifts)


def _bands(outcomes: Array) -> list[Array]:
    """The total is the last. A band that the history does not reach takes after the one before."""
    steps = outcomes.shape[1] - 1
    return [*np.array_split(np.arange(steps), min(BANDS, steps)), np.array([steps])]


def _stretched(quantiles: Array, stretch: Array | float, bounds: Bounds, median: int = MEDIAN) -> Array:
    """A quantile that is at zero stays there: no sale at all is then a likely outcome."""
    middle = quantiles[..., median, None]
    moved = np.clip(middle + stretch * (quantiles - middle), *bounds)
    return np.where((quantiles <= bounds[0]) | (quantiles >= bounds[1]), 0, moved)
