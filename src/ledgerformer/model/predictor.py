"""Everything that turns tokenised tables into scores."""

from dataclasses import dataclass

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset, Schema
from ledgerformer.model.stack import Arm, Blend
from ledgerformer.model.trees import Trees
from ledgerformer.nn.batch import Shape


@dataclass(frozen=True)
class Networks:
    """One network for each fold. The score is the mean of their log-odds."""

    shape: Shape
    hidden: list[str]  # the fields that they do not read
    weights: list[dict[str, Array]]


@dataclass(frozen=True)
class Predictor:
    schema: Schema
    trees: Trees
    networks: Networks
    blends: dict[Arm, Blend]
    shipped: Arm

    def scores(self, data: Dataset, arm: Arm, device: str) -> Array:
        rows, margins, blend = np.arange(len(data)), np.zeros((2, len(data))), self.blends[arm]
        if blend.trees and len(data):
            margins[0] = self.trees.margins(self.trees.aggregates.compute(data, rows))
        if blend.network and len(data):
            from ledgerformer.model.networks import network_margins  # the trees alone do not wait for torch

            margins[1] = network_margins(self.networks, data, rows, device).mean(0)
        return blend.scores(margins)
