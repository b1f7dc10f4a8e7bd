"""The backtest's figures, and fan charts that name no seller."""

from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.backtest import Backtest
from ledgerformer.forecast.calibration import pinball
from ledgerformer.forecast.ensemble import in_money
from ledgerformer.forecast.loans import outcome
from ledgerformer.forecast.plan import LEVELS, MEDIAN, ROUTES
from ledgerformer.forecast.windows import Windows, mean_of
from ledgerformer.spec.forecast import Loan

MOST_HORIZONS = 14  # rows of the table by horizon


def naive_errors(past: Array, season: int) -> Array:
    """What MASE divides by: the mean error of seasonal naive or, within one season, of the last value."""
    seasonal, last = (mean_of(np.abs(past[:, lag:] - past[:, :-lag])) for lag in (season, 1))
    return np.where((past == past).sum(1) > season, seasonal, last)


def scores(quantiles: Array, actual: Array, naive: Array | None) -> dict[str, Any]:
    """Of forecasts [rows, steps, levels] in money. A series that never moved has no MASE."""
    seen = actual == actual
    size = np.abs(actual[seen]).sum(dtype=np.float64)
    inside = (quantiles[..., 0] <= actual) & (actual <= quantiles[..., -1])
    mase = None
    if naive is not None and (rows := (naive > 0) & seen.any(1)).any():
        mase = float((mean_of(np.abs(actual - quantiles[..., MEDIAN]))[rows] / naive[rows]).mean())
    return {
        "rows": int(seen.any(1).sum()),
        "loss": float(pinball(quantiles, actual)[seen].sum(dtype=np.float64) / size) if size else None,
        "mase": mase,
        "coverage": float(inside[seen].mean()) if seen.any() else None,
    }


def figures_of(backtest: Backtest, names: list[str], loan: Loan | None) -> dict[str, Any]:
    windows, plan, every = backtest.windows, backtest.windows.plan, slice(None)
    raw, final = (in_money(own, windows.scale) for own in backtest.crossed(names))
    actual = in_money(backtest.outcomes, windows.scale)
    naive = naive_errors(windows.sales, plan.grain.season)

    def both(quantiles: Array, rows: Array | slice) -> dict[str, Any]:
        return {
            "steps": scores(quantiles[rows, :-1], actual[rows, :-1], naive[rows]),
            "totals": scores(quantiles[rows, -1:], actual[rows, -1:], None),
        }

    def lent(terms: Loan, rows: Array) -> dict[str, Any]:
        rows = rows & (actual[:, -1] == actual[:, -1])
        return outcome(final[rows, -1], windows.routes[rows], actual[rows, -1], terms)

    routes = {name: own for at, name in enumerate(ROUTES) if (own := windows.routes == at).any()}
    alone = {
        name: in_money(np.clip(own, *windows.bounds), windows.scale)
        for name, own in backtest.forecasts.items()
    }
    horizons = np.array_split(np.arange(plan.steps), min(plan.steps, MOST_HORIZONS))
    everyone, terms = np.ones(len(windows), bool), loan or Loan()
    return {
        "origins": [plan.date(origin) for origin in np.unique(windows.origins).tolist()],
        "overall": both(final, every),
        "uncalibrated": both(raw, every),
        "by_model": {name: both(own, backtest.judged) for name, own in alone.items()},
        "by_route": {name: both(final, rows) for name, rows in routes.items()},
        "by_horizon": [
            {"first": int(own[0]) + 1, "last": int(own[-1]) + 1}
            | scores(final[:, own], actual[:, own], naive)
            for own in horizons
        ],
        "loan": {
            "terms": terms.model_dump(),
            "overall": lent(terms, everyone),
            "by_route": {name: lent(terms, rows) for name, rows in routes.items()},
            "by_quantile": [
                lent(terms.model_copy(update={"quantile": level}), everyone)
                for level in LEVELS[: MEDIAN + 1].tolist()
            ],
        },
    }


def examples_of(routes: Array, sizes: Array) -> list[tuple[str, int]]:
    """A few sellers to draw, each with a title that does not say who it is."""
    chosen: dict[int, str] = {}
    for route, name in enumerate(ROUTES):
        own = np.flatnonzero(routes == route)
        own = own[np.argsort(sizes[own], kind="stable")]
        places = {"Median": 0.5} | ({} if route else {"Small": 0.1, "Large": 0.9, "Upper-middle": 0.7})
        for size, place in places.items() if len(own) else ():
            chosen.setdefault(
                int(own[int(place * len(own))]), f"{size} seller, {name.replace('_', ' ')} route"
            )
    return [(title, seller) for seller, title in chosen.items()]


def fan_of(title: str, windows: Windows, quantiles: Array) -> dict[str, Any]:
    """One seller's chart, as an index of its usual sales, so that it shows no amount."""
    plan, origin = windows.plan, int(windows.origins[0])
    past = windows.scaled(windows.sales)[0, -max(3 * plan.grain.recent, plan.steps) :]
    past = past[past == past]
    return {
        "title": title,
        "periods": [plan.date(period) for period in range(origin - len(past), origin + plan.steps)],
        "past": np.round(100 * past.astype(np.float64)).tolist(),
        "bands": np.round(
            100 * windows.scaled(quantiles[0, :-1].T[[0, 3, MEDIAN, -4, -1]]).astype(np.float64)
        ).tolist(),
    }
