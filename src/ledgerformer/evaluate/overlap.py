"""Whether the inputs tell two groups apart: the treated from the controls, or the labelled from the rest."""

from typing import Any

import numpy as np
import xgboost as xgb

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import Ranking, compare
from ledgerformer.model.inputs import Inputs

SAMPLE_CELLS, SAMPLE_ROWS = 8_000_000, 40_000
GUESSABLE = 0.52  # the ROC-AUC that an interval must lie above


def separation(inputs: Inputs, rows: Array, group: Array) -> tuple[dict[str, Any], Array]:
    """Small trees guess `group` for each half of the customers from the other half.

    Returns their ROC-AUC, and [2, rows] of the group and the guess, for a sample of the rows.
    """
    step = -(-len(rows) // min(SAMPLE_ROWS, SAMPLE_CELLS // inputs.matrix.shape[1]))
    rows, group = rows[::step], 1.0 * group[::step]
    own = np.unique(inputs.data.customers[rows], return_inverse=True)[1]
    half, guesses = np.random.default_rng(0).permutation(own.max() + 1)[own] % 2 == 0, np.zeros(len(rows))
    settings = {"objective": "binary:logistic", "base_score": (group.sum() + 1) / (len(rows) + 2)}
    for fitted in (half, ~half):
        table = xgb.DMatrix(inputs.matrix[rows[fitted]], group[fitted])
        booster = xgb.train(settings | {"max_depth": 3, "max_bin": 32}, table, 20)
        guesses[~fitted] = booster.inplace_predict(inputs.matrix[rows[~fitted]])
    ranking = Ranking(group, guesses)
    measures = {"": lambda weight: {"roc_auc": ranking.metrics(weight)[0]}}
    figures = compare(measures, np.ones(len(rows)), own, "", 0, 200)
    return figures["arms"][""]["roc_auc"], np.stack([group, guesses])


def randomness(inputs: Inputs, label: Array) -> dict[str, Any]:
    """If the inputs can tell who was treated, an uplift is not an effect."""
    treated = ~np.isnan(label[inputs.rows, 1])
    figure, _ = separation(inputs, inputs.rows, treated)
    return {
        "treated_share": float(treated.mean()),
        "roc_auc": figure,
        "looks_random": (figure["low"] or 0) <= GUESSABLE,
    }
