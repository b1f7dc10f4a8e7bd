"""A forecast from one series alone: a seasonal profile, an exponentially smoothed level and a damped trend.

It needs no training. It is the conservative route, a model of its own, and the start of the TFT and trees.
"""

from typing import NamedTuple

import numpy as np

from ledgerformer.compiled import compiled
from ledgerformer.data.arrays import Array
from ledgerformer.forecast.plan import LEVELS, NORMAL, Plan

GAINS = np.array([0.03, 0.08, 0.16, 0.3, 0.55, 0.9])
DAMPING = 0.93
# What a short history cannot show, as shares of its sales: its noise, and how far it drifts in a year.
UNSEEN_NOISE, UNSEEN_DRIFT = 0.35, 0.3


class Smoothed(NamedTuple):
    quantiles: Array  # [rows, steps + 1, levels]
    centre: Array  # [rows, steps + 1]
    season: Array  # [rows, memory + steps]: what the time of the season adds


def smoothed(past: Array, plan: Plan, cautious: bool) -> Smoothed:
    """A `cautious` forecast follows no rise, and allows for what the history is too short to show."""
    rows, steps, grain = len(past), plan.steps, plan.grain
    out = Smoothed(
        np.zeros((rows, steps + 1, len(LEVELS)), np.float32),
        np.zeros((rows, steps + 1), np.float32),
        np.zeros((rows, past.shape[1] + steps), np.float32),
    )
    past = np.ascontiguousarray(past, np.float32)
    _forecast(past, grain.season, grain.recent, grain.year, cautious, LEVELS, NORMAL, *out)
    return out


@compiled
def _season(x: Array, season: int, effect: Array) -> float:
    """Fill in the seasonal `effect`, shrunk by how much of it could be noise. Returns the share fitted."""
    n = len(x)
    if n < 2 * season - season // 4:
        return 0.0
    sums, sizes = np.zeros(n + 1), np.zeros(n + 1)
    for t in range(n):
        sums[t + 1], sizes[t + 1] = sums[t] + x[t], sizes[t] + abs(x[t])
    unit, ratio, means, counts = np.empty(n), np.empty(n), np.zeros(season), np.zeros(season)
    for t in range(n):
        start = min(max(t - season // 2, 0), n - season)
        unit[t] = (sizes[start + season] - sizes[start]) / season + 0.1 * sizes[n] / n + 1e-9
        ratio[t] = (x[t] - (sums[start + season] - sums[start]) / season) / unit[t]
        means[t % season] += ratio[t]
        counts[t % season] += 1
    means /= counts
    noise = 0.0
    for t in range(n):
        noise += (ratio[t] - means[t % season]) ** 2 / (n - season)
    means -= means.mean()
    trust = max(1 - 1.2 * noise * season / n / ((means**2).sum() / (season - 1) + 1e-12), 0.0)
    latest = unit[max(n - 14, 0) :].mean() if season < 12 else unit[n - 1]
    for t in range(len(effect)):
        effect[t] = trust * means[t % season] * (unit[t] if t < n else latest)
    return trust * season / n


@compiled
def _level(x: Array, recent: int, errors: Array) -> tuple[float, float]:
    """The level and gain, averaged over gains by how well each has done. Fills in the one-step `errors`."""
    n, count, fade = len(x), len(GAINS), 1 - 1 / (3 * recent)
    levels, squares, misses, seen = np.full(count, x[0]), np.zeros(count), np.zeros((n, count)), 0.0
    for t in range(1, n):
        seen, least = seen * fade + 1, 1 / (t + 1)
        for at in range(count):
            miss = misses[t, at] = x[t] - levels[at]
            squares[at] = squares[at] * fade + miss**2
            levels[at] += max(GAINS[at], least) * miss
    weights = ((squares.min() + 1e-12) / (squares + 1e-12)) ** (seen / 2)
    weights /= weights.sum()
    for t in range(n):
        errors[t] = 0.0
        for at in range(count):
            errors[t] += weights[at] * misses[t, at]
    return (weights * levels).sum(), (weights * np.maximum(GAINS, 1 / n)).sum()


@compiled
def _slope(x: Array) -> float:
    """Half of the regression's slope, and less where it could be noise."""
    n = len(x)
    if n < 6:
        return 0.0
    time = np.arange(n) - (n - 1) / 2
    slope = (time * x).sum() / (time**2).sum()
    doubt = (x - slope * time).var() / (time**2).sum()
    return float(0.5 * slope**3 / (slope**2 + 4 * doubt + 1e-18))


@compiled
def _forecast(
    past: Array,
    season: int,
    recent: int,
    year: int,
    cautious: bool,
    levels: Array,
    normal: Array,
    quantiles: Array,
    centre: Array,
    effects: Array,
) -> None:
    steps, memory = centre.shape[1] - 1, past.shape[1]
    shape = np.empty(len(levels))
    for row in range(len(past)):
        start = 0
        while start < memory and np.isnan(past[row, start]):
            start += 1
        n = memory - start
        if n == 0:
            continue
        raw, effect, errors = past[row, start:].astype(np.float64), effects[row, start:], np.empty(n)
        fitted = _season(raw, season, effect)
        x, positive = raw - effect[:n], raw.min() >= 0
        level, gain = _level(x, recent, errors)
        slope = _slope(x[max(n - 4 * recent, 0) :])
        if cautious:
            slope, level = min(slope, 0.0), min(level, x[max(n - recent // 2, 0) :].mean())
        errors = np.sort(errors[max(n - 3 * recent, 1) :]) * np.sqrt((1 + fitted) / (1 - fitted))
        count = len(errors)
        sigma = np.sqrt((errors**2).sum() / max(count, 1) + 1e-12)
        # The errors' own shape, for skewed and intermittent sales, once there are enough of them.
        for at in range(len(levels)):
            own = (errors[int(levels[at] * count)] - errors.sum() / count) / sigma if count else 0.0
            shape[at] = normal[at] + (own - normal[at]) * count / (count + 12)
        noise = sigma**2 + cautious * UNSEEN_NOISE**2 / n
        drift = sigma**2 * gain**2 + cautious * UNSEEN_DRIFT**2 / year
        point = level + slope * min((1 - gain) / gain, recent / 2)
        for step in range(steps):
            point += slope * DAMPING ** (step * 12 / recent)
            middle = centre[row, step] = point + effect[n + step]
            # A quiet time of the season, such as a closing day, varies less.
            size = min(max(middle / point, 0.02), 2.0) ** 0.6 if positive and point > 0 else 1.0
            width = size * np.sqrt(noise + step * drift)
            for at in range(len(levels)):
                quantiles[row, step, at] = middle + shape[at] * width
        # Noise averages out over the horizon. An error in the level, and its drift, do not.
        mean = centre[row, steps] = centre[row, :steps].mean()
        width = np.sqrt(noise * (1 + (steps - 1) * gain / 2) / steps + drift * (steps - 1) / 3)
        for at in range(len(levels)):
            quantiles[row, steps, at] = mean + (normal[at] + (shape[at] - normal[at]) / steps**0.5) * width
