"""Growing the trees: each output and fold has its own columns and its own booster."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xgboost as xgb

from ledgerformer.cluster import joined
from ledgerformer.data.arrays import Array, rounded_down, taken
from ledgerformer.data.store import HERE
from ledgerformer.model.folds import Folds
from ledgerformer.model.growth import Grove, Grower, Map, Seedling, boost, labelled, on_workers, taught
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.trees import Trees
from ledgerformer.progress import Progress, shared
from ledgerformer.spec import TrainOptions
from ledgerformer.threads import threads

KEPT_COLUMNS, FEWEST_COLUMNS = 120, 48  # many outputs have fewer each, and take longer steps
SCREEN_ROWS, SCREEN_ROUNDS, BIN_CELLS = 100_000, 50, 1_500_000
LEVEL_ROWS = 1_000_000  # a column's bins are set by about so many
WORKER_ROWS = 100  # of a fold, at least
SCREEN = {"eta": 0.15, "subsample": 0.5, "colsample_bytree": 0.5, "max_bin": 32}
GROW = {"eta": 0.04, "subsample": 0.7, "colsample_bytree": 0.3, "max_bin": 64}
# A rare event lives in the tails of a few columns, and in small leaves.
RARE, RARE_BINS, RARE_CAUTION = 0.02, 192, 0.3


def fit_trees(
    inputs: Inputs, folds: Folds, progress: Progress, options: TrainOptions = HERE
) -> tuple[Trees, Array]:
    """The trees, and each training example's out-of-fold margins."""
    progress("Trees", 0.0)
    outputs, directions = folds.target.outputs, _directions(inputs)
    most, raw = (
        max(KEPT_COLUMNS // max(outputs // 3, 1), FEWEST_COLUMNS),
        np.full((len(inputs.data), outputs), np.nan),
    )
    most = KEPT_COLUMNS // 2 if outputs == 1 and _is_rare(folds, folds.rows) else most
    grow, reports = (
        GROW | {"eta": GROW["eta"] * (1 if outputs < 6 else 2)},
        shared(progress, "Trees", outputs),
    )
    with threads(folds.count) as (pool, cores), joined(options) as cluster:

        def sow(fold: int) -> list[Seedling]:
            picks = enumerate(_screen(inputs, folds, fold, cores, directions, most))
            return [_seedling(inputs, folds.only(at), fold, own, directions, grow) for at, own in picks]

        seedlings = [list(own) for own in zip(*pool.map(sow, range(folds.count)), strict=True)]
        # XGBoost's workers listen on every interface, and on one machine its threads do the same work.
        if cluster and not cluster.private and len(folds.rows) >= WORKER_ROWS * cluster.workers * folds.count:
            forests = on_workers(cluster, inputs.matrix, folds, seedlings, reports)
            for output, forest in enumerate(forests):
                for own, booster in zip(seedlings[output], forest, strict=True):
                    judged = taken(inputs.matrix, held := folds.held(own.fold), own.columns)
                    raw[held, output] = booster.inplace_predict(judged, predict_type="margin")
        else:
            forests = [
                _grow(inputs.matrix, folds.only(at), own, pool.map, cores, raw[:, at], reports[at])
                for at, own in enumerate(seedlings)
            ]
    columns = [seedling.columns for own in seedlings for seedling in own]
    boosters = [booster for forest in forests for booster in forest]
    used = sorted({column for own_columns in columns for column in own_columns})
    aggregates = replace(inputs.aggregates, features=[inputs.aggregates.features[at] for at in used])
    trees = Trees(
        aggregates, [np.searchsorted(used, own_columns).tolist() for own_columns in columns], boosters
    )
    with np.errstate(invalid="ignore"):
        return trees, folds.target.from_boosters(raw)


def _grow(
    matrix: Array,
    folds: Folds,
    seedlings: list[Seedling],
    each: Map,
    cores: int,
    raw: Array,
    report: Callable[[float], None],
) -> list[xgb.Booster]:
    growers, grove = list(each(lambda own: Grower(matrix, folds, own, cores), seedlings)), Grove()
    held = np.concatenate([grower.held for grower in growers])
    for margins in grove.grow(growers, folds, each):
        if margins is not None:
            raw[held] = margins
        report(grove.done)
    return [grower.booster[: grove.best_rounds] for grower in growers]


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
        grower = Grower(inputs.matrix, own, _seedling(inputs, own, 0, columns, directions, SCREEN), cores)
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
    values, bins = (
        taken(inputs.matrix, rows, columns),
        dict[str, Any](max_bin=SCREEN["max_bin"], nthread=cores),
    )
    # XGBoost's search for the bins takes longer than these trees, so it gets only a sample.
    step = len(rows) // max(BIN_CELLS // len(columns), 300)
    cuts = xgb.QuantileDMatrix(_thinned(values, step), **bins) if step > 1 else None
    table = xgb.QuantileDMatrix(values, ref=cuts, **bins)
    settings, ranked = SCREEN | ({"colsample_bytree": 0.25} if outputs >= 6 else {}), []
    for output in range(outputs):
        options = _options(folds.only(output), rows, fold, list(directions.values())) | settings
        booster = xgb.Booster(options | {"nthread": cores}, [labelled(table, folds.only(output), rows)])
        boost(booster, table, SCREEN_ROUNDS)
        gains = booster.get_score(importance_type="total_gain")
        best = sorted(gains, key=gains.__getitem__, reverse=True)[:most]
        ranked.append([columns[int(name[1:])] for name in best] or columns[:1])
    return ranked


def _thinned(values: Array, step: int) -> Array:
    """With each column's extremes, so that a rare flag keeps a bin of its own."""
    return np.vstack([values[::step], np.fmin.reduce(values), np.fmax.reduce(values)])


def _is_rare(folds: Folds, rows: Array) -> bool:
    events = np.nansum(folds.label[rows, 0]) if folds.target.family == "logistic" else 0
    return bool(50 <= events < RARE * len(rows))


def _options(folds: Folds, rows: Array, fold: int, signs: list[int]) -> dict[str, Any]:
    """XGBoost's settings for a booster on these rows."""
    target, prior = folds.target, float(folds.prior(rows)[0])
    if target.family == "interval":
        signs = [-sign for sign in signs]  # a later event is a lower score
    # Leaves are held back in proportion to the evidence that there is, up to a point.
    chance, known = target.family in ("logistic", "interval"), ~np.isnan(folds.label[rows, 0])
    evidence = known.sum() * (1 / (2 + 2 * np.cosh(prior)) if chance else 0.25)
    caution = (RARE_CAUTION if _is_rare(folds, rows) else 1) if chance else 4  # a value's loss curves more
    options = {
        **target.objective(prior),
        "max_depth": 4 if evidence < 20_000 else 6,
        "lambda": caution * min(50.0, evidence / 25),
        "min_child_weight": caution * min(10.0, evidence / 125),
        "seed": folds.seed * 100 + fold,
    }
    return options | ({"monotone_constraints": tuple(signs)} if any(signs) else {})


def _seedling(
    inputs: Inputs,
    folds: Folds,
    fold: int,
    columns: list[int],
    directions: dict[int, int],
    settings: dict[str, Any],
) -> Seedling:
    rows = taught(folds, fold)
    rare, sample = _is_rare(folds, rows), rows[:: -(-len(rows) // LEVEL_ROWS)]
    settings = settings | (
        {"max_bin": RARE_BINS, "eta": 2 * GROW["eta"], "colsample_bytree": 0.5} if rare else {}
    )
    levels = [levels_of(inputs.matrix[sample, column], settings["max_bin"], rare) for column in columns]
    # With few columns, a tree that draws a third of them could not combine any.
    share = {"colsample_bytree": min(1.0, max(settings["colsample_bytree"], 8 / len(columns)))}
    options = _options(folds, rows, fold, [directions[column] for column in columns])
    return Seedling(fold, columns, levels, options | settings | share)
