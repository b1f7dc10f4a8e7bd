"""The arms side by side, on rows that shaped none of them."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset, Tables
from ledgerformer.data.decisions import TEST, VALID
from ledgerformer.evaluate.ablation import ablation
from ledgerformer.evaluate.metrics import Ranking, compare
from ledgerformer.evaluate.tasks import JUDGES
from ledgerformer.evaluate.tasks.judge import LOWER_IS_BETTER, Judge
from ledgerformer.model.fitting import Fitted

ABLATION_ROWS = 10_000


def comparison(tables: Tables, data: Dataset, fitted: Fitted, references: dict[str, Array]) -> dict[str, Any]:
    task, outcomes, predictor = tables.task, tables.outcomes, fitted.predictor
    test, judged, design = outcomes.rows(TEST), fitted.judged, predictor.networks.design
    rows = test if len(test) else judged

    def judge_of(rows: Array) -> Judge:
        return JUDGES[task.task](predictor.target, task.policy, outcomes.label[rows], outcomes.weight[rows])

    judge, customers, seed = judge_of(rows), data.customers[rows], task.train.seed
    scores = fitted.scores(rows) | {name: score[rows, None] for name, score in references.items()}
    figures = compare(
        {arm: judge.measure(own) for arm, own in scores.items()}, judge.weight, customers, "trees", seed
    )
    lead, challenger = (
        next(iter(judge.titles)),
        "hybrid" if predictor.shipped == "trees" else predictor.shipped,
    )
    validated = {
        arm: judge_of(judged).measure(own)(outcomes.weight[judged])
        for arm, own in fitted.scores(judged).items()
    }
    report = {
        "verdict": _verdict(challenger, figures["lift"][challenger][lead], judge, bool(len(test))),
        "task": task.task,
        "simulated": task.simulated,
        "shipped": predictor.shipped,
        "choice": _choice(fitted, task.model.fusion),
        "network": {"encoder": design.backbone.encoder, "adapt": design.adapt, "fusion": task.model.fusion},
        "surprise": predictor.surprise and predictor.surprise.stream,
        "evaluated_on": "test" if len(test) else "validation",
        "rows": len(rows),
        "customers": len(np.unique(customers)),
        "base_rate": outcomes.mean(rows),
        "metrics": judge.titles,
        **figures,
        "validation": {
            "on": "the valid rows"
            if len(outcomes.rows(VALID))
            else "held-out customers of the training rows",
            "rows": len(judged),
            "folds": len(predictor.trees.boosters) // predictor.target.outputs,
            "networks": len(predictor.networks.weights),
            lead: {arm: defined(own[lead]) for arm, own in validated.items()},
            "gain_in_standard_errors": fitted.gain,
            "blends": {arm: asdict(blend) for arm, blend in predictor.blends.items()},
        },
        **judge.details(scores, predictor.shipped, predictor.blends[predictor.shipped]),
    }
    unseen = test if len(test) else outcomes.rows(VALID)  # what ships has learnt from all other rows
    if task.decisions.auxiliary and len(unseen):
        heads = zip(
            task.decisions.auxiliary, outcomes.auxiliary[unseen].T, fitted.heads[unseen].T, strict=True
        )
        weight = outcomes.weight[unseen]
        report["auxiliary"] = {
            name: defined(Ranking(label, own).metrics(weight)[0]) for name, label, own in heads
        }
    if len(data.schema.declared) > 1 and len(unseen):
        some = unseen[tables.customers.lots(seed)[unseen] < ABLATION_ROWS / len(unseen)]
        some = some if len(some) else unseen[:ABLATION_ROWS]
        sample = data.moved(some, data.as_of[some], None, None)
        report["ablation"] = ablation(
            predictor, sample, judge_of(some), predictor.shipped, seed, task.train.device
        )
    return report


def defined(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def _verdict(arm: str, lift: dict[str, float | None], judge: Judge, tested: bool) -> str:
    (lead, title), where = (
        next(iter(judge.titles.items())),
        f"on the {'test' if tested else 'validation'} rows",
    )
    value, low, high = lift.values()
    if value is None or low is None or high is None:
        return f"The arms cannot be compared: {title} is undefined {where}."
    size = f"{value:+.4f} {title} (95% interval {low:+.4f} to {high:+.4f})"
    if low <= 0 <= high:
        return f"The lift is not distinguishable from zero: the {arm} is {size} from the trees {where}."
    better = (low > 0) != (lead in LOWER_IS_BETTER)
    return f"The {arm} {'beats' if better else 'is worse than'} the trees {where}: {size}."


def _choice(fitted: Fitted, fusion: str) -> str:
    if fusion == "late":
        return "The hybrid ships, as model.fusion is late: it is the trees with the network's embedding."
    if fusion != "stack":
        return f"The network ships, as model.fusion is {fusion}."
    if fitted.predictor.shipped == "trees":
        return "The trees ship: on validation, the hybrid showed no gain over them."
    return f"The hybrid ships: on validation, its loss is {fitted.gain:.1f} standard errors below the trees'."
