"""Fitting the arms in folds, calibrating them, and choosing one."""

from dataclasses import dataclass

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Tables
from ledgerformer.model.folds import Folds
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.networks import fit_networks, network_margins
from ledgerformer.model.predictor import Predictor
from ledgerformer.model.stack import ARMS, SURE, Arm, Blend, gain
from ledgerformer.model.trees import fit_trees
from ledgerformer.progress import Progress


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    margins: Array  # [2, examples] of the trees and the network, from models that did not learn from that row
    fold: Array  # [examples] the one fold that scored each, or -1 for the mean of all
    judged: Array  # the rows that the blends were fitted on, and the arm chosen on
    gain: float

    def scores(self, rows: Array) -> dict[str, Array]:
        return {arm: blend.scores(self.margins[:, rows]) for arm, blend in self.predictor.blends.items()}


def fit_predictor(
    tables: Tables, inputs: Inputs, valid: Array, test: Array, progress: Progress, arm: Arm | None = None
) -> Fitted:
    """Fit on `inputs.rows`. Calibrate and choose on `valid` or, without such rows, out of fold."""
    task, outcomes, data = tables.task, tables.outcomes, inputs.data
    folds = Folds.cut(inputs.rows, outcomes, data.customers, task.train.folds, task.train.seed)
    margins = np.empty((2, len(data)))
    trees, margins[0] = fit_trees(inputs, folds, progress)
    networks, margins[1] = fit_networks(inputs, folds, task, progress)

    # Valid and test rows are scored as new rows will be. Any other row's label window may overlap that of a
    # training row of its customer, so it is scored by the fold that held the customer out.
    fold = folds.fold.copy()
    fold[valid], fold[test] = -1, -1
    if len(rest := np.setdiff1d(np.arange(len(data)), inputs.rows)):
        margins[0, rest] = trees.margins(trees.aggregates.compute(data, rest))
        each = network_margins(networks, data, rest, task.train.device)
        margins[1, rest] = np.vstack([each, each.mean(0)])[fold[rest], np.arange(len(rest))]

    judged = valid if len(valid) else inputs.rows
    evidence = margins[:, judged], outcomes.label[judged], outcomes.weight[judged]
    blends = {name: Blend.fit(name, *evidence) for name in ARMS}
    lead = gain(blends, *evidence, data.customers[judged])
    arm = arm or ("network" if task.model.fusion == "none" else "hybrid" if lead > SURE else "trees")
    return Fitted(Predictor(data.schema, trees, networks, blends, arm), margins, fold, judged, lead)
