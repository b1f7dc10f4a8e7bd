"""Boosted trees on the aggregates: the baseline that the network has to add to."""

from dataclasses import dataclass

import numpy as np
import xgboost as xgb

from ledgerformer.data.arrays import Array
from ledgerformer.features.aggregates import Aggregates
from ledgerformer.model.targets import Target
from ledgerformer.threads import in_parallel

CHUNK_ROWS = 4_000


@dataclass(frozen=True)
class Trees:
    """For each output in turn, one booster for each fold. An output's margin is the mean of theirs."""

    aggregates: Aggregates  # only those that some booster reads
    columns: list[list[int]]
    boosters: list[xgb.Booster]

    def __post_init__(self) -> None:
        for booster in self.boosters:  # chunks run side by side, and a few rows should wake no thread
            booster.set_param({"nthread": 1})

    def margins(self, matrix: Array, target: Target) -> Array:
        """[rows, outputs], from a matrix of `self.aggregates`."""
        total, folds = np.zeros((len(matrix), target.outputs)), len(self.boosters) // target.outputs

        def predict(start: int) -> None:
            chunk = slice(start, start + CHUNK_ROWS)
            for at, (columns, booster) in enumerate(zip(self.columns, self.boosters, strict=True)):
                part = np.ascontiguousarray(matrix[chunk, columns])
                total[chunk, at // folds] += booster.inplace_predict(part, predict_type="margin")

        in_parallel(predict, range(0, len(matrix), CHUNK_ROWS))
        return target.from_boosters(total / folds)
