"""Whether a treatment looks random: if the inputs can tell who got it, an uplift is not an effect."""

from typing import Any

import numpy as np
import xgboost as xgb

from ledgerformer.data.decisions import Outcomes
from ledgerformer.evaluate.metrics import Ranking, compare
from ledgerformer.model.inputs import Inputs

SAMPLE_ROWS = 40_000
GUESSABLE = 0.52  # the ROC-AUC that an interval must lie above


def randomness(inputs: Inputs, outcomes: Outcomes) -> dict[str, Any]:
    """Small trees guess the treatment of one half of the training customers from the other half."""
    rows = inputs.rows[:: -(-len(inputs.rows) // SAMPLE_ROWS)]
    treated, customers = 1.0 * ~np.isnan(outcomes.label[rows, 1]), inputs.data.customers[rows]
    own = np.unique(customers, return_inverse=True)[1]
    half, guesses = np.random.default_rng(0).permutation(own.max() + 1)[own] % 2 == 0, np.zeros(len(rows))
    settings = {"objective": "binary:logistic", "base_score": treated.mean(), "max_depth": 3, "max_bin": 32}
    for fitted in (half, ~half):
        booster = xgb.train(settings, xgb.DMatrix(inputs.matrix[rows[fitted]], treated[fitted]), 20)
        guesses[~fitted] = booster.inplace_predict(inputs.matrix[rows[~fitted]])
    ranking = Ranking(treated, guesses)
    measures = {"": lambda weight: {"roc_auc": ranking.metrics(weight)[0]}}
    figure = compare(measures, np.ones(len(rows)), customers, "", 0, 200)["arms"][""]["roc_auc"]
    return {
        "treated_share": float(treated.mean()),
        "roc_auc": figure,
        "looks_random": (figure["low"] or 0) <= GUESSABLE,
    }
