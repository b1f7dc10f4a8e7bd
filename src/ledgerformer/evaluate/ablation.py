"""What each stream adds: the loss in the leading metric when an example has another's events in it."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.evaluate.metrics import Measure, compare
from ledgerformer.evaluate.tasks.judge import LOWER_IS_BETTER, Judge
from ledgerformer.model.predictor import Predictor

RESAMPLES, SAMPLE_ROWS = 200, 10_000


def sample_of(rows: Array, lots: Array) -> Array:
    """Whole customers, chosen by their `lots`, so that file order does not matter."""
    some = rows[lots[rows] < SAMPLE_ROWS / len(rows)]
    return some if len(some) else rows[:SAMPLE_ROWS]


def donors_of(data: Dataset, seed: int) -> Array:
    """For each example, another with the same cut-off or the one before, so that its history is as fresh."""
    lots = np.random.default_rng(seed).permutation(data.customers.max() + 1)[data.customers]
    order = np.lexsort((lots, data.as_of))
    donors = np.empty_like(order)
    donors[order] = np.roll(order, 1)
    return donors


def losses_of(
    predictor: Predictor, data: Dataset, variants: Iterable[Dataset], judge: Judge, seed: int, device: str
) -> list[dict[str, float | None]]:
    """How much worse the shipped arm's leading metric is on each variant of the judge's rows."""
    lead = next(iter(judge.titles))

    def signed(own: Dataset) -> Measure:
        measure = judge.measure(predictor.values(own, predictor.shipped, device))
        return lambda weight: {lead: measure(weight)[lead] * (1 if lead in LOWER_IS_BETTER else -1)}

    measures = {"": signed(data)} | {str(at): signed(own) for at, own in enumerate(variants)}
    return [
        own[lead]
        for own in compare(measures, judge.weight, data.customers, "", seed, RESAMPLES)["lift"].values()
    ]


def ablation(predictor: Predictor, data: Dataset, judge: Judge, seed: int, device: str) -> dict[str, Any]:
    """Nothing is retrained, so streams that say the same thing each add little."""
    donors, names = donors_of(data, seed), list(data.schema.declared)
    losses = losses_of(predictor, data, (data.swapped(name, donors) for name in names), judge, seed, device)
    return {"arm": predictor.shipped, "rows": len(data), "streams": dict(zip(names, losses, strict=True))}
