"""The arms side by side, on rows that shaped none of them."""

from dataclasses import asdict
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.decisions import TEST, VALID
from ledgerformer.data.tables import Tables
from ledgerformer.evaluate.ablation import ablation, sample_of
from ledgerformer.evaluate.book import Book
from ledgerformer.evaluate.metrics import Ranking, compare, defined
from ledgerformer.evaluate.policy import Lending
from ledgerformer.evaluate.tasks import judges_of
from ledgerformer.evaluate.tasks.binary import Chances
from ledgerformer.evaluate.validation import Validation
from ledgerformer.evaluate.verdict import choice_of, verdict_of
from ledgerformer.model.fitting import Fitted
from ledgerformer.model.inputs import Inputs


class Comparison:
    """`references` are other scores of all examples, to show beside the arms."""

    def __init__(
        self, tables: Tables, inputs: Inputs, book: Book, fitted: Fitted, references: dict[str, Array]
    ) -> None:
        self.tables, self.data, self.book, self.fitted = tables, inputs.data, book, fitted
        self.task, self.outcomes, self.predictor = tables.task, tables.outcomes, fitted.predictor
        self.tested = bool(len(test := self.outcomes.rows(TEST)))
        self.rows, self.judge_of = (
            test if self.tested else fitted.judged,
            judges_of(tables, self.predictor.target),
        )
        self.judge, self.shipped = self.judge_of(self.rows), self.predictor.shipped
        self.lead, self.challenger = (
            next(iter(self.judge.titles)),
            "hybrid" if self.shipped == "trees" else self.shipped,
        )
        if book.champion is not None:  # only its order is known, so it stands as ranks
            ranks = np.unique(book.champion, return_inverse=True)[1]
            references = references | {"champion": (ranks + 0.5) / len(ranks)}
        scores = fitted.scores(np.arange(len(self.data))) | {
            name: own[:, None] for name, own in references.items()
        }
        self.scores = {arm: own[self.rows] for arm, own in scores.items()}
        self.checks = Validation(
            inputs, self.outcomes, book, self.judge_of, scores, self.shipped, self.rows, self.task.train.seed
        )

    def report(self) -> dict[str, Any]:
        task, judge, checks, design = self.task, self.judge, self.checks, self.predictor.networks.design
        figures = self._compared(list(self.scores), "trees")
        return {
            "verdict": self._verdict(self.challenger, "trees", figures),
            "task": task.task,
            "simulated": task.simulated,
            "shipped": self.shipped,
            "choice": choice_of(self.fitted, task.model.fusion),
            "network": {
                "encoder": design.backbone.encoder,
                "adapt": design.adapt,
                "fusion": task.model.fusion,
            },
            "surprise": self.predictor.surprise and self.predictor.surprise.stream,
            "evaluated_on": "test" if self.tested else "validation",
            "horizon": task.decisions.horizon,
            "rows": len(self.rows),
            "customers": len(np.unique(self.data.customers[self.rows])),
            "base_rate": judge.observed(self.outcomes.mean(self.rows)),
            "mean_score": float(np.average(checks.score[self.rows], weights=judge.weight)),
            "metrics": judge.titles,
            **figures,
            "validation": self._validation(),
            **judge.details(self.scores, self.shipped, self.predictor.blends[self.shipped]),
            "vintages": checks.vintages(),
            "thin_files": self.book.thin_files,
            "segments": checks.segments(
                ["trees", self.challenger, *["champion"] * ("champion" in self.scores)]
            ),
            "fairness": checks.fairness(task.policy.approval_rate if isinstance(judge, Chances) else None),
            "unseen": checks.unseen(),
            **self._champion(),
            **self._policy(),
            **self._parts_of_the_model(),
        }

    def _compared(self, arms: list[str], baseline: str) -> dict[str, Any]:
        measures = {arm: self.judge.measure(self.scores[arm]) for arm in arms}
        if self.book.champion is not None:
            ranked = measures["champion"]
            measures["champion"] = lambda weight: ranked(weight) | {"brier": np.nan}
        return compare(
            measures, self.judge.weight, self.data.customers[self.rows], baseline, self.task.train.seed
        )

    def _verdict(self, arm: str, other: str, figures: dict[str, Any]) -> str:
        where = f"on the {'test' if self.tested else 'validation'} rows"
        return verdict_of(arm, other, figures["lift"][arm][self.lead], self.judge, where)

    def _validation(self) -> dict[str, Any]:
        fitted, predictor, judge = self.fitted, self.predictor, self.judge_of(self.fitted.judged)
        with np.errstate(invalid="ignore", divide="ignore"):
            found = {
                arm: judge.measure(own)(judge.weight) for arm, own in fitted.scores(fitted.judged).items()
            }
        return {
            "on": "the valid rows"
            if len(self.outcomes.rows(VALID))
            else "held-out customers of the training rows",
            "rows": len(fitted.judged),
            "folds": len(predictor.trees.boosters) // predictor.target.outputs,
            "networks": len(predictor.networks.weights),
            self.lead: {arm: defined(own[self.lead]) for arm, own in found.items()},
            "gain_in_standard_errors": fitted.gain,
            "blends": {arm: asdict(blend) for arm, blend in predictor.blends.items()},
        }

    def _champion(self) -> dict[str, Any]:
        if "champion" not in self.scores:
            return {}
        figures, column = self._compared(["champion", self.shipped], "champion"), self.book.champion
        found = {
            "lift": figures["lift"][self.shipped],
            "verdict": self._verdict(self.shipped, "champion", figures),
        }
        return {
            "champion": found | {"unscored": 0 if column is None else int(np.isinf(column[self.rows]).sum())}
        }

    def _policy(self) -> dict[str, Any]:
        if not isinstance(judge := self.judge, Chances):
            return {}
        exposure = None if self.book.exposure is None else self.book.exposure[self.rows]
        risks = {arm: own[:, 0] for arm, own in self.scores.items()}
        lending = Lending(judge.label[:, 0], judge.standing, exposure, self.data.customers[self.rows], risks)
        rivals = (self.shipped, "champion") if "champion" in risks else (self.challenger, "trees")
        return {"policy": lending.figures(self.task.policy.approval_rate, *rivals, self.task.train.seed)}

    def _parts_of_the_model(self) -> dict[str, Any]:
        """Its other heads and its streams. What ships has learnt from all rows but the valid and the test."""
        found: dict[str, Any] = {}
        rows, data, train = (
            self.rows if self.tested else self.outcomes.rows(VALID),
            self.data,
            self.task.train,
        )
        for at, name in enumerate(self.task.decisions.auxiliary if len(rows) else ()):
            ranking = Ranking(self.outcomes.auxiliary[rows, at], self.fitted.heads[rows, at])
            found.setdefault("auxiliary", {})[name] = defined(ranking.metrics(self.outcomes.weight[rows])[0])
        if len(data.schema.declared) > 1 and len(rows):
            rows = sample_of(rows, self.tables.customers.lots(train.seed))
            found["ablation"] = ablation(
                self.predictor, data.only(rows), self.judge_of(rows), train.seed, train.own_device
            )
        return found
