"""Fitting the arms in folds, calibrating them, and choosing one."""

from dataclasses import dataclass, replace

import numpy as np

from ledgerformer.data.arrays import Array, on_disk
from ledgerformer.data.dataset import Tables
from ledgerformer.errors import InputError
from ledgerformer.model import inference
from ledgerformer.model.base import Base
from ledgerformer.model.designs import design_of
from ledgerformer.model.folds import Folds, held_share
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.journal import Journal
from ledgerformer.model.networks import Lesson, fit_networks
from ledgerformer.model.predictor import Networks, Predictor, Taught, embedding_features, late_margins
from ledgerformer.model.stack import ARMS, LATE, LATE_ARMS, NETWORK, SURE, TREES, Arm, Blend, gain
from ledgerformer.model.trees import Trees, fit_trees
from ledgerformer.nn.design import Design
from ledgerformer.progress import Progress

ASKED: dict[str, Arm] = {"none": "network", "joint": "network", "late": "hybrid"}  # what each fusion ships
LATE_SHARE = 0.15  # of customers, whose labels tune the network that late fusion reads


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    margins: Array  # [3, examples] from models that did not learn from that row; NaN where there is none
    fold: Array  # [examples] the one network that scored each, or -1 for the mean of all
    judged: Array  # the rows that the blends were fitted on, and the arm chosen on
    gain: float

    def scores(self, rows: Array) -> dict[str, Array]:
        return {arm: blend.scores(self.margins[:, rows]) for arm, blend in self.predictor.blends.items()}


def fit_predictor(
    tables: Tables,
    inputs: Inputs,
    base: Base | None,
    judges: tuple[Array, Array],
    journal: Journal,
    progress: Progress,
    refit: Arm | None = None,
) -> Fitted:
    """Fit on `inputs.rows`. Of the valid and test rows in `judges`, the first calibrate and choose.

    Without valid rows, that happens out of fold. `refit` is an arm that has been chosen already.
    """
    task, outcomes, data, (valid, test) = tables.task, tables.outcomes, inputs.data, judges
    design = design_of(inputs, task.model, base)
    folds = Folds.cut(inputs.rows, outcomes, data.customers, task.train.folds, task.train.seed)
    own, unseen = _network_folds(tables, folds, design, base)
    margins = np.full((3, len(data)), np.nan)
    trees, margins[TREES] = fit_trees(inputs, folds, progress)
    lesson = Lesson(inputs, own, design, base, task.train, journal, "refit" if refit else "network")
    networks, margins[NETWORK] = fit_networks(lesson, progress)

    # Valid and test rows are scored as new rows will be. Any other row's label window may overlap that of a
    # training row of its customer, so it is scored by the fold that held the customer out, if one did.
    fold, everything = own.fold.copy(), np.arange(len(data))
    fold[valid], fold[test] = -1, -1
    if len(rest := np.setdiff1d(everything[fold < own.count], own.rows)):
        each = inference.margins(networks, data, rest, task.train.device)
        margins[NETWORK, rest] = np.vstack([each, each.mean(0)])[fold[rest], np.arange(len(rest))]
    margins[NETWORK, ~unseen] = np.nan
    if len(new := np.concatenate(judges)):
        margins[TREES, new] = trees.margins(trees.aggregates.compute(data, new))
    late = None
    if task.model.fusion == "late":
        others = replace(folds, rows=inputs.rows[own.fold[inputs.rows] < 0])
        late, margins[LATE] = _fit_late(inputs, others, networks, new, task.train.device, progress)

    scored = np.isfinite(margins[: 3 if late else 2]).all(0)
    judged = valid if len(valid) else _enough(inputs.rows[scored[inputs.rows]], outcomes.label)
    evidence = margins[:, judged], outcomes.label[judged], outcomes.weight[judged]
    blends = {arm: Blend.fit(start, *evidence) for arm, start in (LATE_ARMS if late else ARMS).items()}
    lead = gain(blends, *evidence, data.customers[judged])
    arm = refit or ASKED.get(task.model.fusion) or ("hybrid" if lead > SURE else "trees")
    predictor = Predictor(data.schema, trees, networks, late, blends, arm, Taught.of(tables, own.fitted(0)))
    return Fitted(predictor, margins, np.where(fold < own.count, fold, -1), judged, lead)


def _network_folds(tables: Tables, folds: Folds, design: Design, base: Base | None) -> tuple[Folds, Array]:
    """The networks' folds, and the examples whose outcome windows no base has seen.

    One network with one hold-out stands in for the folds where they would cost too much, or could not be
    judged: a base has learnt from what came after most training cut-offs, but not for its held-out customers.
    """
    task, rows = tables.task, folds.rows
    lots = tables.customers.lots(base.seed if base else folds.seed)
    share = base.held_share if base else held_share(len(np.unique(tables.customers.codes[rows])))
    unseen = (lots < share) | (tables.as_of > (base.latest if base else -np.inf))
    cheap = design.backbone.encoder == "timeline" or design.adapt == "probe"
    if task.model.fusion == "late":
        fold = np.select([lots < share / 4, lots > 1 - LATE_SHARE], [0, 1], -1)
    elif unseen[rows].all() and (cheap or task.train.folds):
        return folds, unseen
    else:
        fold = np.where(lots < share, 0, 1)
    own = replace(folds, count=1, rows=rows[fold[rows] >= 0], fold=np.where(folds.fold < 0, -1, fold))
    _enough(own.held(0), folds.label, classes=1)
    _enough(own.fitted(0), folds.label)
    return own, unseen


def _enough(rows: Array, label: Array, classes: int = 2) -> Array:
    if len(np.unique(label[rows])) < classes:
        raise InputError(
            "Too few training customers to hold some out, with both labels on each side. "
            "Add examples, or train the default model without a base."
        )
    return rows


def _fit_late(
    inputs: Inputs, folds: Folds, networks: Networks, new: Array, device: str, progress: Progress
) -> tuple[Trees, Array]:
    """Trees on the aggregates and the embedding, from customers whose labels the network never saw."""
    vectors = inference.vectors(networks, inputs.data, np.concatenate([folds.rows, new]), device)
    features = [*inputs.aggregates.features, *embedding_features(vectors.shape[1])]
    matrix = on_disk((len(features), len(vectors)), np.float32).T
    np.concatenate([inputs.matrix, vectors], axis=1, out=matrix)
    wider = replace(inputs, aggregates=replace(inputs.aggregates, features=features), matrix=matrix)
    trees, margins = fit_trees(wider, folds, lambda stage, done: progress("Late fusion", done))
    if len(new):
        margins[new] = late_margins(trees, inputs.data, new, vectors[new])
    return trees, margins
