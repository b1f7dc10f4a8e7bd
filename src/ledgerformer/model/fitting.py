"""Fitting the arms in folds, calibrating them, and choosing one."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.decisions import Outcomes
from ledgerformer.data.shards import gathered
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError
from ledgerformer.model import inference
from ledgerformer.model.base import Base
from ledgerformer.model.batches import batcher_of
from ledgerformer.model.boosting import fit_trees, quick_margins
from ledgerformer.model.designs import design_of
from ledgerformer.model.folds import Folds, held_share
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.journal import Journal
from ledgerformer.model.networks import Lesson, fit_networks
from ledgerformer.model.predictor import Networks, Predictor, Taught, embedding_features
from ledgerformer.model.stack import ARMS, LATE, LATE_ARMS, NETWORK, SURE, TREES, Arm, Blend, gain
from ledgerformer.model.surprise import Surprise
from ledgerformer.nn.design import TOKENWISE, Design
from ledgerformer.progress import Progress

ASKED: dict[str, Arm] = {"none": "network", "joint": "network", "late": "hybrid"}  # what each fusion ships
SCALES = 0.2, 5.0  # the range of a survival model's scale
MANY_EVENTS = 20_000_000  # from here, one hold-out judges a network well enough
LATE_SHARE = 0.15  # of customers, whose labels tune the network that late fusion reads


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    margins: (
        Array  # [3, examples, outputs] from models that did not learn from that row; NaN where there is none
    )
    heads: Array  # [examples, auxiliary] log-odds, for the rows that no network learnt from
    fold: Array  # [examples] the one network that scored each, or -1 for the mean of all
    judged: Array  # the rows that the blends were fitted on, and the arm chosen on
    gain: float

    def scores(self, rows: Array) -> dict[str, Array]:
        """Each arm's probabilities or values [rows, outputs]."""
        target, blends = self.predictor.target, self.predictor.blends
        return {arm: target.values(blend.margins(self.margins[:, rows])) for arm, blend in blends.items()}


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
    surprise, device = Surprise.learn(base, data.schema, task.model.monotone), task.train.own_device
    unseen = _unseen(tables, base)
    if surprise:
        # A base is less surprised by the events that it learnt from, so those examples go without.
        fresh, nats = np.flatnonzero(unseen), np.full((len(data), 2), np.nan, np.float32)
        nats[fresh] = surprise.of(data, fresh, device)
        inputs = inputs.widened(surprise.features, nats)
    design = design_of(inputs, task.model, base)
    folds = Folds.cut(inputs.rows, outcomes, inputs.target, data.customers, task.train.folds, task.train.seed)
    folds = _with_tuned_scale(inputs, folds, outcomes.label) if task.task == "survival" else folds
    target, own = folds.target, _network_folds(tables, data, folds, design, base, unseen)
    margins = np.full((3, len(data), target.outputs), np.nan)
    trees, margins[TREES] = fit_trees(inputs, folds, progress, task.train)
    lesson = Lesson(inputs, own, design, base, task.train, journal, "refit" if refit else "network")
    networks, margins[NETWORK] = fit_networks(lesson, progress)

    # Valid and test rows are scored as new rows will be. Any other row's label window may overlap that of a
    # training row of its customer, so it is scored by the fold that held the customer out, if one did.
    fold, everything, heads = own.fold.copy(), np.arange(len(data)), np.full(outcomes.auxiliary.shape, np.nan)
    fold[valid], fold[test] = -1, -1
    if len(rest := everything[(fold < own.count) & np.isnan(margins[NETWORK, :, 0])]):
        if networks.table:  # which only this process has
            each = inference.margins(networks, data, rest, device, inputs.columns(networks.table, rest))
        else:
            each = gathered(task.train, data, partial(_margins, networks, device), rest)[rest].swapaxes(0, 1)
        found = np.concatenate([each, each.mean(0, keepdims=True)])[fold[rest], np.arange(len(rest))]
        margins[NETWORK, rest], heads[rest] = np.hsplit(found, [target.outputs])
    margins[NETWORK, ~unseen] = np.nan
    new = np.concatenate([*judges, np.setdiff1d(everything[~outcomes.labelled], folds.rows)])
    margins[TREES, new] = trees.margins(inputs.columns(trees.aggregates, new), target)
    late = None
    if task.model.fusion == "late":
        # Trees on the aggregates and the embedding, from customers whose labels the network never saw.
        others = replace(folds, rows=inputs.rows[own.fold[inputs.rows] < 0])
        job = partial(inference.every_vector, networks, device)
        vectors = gathered(task.train, data, job, np.union1d(others.rows, new))
        wider = inputs.widened(embedding_features(vectors.shape[1]), vectors)
        late, margins[LATE] = fit_trees(
            wider, others, lambda stage, done: progress("Late fusion", done), task.train
        )
        margins[LATE, new] = late.margins(wider.columns(late.aggregates, new), target)

    scored = np.isfinite(margins[: 3 if late else 2]).all((0, 2))
    judged = valid if len(valid) else _enough(inputs.rows[scored[inputs.rows]], outcomes)
    evidence, label, weight = margins[:, judged], outcomes.label[judged], outcomes.weight[judged]
    starts = LATE_ARMS if late else ARMS
    blends = {arm: Blend.fit(start, target, evidence, label, weight) for arm, start in starts.items()}
    losses = {arm: target.losses(target.encoded(label), blends[arm].margins(evidence)) for arm in blends}
    lead = gain(losses["trees"], losses["hybrid"], weight, data.customers[judged])
    arm = refit or ASKED.get(task.model.fusion) or ("hybrid" if lead > SURE else "trees")
    taught = Taught.of(tables, np.append(own.fitted(0), own.extra[own.fold[own.extra] > 0]))
    predictor = Predictor(data.schema, trees, networks, late, blends, arm, taught, target, surprise)
    return Fitted(predictor, margins, heads, np.where(fold < own.count, fold, -1), judged, lead)


def _margins(networks: Networks, device: str, data: Dataset) -> Array:
    return inference.margins(networks, data, np.arange(len(data)), device).swapaxes(0, 1)


def _with_tuned_scale(inputs: Inputs, folds: Folds, label: Array) -> Folds:
    """XGBoost does not fit the spread of log times, so take the likeliest, given quick trees' ranking."""
    held, margins = folds.held(0), np.zeros((3, len(folds.held(0)), 1))
    margins[TREES], evidence = quick_margins(inputs, folds), (label[held], folds.weight[held])

    def loss(scale: float) -> float:
        target = replace(folds.target, scale=float(np.exp(scale)))
        blend = Blend.fit(ARMS["trees"], target, margins, *evidence)
        return float(evidence[1] @ target.losses(target.encoded(evidence[0]), blend.margins(margins)))

    best = minimize_scalar(loss, bounds=np.log(SCALES), options={"xatol": 0.03}).x
    target = replace(folds.target, scale=round(float(np.exp(best)), 2))
    return replace(folds, target=target, label=np.where(np.isnan(folds.label), np.nan, target.encoded(label)))


def _network_folds(
    tables: Tables, data: Dataset, folds: Folds, design: Design, base: Base | None, unseen: Array
) -> Folds:
    """The networks' folds.

    One network with one hold-out stands in for the folds where they would cost too much, or could not be
    judged: a base has learnt from what came after most training cut-offs, but not for its held-out customers.
    """
    task, rows = tables.task, folds.rows
    lots = tables.customers.lots(base.seed if base else folds.seed)
    share = base.held_share if base else held_share(len(np.unique(tables.customers.codes[rows])))
    events = batcher_of(data, design.backbone).runs.growth(rows)[1].sum()
    cheap = design.adapt == "probe" or (design.backbone.encoder not in TOKENWISE and events < MANY_EVENTS)
    if task.model.fusion == "late":
        fold = np.select([lots < share / 4, lots > 1 - LATE_SHARE], [0, 1], -1)
    elif unseen[rows].all() and (cheap or task.train.folds):
        return folds
    else:
        fold = np.where(lots < share, 0, 1)
    own = replace(folds, count=1, rows=rows[fold[rows] >= 0], fold=np.where(folds.fold < 0, -1, fold))
    _enough(own.held(0), tables.outcomes, classes=1)
    _enough(own.fitted(0), tables.outcomes)
    return own


def _unseen(tables: Tables, base: Base | None) -> Array:
    """The examples whose outcome windows no base has seen."""
    if base is None:
        return np.ones(len(tables.as_of), bool)
    return np.asarray((tables.customers.lots(base.seed) < base.held_share) | (tables.as_of > base.latest))


def _enough(rows: Array, outcomes: Outcomes, classes: int = 2) -> Array:
    if not len(rows) or all(
        len(np.unique(own[own == own])) < classes for own in outcomes.contrasts(rows).values()
    ):
        raise InputError(
            "Too few training customers to hold some out, with both labels on each side. "
            "Add examples, or train the default model without a base."
        )
    return rows
