"""What each stream adds: the loss in the leading metric when an example has another's events in it."""

from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.evaluate.metrics import compare
from ledgerformer.evaluate.tasks.judge import LOWER_IS_BETTER, Judge
from ledgerformer.model.predictor import Predictor
from ledgerformer.model.stack import Arm

RESAMPLES = 200


def donors_of(data: Dataset, seed: int) -> Array:
    """For each example, another with the same cut-off or the one before, so that its history is as fresh."""
    lots = np.random.default_rng(seed).permutation(data.customers.max() + 1)[data.customers]
    order = np.lexsort((lots, data.as_of))
    donors = np.empty_like(order)
    donors[order] = np.roll(order, 1)
    return donors


def ablation(
    predictor: Predictor, data: Dataset, judge: Judge, arm: Arm, seed: int, device: str
) -> dict[str, Any]:
    """`data` has the judge's rows. Nothing is retrained, so streams that say the same each add little."""
    donors, lead = donors_of(data, seed), next(iter(judge.titles))
    variants = {".": data} | {name: data.swapped(name, donors) for name in data.schema.declared}
    measures = {name: judge.measure(predictor.values(own, arm, device)) for name, own in variants.items()}
    sign = 1 if lead in LOWER_IS_BETTER else -1
    signed = {
        name: lambda weight, own=own: {lead: sign * own(weight)[lead]} for name, own in measures.items()
    }
    lift = compare(signed, judge.weight, data.customers, ".", seed, RESAMPLES)["lift"]
    return {"arm": arm, "rows": len(data), "streams": {name: own[lead] for name, own in lift.items()}}
