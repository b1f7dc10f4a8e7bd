"""Growing the trees: each output and fold has its own columns and its own booster."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb

from ledgerformer.data.arrays import Array, rounded_down
from ledgerformer.model.folds import Folds, threads
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.trees import Trees
from ledgerformer.progress import Progress, shared

KEPT_COLUMNS, FEWEST_COLUMNS = 120, 48  # many outputs have fewer each, and take longer steps
SCREEN_ROWS, SCREEN_ROUNDS = 100_000, 50
MAX_ROUNDS, STRIDE, PATIENCE = 2_000, 20, 80
SCREEN = {"eta": 0.15, "subsample": 0.5, "colsample_bytree": 0.5, "max_bin": 32}
GROW = {"eta": 0.04, "subsample": 0.7, "colsample_bytree": 0.3, "max_bin": 64}
# A rare event lives in the tails of a few columns, and in small leaves.
RARE, RARE_BINS, RARE_CAUTION = 0.02, 192, 0.3


def fit_trees(inputs: Inputs, folds: Folds, progress: Progress) -> tuple[Trees, Array]:
    """The trees, and each training example's out-of-fold margins."""
    progress("Trees", 0.0)
    outputs, directions = folds.target.outputs, _directions(inputs)
    most, raw = (
        max(KEPT_COLUMNS // max(outputs // 3, 1), FEWEST_COLUMNS),
        np.full((len(inputs.data), outputs), np.nan),
    )
    most = KEPT_COLUMNS // 2 if outputs == 1 and _is_rare(folds, folds.rows) else most
    columns, boosters = [], []
    with threads(folds.count) as (pool, cores):
        chosen = list(
            pool.map(lambda fold: _screen(inputs, folds, fold, cores, directions, most), range(folds.count))
        )
        for output, report in enumerate(shared(progress, "Trees", outputs)):
            own, grow = folds.only(output), GROW | {"eta": GROW["eta"] * (1 if outputs < 6 else 2)}
            columns += [picks[output] for picks in chosen]
            starts = [
                (inputs, own, fold, cores, picks[output], directions, grow)
                for fold, picks in enumerate(chosen)
            ]
            boosters += _grow(
                list(pool.map(lambda start: _Grower(*start), starts)), pool, raw[:, output], report
            )
    used = sorted({column for own_columns in columns for column in own_columns})
    aggregates = replace(inputs.aggregates, features=[inputs.aggregates.features[at] for at in used])
    trees = Trees(
        aggregates, [np.searchsorted(used, own_columns).tolist() for own_columns in columns], boosters
    )
    with np.errstate(invalid="ignore"):
        return trees, folds.target.from_boosters(raw)


def _grow(
    growers: list["_Grower"], pool: ThreadPoolExecutor, raw: Array, report: Callable[[float], None]
) -> list[xgb.Booster]:
    """Folds grow in step and stop together, since one fold alone is a noisy judge of small data."""
    folds, held = growers[0].folds, np.concatenate([grower.held for grower in growers])
    best, best_rounds = np.inf, 0
    for rounds in range(STRIDE, MAX_ROUNDS + 1, STRIDE):
        margins = np.concatenate(list(pool.map(_Grower.grow, growers)))
        if (loss := folds.losses(held, folds.target.from_boosters(margins[:, None])).sum()) < best * (
            1 - 1e-4
        ):
            best, best_rounds, raw[held] = loss, rounds, margins
        if rounds >= best_rounds + PATIENCE:
            break
        report(0.3 + 0.7 * rounds / max(best_rounds + PATIENCE, 400))
    report(1.0)
    return [grower.booster[:best_rounds] for grower in growers]


def best_columns(inputs: Inputs, folds: Folds, fold: int, count: int) -> list[int]:
    """The columns without a monotone field that tell most on one fold's training rows, for any output."""
    with threads(1) as (_, cores):
        ranked = _screen(inputs, folds, fold, cores, dict.fromkeys(inputs.free_columns, 0), count)
    in_turn = [own[at] for at in range(count) for own in ranked if at < len(own)]
    return list(dict.fromkeys(in_turn + inputs.free_columns))[:count]


def quick_margins(inputs: Inputs, folds: Folds) -> Array:
    """Of the rows that the first fold holds out, from a few trees on its first output."""
    with threads(1) as (_, cores):
        directions, own = _directions(inputs), folds.only(0)
        (columns,) = _screen(inputs, own, 0, cores, directions, KEPT_COLUMNS)
        grower = _Grower(inputs, own, 0, cores, columns, directions, SCREEN)
        return own.target.from_boosters([grower.grow() for _ in range(3)][-1][:, None])


def levels_of(values: Array, most: int, tails: bool = False) -> Array:
    """Round numbers that cut a column into at most this many bins, which may be finer in its `tails`."""
    ordered = np.sort(values[values == values])
    levels = np.unique(ordered) if len(ordered) else np.zeros(1)
    if len(levels) > most:
        shares = (1 - np.cos(np.linspace(0, np.pi, most))) / 2 if tails else np.linspace(0, 1, most)
        levels = np.unique(ordered[(shares * (len(ordered) - 1)).astype(np.int64)])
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


def _screen(
    inputs: Inputs, folds: Folds, fold: int, cores: int, directions: dict[int, int], most: int
) -> list[list[int]]:
    """For each output, the columns that quick trees gain most from on a fold's rows, best first."""
    columns, outputs = list(directions), folds.target.outputs
    if len(columns) <= most:
        return [columns] * outputs
    rows = folds.sample(folds.fitted(fold), SCREEN_ROWS // min(outputs, 8))
    table = xgb.QuantileDMatrix(_take(inputs, rows, columns), max_bin=int(SCREEN["max_bin"]), nthread=cores)
    settings, ranked = SCREEN | ({"colsample_bytree": 0.25} if outputs >= 6 else {}), []
    for output in range(outputs):
        booster = _booster(table, folds.only(output), rows, fold, cores, settings, list(directions.values()))
        _boost(booster, table, SCREEN_ROUNDS)
        gains = booster.get_score(importance_type="total_gain")
        best = sorted(gains, key=gains.__getitem__, reverse=True)[:most]
        ranked.append([columns[int(name[1:])] for name in best] or columns[:1])
    return ranked


def _is_rare(folds: Folds, rows: Array) -> bool:
    events = np.nansum(folds.label[rows, 0]) if folds.target.family == "logistic" else 0
    return bool(50 <= events < RARE * len(rows))


def _take(inputs: Inputs, rows: Array, columns: list[int]) -> Array:
    return np.stack([inputs.matrix[rows, column] for column in columns], axis=1)


def _booster(
    table: xgb.DMatrix,
    folds: Folds,
    rows: Array,
    fold: int,
    cores: int,
    settings: dict[str, Any],
    signs: list[int],
) -> xgb.Booster:
    """Give `table` the labels of these rows, and start a booster on it."""
    target, label = folds.target, folds.label[rows]
    known, prior = ~np.isnan(label[:, 0]), float(folds.prior(rows)[0])
    table.set_weight(folds.weight[rows] * known)
    if target.family == "interval":
        table.set_info(label_lower_bound=np.exp(label[:, 0]), label_upper_bound=np.exp(label[:, 1]))
        signs = [-sign for sign in signs]  # a later event is a lower score
    else:
        table.set_label(np.nan_to_num(label[:, 0]))
    # Leaves are held back in proportion to the evidence that there is, up to a point.
    chance = target.family in ("logistic", "interval")
    evidence = known.sum() * (1 / (2 + 2 * np.cosh(prior)) if chance else 0.25)
    caution = (RARE_CAUTION if _is_rare(folds, rows) else 1) if chance else 4  # a value's loss curves more
    options = {
        **target.objective(prior),
        "max_depth": 4 if evidence < 20_000 else 6,
        "lambda": caution * min(50.0, evidence / 25),
        "min_child_weight": caution * min(10.0, evidence / 125),
        "seed": folds.seed * 100 + fold,
        "nthread": cores,
    }
    constraints = {"monotone_constraints": tuple(signs)} if any(signs) else {}
    return xgb.Booster(options | settings | constraints, [table])


def _boost(booster: xgb.Booster, table: xgb.DMatrix, rounds: int) -> None:
    # XGBoost's generator belongs to the thread, and the pool hands folds to any thread.
    booster.set_param("seed_per_iteration", "1")
    start = booster.num_boosted_rounds()
    for at in range(start, start + rounds):
        booster.update(table, at)


class _Grower:
    """One fold's booster for one output."""

    def __init__(
        self,
        inputs: Inputs,
        folds: Folds,
        fold: int,
        cores: int,
        columns: list[int],
        directions: dict[int, int],
        settings: dict[str, Any],
    ) -> None:
        rows, self.held, self.folds = folds.fitted(fold), folds.held(fold), folds
        if not len(rows := rows[~np.isnan(folds.label[rows, 0])]):
            rows = folds.fitted(fold)  # without weight, so that the booster gives its prior
        matrix, rare = _take(inputs, rows, columns), _is_rare(folds, rows)
        settings = settings | (
            {"max_bin": RARE_BINS, "eta": 2 * GROW["eta"], "colsample_bytree": 0.5} if rare else {}
        )
        for column in matrix.T:
            # Values are moved down to round levels, which then are the only possible thresholds.
            levels = levels_of(column, settings["max_bin"], rare)
            below = np.maximum(np.searchsorted(levels, column, side="right") - 1, 0)
            np.copyto(column, levels[below], where=column == column)
        self.table = xgb.QuantileDMatrix(matrix, max_bin=settings["max_bin"], nthread=cores)
        # With few columns, a tree that draws a third of them could not combine any.
        share = {"colsample_bytree": min(1.0, max(settings["colsample_bytree"], 8 / len(columns)))}
        signs = [directions[column] for column in columns]
        self.booster = _booster(self.table, folds, rows, fold, cores, settings | share, signs)
        self.judged, self.margins = _take(inputs, self.held, columns), None

    def grow(self) -> Array:
        """Add trees, and return XGBoost's margins for the held-out rows."""
        start = self.booster.num_boosted_rounds()
        _boost(self.booster, self.table, STRIDE)
        margins: Array = self.booster.inplace_predict(
            self.judged,
            iteration_range=(start, start + STRIDE),
            predict_type="margin",
            base_margin=self.margins,
        ).copy()
        self.margins = margins  # type: ignore[assignment]
        return margins
