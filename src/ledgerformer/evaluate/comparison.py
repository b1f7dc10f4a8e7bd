"""The arms side by side, on rows that shaped none of them."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Tables
from ledgerformer.data.decisions import TEST, VALID
from ledgerformer.evaluate.ablation import ablation, sample_of
from ledgerformer.evaluate.book import Book
from ledgerformer.evaluate.metrics import Measure, Ranking, compare, defined
from ledgerformer.evaluate.policy import Lending
from ledgerformer.evaluate.tasks import JUDGES
from ledgerformer.evaluate.tasks.binary import Chances
from ledgerformer.evaluate.tasks.judge import Judge
from ledgerformer.evaluate.validation import Validation
from ledgerformer.evaluate.verdict import choice_of, verdict_of
from ledgerformer.model.fitting import Fitted
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.targets import Target


def judges_of(tables: Tables, target: Target) -> Callable[[Array], Judge]:
    outcomes, task = tables.unchecked_outcomes, tables.task
    return lambda rows: JUDGES[target.task](target, task.policy, outcomes.label[rows], outcomes.weight[rows])


def comparison(
    tables: Tables, inputs: Inputs, book: Book, fitted: Fitted, references: dict[str, Array]
) -> dict[str, Any]:
    task, outcomes, predictor, data = tables.task, tables.outcomes, fitted.predictor, inputs.data
    test, judged, design = outcomes.rows(TEST), fitted.judged, predictor.networks.design
    rows, judge_of = test if len(test) else judged, judges_of(tables, predictor.target)
    judge, customers, seed, shipped = judge_of(rows), data.customers[rows], task.train.seed, predictor.shipped
    if book.champion is not None:  # only its order is known, so it stands as ranks
        references = references | {
            "champion": (np.unique(book.champion, return_inverse=True)[1] + 0.5) / len(data)
        }
    everywhere = fitted.scores(np.arange(len(data))) | {
        name: own[:, None] for name, own in references.items()
    }
    scores = {arm: own[rows] for arm, own in everywhere.items()}
    measures = {arm: judge.measure(own) for arm, own in scores.items()}
    ranks_only = ["champion"] * (book.champion is not None)
    measures |= {arm: _without_brier(measures[arm]) for arm in ranks_only}
    figures, lead = compare(measures, judge.weight, customers, "trees", seed), next(iter(judge.titles))
    challenger = "hybrid" if shipped == "trees" else shipped
    with np.errstate(invalid="ignore", divide="ignore"):
        validated = {
            arm: judge_of(judged).measure(own)(outcomes.weight[judged])
            for arm, own in fitted.scores(judged).items()
        }
    checks = Validation(inputs, outcomes, book, judge_of, everywhere, shipped, rows, seed)
    where = f"on the {'test' if len(test) else 'validation'} rows"
    report = {
        "verdict": verdict_of(challenger, "trees", figures["lift"][challenger][lead], judge, where),
        "task": task.task,
        "simulated": task.simulated,
        "shipped": shipped,
        "choice": choice_of(fitted, task.model.fusion),
        "network": {"encoder": design.backbone.encoder, "adapt": design.adapt, "fusion": task.model.fusion},
        "surprise": predictor.surprise and predictor.surprise.stream,
        "evaluated_on": "test" if len(test) else "validation",
        "horizon": task.decisions.horizon,
        "rows": len(rows),
        "customers": len(np.unique(customers)),
        "base_rate": judge.observed(outcomes.mean(rows)),
        "mean_score": float(np.average(checks.score[rows], weights=judge.weight)),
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
        **judge.details(scores, shipped, predictor.blends[shipped]),
        "vintages": checks.vintages(),
        "thin_files": book.thin_files,
        "segments": checks.segments(["trees", challenger, *["champion"] * ("champion" in scores)]),
        "fairness": checks.fairness(task.policy.approval_rate if isinstance(judge, Chances) else None),
        "unseen": checks.unseen(),
    }
    if "champion" in scores:
        pair = {arm: measures[arm] for arm in ("champion", shipped)}
        lift = compare(pair, judge.weight, customers, "champion", seed)["lift"][shipped]
        unscored = 0 if book.champion is None else int(np.isinf(book.champion[rows]).sum())
        report["champion"] = {
            "lift": lift,
            "verdict": verdict_of(shipped, "champion", lift[lead], judge, where),
            "unscored": unscored,
        }
    if isinstance(judge, Chances):
        exposure = None if book.exposure is None else book.exposure[rows]
        lending = Lending(
            judge.label[:, 0],
            judge.standing,
            exposure,
            customers,
            {arm: own[:, 0] for arm, own in scores.items()},
        )
        rivals = (shipped, "champion") if "champion" in scores else (challenger, "trees")
        report["policy"] = lending.figures(task.policy.approval_rate, *rivals, seed)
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
        some = sample_of(unseen, tables.customers.lots(seed))
        sample = data.moved(some, data.as_of[some], None, None)
        report["ablation"] = ablation(predictor, sample, judge_of(some), seed, task.train.device)
    return report


def _without_brier(measure: Measure) -> Measure:
    return lambda weight: measure(weight) | {"brier": np.nan}
