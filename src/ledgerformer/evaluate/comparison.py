"""The arms side by side, on rows that shaped none of them."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Tables
from ledgerformer.data.decisions import TEST, VALID
from ledgerformer.evaluate.metrics import Ranking, compare
from ledgerformer.model.fitting import Fitted

CURVE_POINTS = 100


def comparison(tables: Tables, fitted: Fitted, references: dict[str, Array]) -> dict[str, Any]:
    task, outcomes, predictor = tables.task, tables.outcomes, fitted.predictor
    test = outcomes.rows(TEST)
    rows = test if len(test) else fitted.judged
    label, weight, customers = outcomes.label[rows], outcomes.weight[rows], tables.customers.codes[rows]
    scores = fitted.scores(rows) | {name: score[rows] for name, score in references.items()}
    figures = compare(label, scores, weight, customers, "trees", task.train.seed)
    judged, design = fitted.judged, predictor.networks.design
    challenger = "hybrid" if predictor.shipped == "trees" else predictor.shipped
    return {
        "verdict": _verdict(challenger, figures["lift"][challenger]["roc_auc"], bool(len(test))),
        "simulated": task.simulated,
        "shipped": predictor.shipped,
        "choice": _choice(fitted, task.model.fusion),
        "network": {"encoder": design.backbone.encoder, "adapt": design.adapt, "fusion": task.model.fusion},
        "evaluated_on": "test" if len(test) else "validation",
        "rows": len(rows),
        "customers": len(np.unique(customers)),
        "base_rate": float(np.average(label, weights=weight)),
        **figures,
        "validation": {
            "on": "the valid rows"
            if len(outcomes.rows(VALID))
            else "held-out customers of the training rows",
            "rows": len(judged),
            "folds": len(predictor.trees.boosters),
            "networks": len(predictor.networks.weights),
            "roc_auc": {
                arm: float(Ranking(outcomes.label[judged], score).metrics(outcomes.weight[judged])[0])
                for arm, score in fitted.scores(judged).items()
            },
            "gain_in_standard_errors": fitted.gain,
            "blends": {arm: asdict(blend) for arm, blend in predictor.blends.items()},
        },
        "curves": {arm: _curve(Ranking(label, score), weight) for arm, score in scores.items()},
    }


def _verdict(arm: str, lift: dict[str, float], tested: bool) -> str:
    size = f"{lift['value']:+.4f} ROC-AUC (95% interval {lift['low']:+.4f} to {lift['high']:+.4f})"
    where = f"on the {'test' if tested else 'validation'} rows"
    if lift["low"] <= 0 <= lift["high"]:
        return f"The lift is not distinguishable from zero: the {arm} is {size} from the trees {where}."
    return f"The {arm} {'beats' if lift['low'] > 0 else 'is worse than'} the trees {where}: {size}."


def _choice(fitted: Fitted, fusion: str) -> str:
    if fusion == "late":
        return "The hybrid ships, as model.fusion is late: it is the trees with the network's embedding."
    if fusion != "stack":
        return f"The network ships, as model.fusion is {fusion}."
    if fitted.predictor.shipped == "trees":
        return "The trees ship: on validation, the hybrid showed no gain over them."
    lead = f"{fitted.gain:.1f} standard errors"
    return f"The hybrid ships: on validation, its log loss is {lead} below the trees'."


def _curve(ranking: Ranking, weight: Array) -> dict[str, list[float]]:
    """Points spread evenly along the ROC curve."""
    false, true = (part[1:] for part in ranking.curve(weight))
    length = false / false[-1] + true / true[-1]
    at = np.unique(np.searchsorted(length, np.linspace(0, 2, CURVE_POINTS + 1)[1:]))
    points = {
        "false_alarms": false / false[-1],
        "recall": true / true[-1],
        "precision": true / (true + false),
    }
    return {name: values[at].round(4).tolist() for name, values in points.items()}
