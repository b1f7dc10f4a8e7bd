"""Kaplan and Meier's estimate, and the steps of a default curve."""

import numpy as np

from ledgerformer.data.arrays import Array

MAX_STEPS = 12


def steps_of(horizon: int) -> list[int]:
    return sorted({*range(0, horizon, -(-horizon // MAX_STEPS)), horizon} - {0})


def event_chance(event: Array, duration: Array, weight: Array, times: Array) -> Array:
    """The chance of the event at or before each time. A row censored at a time was still at risk then."""
    levels, level = np.unique(duration, return_inverse=True)
    at_risk = np.bincount(level, weight)[::-1].cumsum()[::-1]
    hazard = np.bincount(level, weight * event) / np.maximum(at_risk, 1e-300)
    return np.append(0.0, 1 - np.cumprod(1 - hazard))[np.searchsorted(levels, times, side="right")]


def at_horizon(event: Array, duration: Array, weight: Array, horizon: int) -> Array:
    """Weights under which the rows whose outcome is known at the horizon stand in for the censored."""
    left = (event == 0) & (duration < horizon)
    # At a tie, events come first. So those rows are no longer at risk of leaving.
    order = 2 * np.unique(duration, return_inverse=True)[1] + left
    return np.asarray(
        np.where(left, 0, weight / np.maximum(1 - event_chance(left, order, weight, order), 1e-3))
    )
