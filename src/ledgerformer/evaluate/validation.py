"""What a validator asks beyond the arms' metrics: where the model holds, for whom, and who was never seen."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.decisions import PARTS, UNUSED, Outcomes
from ledgerformer.data.groups import FEWEST_CUSTOMERS, MISSING, OTHERS
from ledgerformer.evaluate.book import Book
from ledgerformer.evaluate.metrics import Measure, compare
from ledgerformer.evaluate.overlap import separation
from ledgerformer.evaluate.policy import Queue
from ledgerformer.evaluate.stability import PERIODS, binned, has_shifted, periods_of, psi, score_edges
from ledgerformer.evaluate.tasks.judge import Judge
from ledgerformer.model.inputs import Inputs

MOST_VINTAGES, RESAMPLES = 16, 200
UNLIKE = 0.05  # a chance of being labelled under this part of the labelled share marks an applicant as unseen


@dataclass(frozen=True)
class Validation:
    inputs: Inputs
    outcomes: Outcomes
    book: Book
    judge_of: Callable[[Array], Judge]
    scores: Mapping[str, Array]  # [examples, outputs] by arm; NaN where no model is blind to the row
    shipped: str
    rows: Array  # that are judged
    seed: int

    @property
    def score(self) -> Array:
        """The shipped arm's, as one number."""
        return self.inputs.target.headline(self.scores[self.shipped])

    def group(self, rows: Array, arms: list[str]) -> dict[str, Any] | None:
        """The leading metric of these arms, with its lift over the first."""
        customers, judge = self.inputs.data.customers[rows], self.judge_of(rows)
        if len(np.unique(customers)) < FEWEST_CUSTOMERS:
            return None
        lead = next(iter(judge.titles))

        def leading(measure: Measure) -> Measure:
            return lambda weight: {lead: measure(weight)[lead]}

        measures = {arm: leading(judge.measure(self.scores[arm][rows])) for arm in arms}
        figures = compare(measures, judge.weight, customers, arms[0], self.seed, RESAMPLES)
        return {
            "rows": len(rows),
            "base_rate": judge.observed(self.outcomes.mean(rows)),
            "mean_score": float(np.average(self.score[rows], weights=judge.weight)),
            **{part: {arm: own[lead] for arm, own in by_arm.items()} for part, by_arm in figures.items()},
        }

    def segments(self, arms: list[str]) -> dict[str, Any]:
        found = {
            column: {name: self.group(self.rows[mask[self.rows]], arms) for name, mask in groups.items()}
            for column, groups in self.book.segments.items()
        }
        return {
            column: {name: own for name, own in groups.items() if own} for column, groups in found.items()
        }

    def vintages(self) -> list[dict[str, Any]]:
        """Training rows are scored out of fold. The PSI is against them."""
        data, part = self.inputs.data, self.outcomes.part
        rows = np.flatnonzero(self.outcomes.labelled & (part != UNUSED) & np.isfinite(self.score))
        zone, first = data.schema.request.clocks["time"].zone, rows[part[rows] == part[rows].min()]
        cuts = (periods_of(data.as_of[rows], zone, every) for every in PERIODS)
        names, period = next(
            cut
            for every, cut in zip(PERIODS, cuts, strict=True)
            if len(cut[0]) <= MOST_VINTAGES or every == "year"
        )
        edges, found = score_edges(self.score[first]), []
        for at, kind in np.unique(np.column_stack([period, part[rows]]), axis=0):
            own = rows[(period == at) & (part[rows] == kind)]
            if figures := self.group(own, [self.shipped]):
                counts = [binned(self.score[each], edges) for each in (first, own)]
                shifted = has_shifted(
                    counts[0], counts[1], [len(np.unique(data.customers[each])) for each in (first, own)]
                )
                found.append(
                    {"period": names[at], "part": PARTS[kind], "psi": psi(*counts), "shifted": shifted}
                    | figures
                )
        return found

    def fairness(self, rate: float | None) -> dict[str, Any]:
        """Approvals count everyone who applied in the judged period, whether or not they have a label."""
        data, part = self.inputs.data, self.outcomes.part
        then = (data.as_of >= data.as_of[self.rows].min()) & (data.as_of <= data.as_of[self.rows].max())
        then &= np.isin(part, (*np.unique(part[self.rows]), UNUSED)) & ~self.outcomes.labelled
        applicants, found = np.union1d(self.rows, np.flatnonzero(then & np.isfinite(self.score))), {}
        weight = self.outcomes.weight[applicants]
        approved = Queue(self.score[applicants]).approved(weight, rate or 1)
        for column, groups in self.book.protected.items():
            masks = {name: mask[applicants] & (weight > 0) for name, mask in groups.items()}
            rates = {
                name: float(np.average(approved, weights=weight * mask))
                for name, mask in masks.items()
                if len(np.unique(data.customers[applicants[mask]])) >= FEWEST_CUSTOMERS
            }
            best = max((own for name, own in rates.items() if name not in (OTHERS, MISSING)), default=0)
            found[column] = {
                name: {"applicants": int(masks[name].sum())}
                | ({"approval_rate": own, "approval_ratio": own / best if best else None} if rate else {})
                | (self.group(self.rows[groups[name][self.rows]], [self.shipped]) or {})
                for name, own in rates.items()
            }
        return found

    def unseen(self) -> dict[str, Any] | None:
        """How far the applicants without a label lie outside the labelled ones of the same dates."""
        data, labelled = self.inputs.data, self.outcomes.labelled
        known = np.flatnonzero(labelled & np.isfinite(self.score))
        missing = ~labelled & (
            self.book.declined if self.book.declined.any() else data.as_of <= data.as_of[known].max()
        )
        others = np.flatnonzero(missing & np.isfinite(self.score))
        if len(np.unique(data.customers[others])) < FEWEST_CUSTOMERS:
            return None
        rows = np.union1d(known, others)
        rows = rows[np.lexsort((self.score[rows], data.as_of[rows], data.customers[rows]))]
        figure, (group, guesses) = separation(self.inputs, rows, labelled[rows])
        edges, (low, high) = score_edges(self.score[known]), np.quantile(self.score[known], [0.01, 0.99])
        return {
            "rows": len(others),
            "declined": bool(self.book.declined.any()),
            "roc_auc": figure,
            "unlike_share": float(
                (guesses[group == 0] < UNLIKE * group.mean()).sum() / max((group == 0).sum(), 1)
            ),
            "score_psi": psi(binned(self.score[known], edges), binned(self.score[others], edges)),
            "beyond_share": float(((self.score[others] < low) | (self.score[others] > high)).mean()),
            "mean_score": {
                "labelled": float(self.score[known].mean()),
                "unlabelled": float(self.score[others].mean()),
            },
        }
