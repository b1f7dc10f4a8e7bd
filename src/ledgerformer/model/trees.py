"""Boosted trees on the aggregates: the baseline that the network has to add to."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xgboost as xgb

from ledgerformer.data.arrays import Array, rounded_down
from ledgerformer.features.aggregates import Aggregates
from ledgerformer.model.folds import Folds, threads
from ledgerformer.model.inputs import Inputs
from ledgerformer.progress import Progress

KEPT_COLUMNS = 120
SCREEN_ROWS, SCREEN_ROUNDS = 100_000, 50
MAX_ROUNDS, STRIDE, PATIENCE = 2_000, 20, 80
CHUNK_ROWS = 50_000
SCREEN = {"eta": 0.15, "subsample": 0.5, "colsample_bytree": 0.5, "max_bin": 32}
GROW = {"eta": 0.04, "subsample": 0.7, "colsample_bytree": 0.3, "max_bin": 64}


@dataclass(frozen=True)
class Trees:
    """One booster for each fold. The score is the mean of their log-odds."""

    aggregates: Aggregates  # only those that some booster reads
    columns: list[list[int]]
    boosters: list[xgb.Booster]

    def margins(self, matrix: Array) -> Array:
        """Log-odds, from a matrix of `self.aggregates`."""
        total = np.zeros(len(matrix))
        for start in range(0, len(matrix), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            for columns, booster in zip(self.columns, self.boosters, strict=True):
                part = np.ascontiguousarray(matrix[chunk, columns])
                total[chunk] += booster.inplace_predict(part, predict_type="margin")
        return total / len(self.boosters)


def fit_trees(inputs: Inputs, folds: Folds, progress: Progress) -> tuple[Trees, Array]:
    """The trees, and each training example's out-of-fold log-odds.

    Folds grow in step and stop together, since one fold alone is a noisy judge of small data.
    """
    progress("Trees", 0.0)
    best, best_rounds, out_of_fold = np.inf, 0, np.full(len(inputs.data), np.nan)
    with threads(folds.count) as (pool, cores):
        growers = list(
            pool.map(
                lambda fold: _Grower(inputs, folds, fold, cores, _directions(inputs), KEPT_COLUMNS),
                range(folds.count),
            )
        )
        held = np.concatenate([grower.held for grower in growers])
        for rounds in range(STRIDE, MAX_ROUNDS + 1, STRIDE):
            margins = np.concatenate(list(pool.map(_Grower.grow, growers)))
            if (loss := folds.losses(held, margins).sum()) < best * (1 - 1e-4):
                best, best_rounds, out_of_fold[held] = loss, rounds, margins
            if rounds >= best_rounds + PATIENCE:
                break
            progress("Trees", 0.3 + 0.7 * rounds / max(best_rounds + PATIENCE, 400))
    progress("Trees", 1.0)
    used = sorted({column for grower in growers for column in grower.columns})
    aggregates = replace(inputs.aggregates, features=[inputs.aggregates.features[at] for at in used])
    columns = [np.searchsorted(used, grower.columns).tolist() for grower in growers]
    return Trees(aggregates, columns, [grower.booster[:best_rounds] for grower in growers]), out_of_fold


def best_columns(inputs: Inputs, folds: Folds, fold: int, count: int) -> list[int]:
    """The columns without a monotone field that tell most on one fold's training rows."""
    with threads(1) as (_, cores):
        grower = _Grower(inputs, folds, fold, cores, dict.fromkeys(inputs.free_columns, 0), count)
    return (grower.columns + [at for at in inputs.free_columns if at not in grower.columns])[:count]


def levels_of(values: Array, most: int) -> Array:
    """Round numbers that cut a column into at most this many bins."""
    ordered = np.sort(values[values == values])
    levels = np.unique(ordered) if len(ordered) else np.zeros(1)
    if len(levels) > most:
        levels = np.unique(ordered[np.linspace(0, len(ordered) - 1, most).astype(np.int64)])
    return rounded_down(levels).astype(np.float32)


def _directions(inputs: Inputs) -> dict[int, int]:
    """The columns that the trees may read, each with its monotone direction or 0."""
    directions = {}
    for at, feature in enumerate(inputs.aggregates.features):
        asked = [inputs.monotone[field] for field in feature.fields if field in inputs.monotone]
        if not asked or feature.rising is None:
            directions[at] = 0
        elif feature.rising:
            directions[at] = asked[0]
    return directions


class _Grower:
    """One fold's booster. Quick trees first pick its columns, from that fold's training rows alone."""

    def __init__(
        self, inputs: Inputs, folds: Folds, fold: int, cores: int, directions: dict[int, int], most: int
    ) -> None:
        self.matrix, self.folds, self.directions = inputs.matrix, folds, directions
        rows, self.held = folds.fitted(fold), folds.held(fold)
        rate = folds.base_rate(rows)
        # Leaves are held back in proportion to the evidence that there is, up to a point.
        evidence = len(rows) * rate * (1 - rate)
        self.shared = {
            "objective": "binary:logistic",
            "base_score": rate,
            "max_depth": 4 if evidence < 20_000 else 6,
            "lambda": min(50.0, evidence / 25),
            "min_child_weight": min(10.0, evidence / 125),
            "seed": folds.seed * 100 + fold,
            "nthread": cores,
        }
        self.columns = list(self.directions)
        if len(self.columns) > most:
            self._start(rows[:: -(-len(rows) // SCREEN_ROWS)], SCREEN)
            self._boost(SCREEN_ROUNDS)
            gains = self.booster.get_score(importance_type="total_gain")
            ranked = sorted(gains, key=gains.__getitem__, reverse=True)[:most]
            self.columns = sorted(self.columns[int(name[1:])] for name in ranked) or self.columns[:1]
        # With few columns, a tree that draws a third of them could not combine any.
        share = min(1.0, max(GROW["colsample_bytree"], 8 / len(self.columns)))
        self._start(rows, GROW | {"colsample_bytree": share}, kept=True)
        self.judged = self._take(self.held)
        self.margins = np.full(len(self.held), np.log(rate / (1 - rate)), np.float32)

    def grow(self) -> Array:
        """Add trees, and return the held-out log-odds."""
        start = self.booster.num_boosted_rounds()
        self._boost(STRIDE)
        self.margins = self.booster.inplace_predict(
            self.judged,
            iteration_range=(start, start + STRIDE),
            predict_type="margin",
            base_margin=self.margins,
        ).copy()
        return self.margins

    def _take(self, rows: Array) -> Array:
        return np.stack([self.matrix[rows, column] for column in self.columns], axis=1)

    def _start(self, rows: Array, settings: dict[str, Any], kept: bool = False) -> None:
        label, weight = self.folds.label[rows], self.folds.weight[rows]
        matrix = self._take(rows)
        for column in matrix.T if kept else ():
            # Values are moved down to round levels, which then are the only possible thresholds.
            levels = levels_of(column, settings["max_bin"])
            below = np.maximum(np.searchsorted(levels, column, side="right") - 1, 0)
            np.copyto(column, levels[below], where=column == column)
        self.train = xgb.QuantileDMatrix(
            matrix,
            label,
            weight=weight,
            max_bin=settings["max_bin"],
            nthread=self.shared["nthread"],
        )
        directions = tuple(self.directions[column] for column in self.columns)
        constraints = {"monotone_constraints": directions} if any(directions) else {}
        self.booster = xgb.Booster(self.shared | settings | constraints, [self.train])

    def _boost(self, rounds: int) -> None:
        # XGBoost's generator belongs to the thread, and the pool hands folds to any thread.
        self.booster.set_param("seed_per_iteration", "1")
        start = self.booster.num_boosted_rounds()
        for at in range(start, start + rounds):
            self.booster.update(self.train, at)
