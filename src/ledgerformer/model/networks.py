"""Training each fold's network on the labels."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, cast

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.model.base import Base
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.boosting import best_columns, levels_of
from ledgerformer.model.draws import Draws
from ledgerformer.model.folds import Folds
from ledgerformer.model.inference import Feeder, arrays, load, predict, seeded, torch_threads
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.journal import Journal
from ledgerformer.model.predictor import Networks
from ledgerformer.model.stopping import Watch
from ledgerformer.model.targets import Target
from ledgerformer.nn.design import Design
from ledgerformer.nn.neighbours import Neighbourhood
from ledgerformer.nn.network import Network, encoder_of
from ledgerformer.nn.tabular import QUANTILES
from ledgerformer.progress import Progress, shared
from ledgerformer.spec import TrainOptions
from ledgerformer.training.loop import (
    Diverged,
    Recipe,
    State,
    default_rate,
    fit,
    pick_device,
    require_sane,
    to_device,
)
from ledgerformer.training.objectives import Supervised

STEPS_PER_EPOCH = 40  # unless that would make batches smaller or larger than these limits
BATCH_EXAMPLES = 16, 8_192
MAX_EPOCHS, SHORTEST_SPAN, LONGEST_SPAN = 40, 30, 500
THINNED_EPOCHS = 24
SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class Lesson:
    """Everything that the folds' networks learn from."""

    inputs: Inputs
    folds: Folds
    design: Design
    base: Base | None
    options: TrainOptions
    journal: Journal
    name: str = "network"  # in the journal


def fit_networks(lesson: Lesson, progress: Progress) -> tuple[Networks, Array]:
    """The networks, and the out-of-fold margins of the rows that some fold held out."""
    progress("Network", 0.0)
    inputs, folds, design, base = lesson.inputs, lesson.folds, lesson.design, lesson.base
    columns = [
        best_columns(inputs, folds, fold, design.columns) for fold in range(folds.count) if design.columns
    ]
    used = sorted({column for own in columns for column in own})
    # A network cannot promise to be monotone in a field, so it goes without, and the trees read it.
    hidden = sorted(inputs.monotone)
    feeder = Feeder(
        inputs.data, design, hidden, np.ascontiguousarray(inputs.matrix[:, used]) if used else None
    )
    if base and design.adapt == "probe":
        encoder = seeded(lambda: encoder_of(base.shape), 0)
        load(encoder, base.weights)
        feeder.freeze(encoder.to(pick_device(lesson.options.device)), np.append(folds.rows, folds.extra))
    reports, halt = shared(progress, "Network", folds.count), threading.Event()
    out_of_fold = np.full((len(inputs.data), design.outputs), np.nan)

    def train(fold: int) -> dict[str, Array]:
        network = _untrained(lesson, feeder, fold, np.searchsorted(used, columns[fold]) if used else None)
        watch = _train(lesson, feeder, fold, network, reports[fold], halt)
        out_of_fold[watch.rows] = watch.margins
        reports[fold](1.0)
        return watch.weights

    with torch_threads(folds.count) as each:
        try:
            weights = each(train, range(folds.count))
        except Diverged as error:
            raise lesson.journal.diverged(error, "train.rate") from None
        finally:
            halt.set()  # after an error or an interrupt, the other folds stop too
    table = (
        replace(inputs.aggregates, features=[inputs.aggregates.features[at] for at in used]) if used else None
    )
    return Networks(
        design, hidden, table, base.weights if base and design.adapt != "full" else {}, weights
    ), out_of_fold


def _untrained(lesson: Lesson, feeder: Feeder, fold: int, columns: Array | None) -> Network:
    rows = lesson.folds.fitted(fold)
    folds, sample = lesson.folds, rows[:: -(-len(rows) // SAMPLE_ROWS)]
    prior = [*folds.prior(rows), *Target().prior(folds.auxiliary[rows], folds.weight[rows])]
    network = seeded(lambda: Network(lesson.design, prior), folds.seed * 100 + fold)
    for graph, own in zip(
        network.graphs, feeder.neighbours(sample[:: -(-len(sample) // 5_000)]), strict=True
    ):
        cast(Neighbourhood, graph).learn(to_device(own, pick_device("cpu")))
    if lesson.base and network.backbone:
        load(network.backbone, lesson.base.weights, strict=False)  # a base has no adapters
    if feeder.vectors is not None:
        spread = feeder.vectors[sample].std(0)
        load(
            network,
            {"centre": feeder.vectors[sample].mean(0), "spread": spread + 0.01 * spread.mean() + 1e-6},
            False,
        )
    if network.tabular and feeder.table is not None and columns is not None:
        levels = [levels_of(feeder.table[sample, column], QUANTILES) for column in columns]
        quantiles = np.stack([own[np.arange(QUANTILES) * len(own) // QUANTILES] for own in levels])
        load(network.tabular, {"chosen": columns, "quantiles": quantiles}, False)
    return network.to(pick_device(lesson.options.device))


def _train(
    lesson: Lesson,
    feeder: Feeder,
    fold: int,
    network: Network,
    report: Callable[[float], None],
    halt: threading.Event,
) -> Watch:
    folds, name = lesson.folds, f"{lesson.name}-{fold}"
    rows, held = folds.fitted(fold), feeder.lead.chunks(folds.held(fold))
    prior, outputs = folds.prior(rows), lesson.design.outputs
    rows = np.append(rows, folds.extra[~np.isin(folds.fold[folds.extra], (fold, -1))])
    draws = Draws(rows, folds, feeder.lead.runs.run)
    steps = steps_per_epoch(feeder.lead, draws.epoch(np.random.default_rng(folds.seed)))
    span = min(max(steps, SHORTEST_SPAN), LONGEST_SPAN)
    recipe = Recipe(
        steps=steps * (lesson.options.epochs or (MAX_EPOCHS if draws.share == 1 else THINNED_EPOCHS)),
        check_every=max(steps, span) * min(round(1 / draws.share), 4) // 2,  # held-out rows are not thinned
        rate=lesson.options.rate or default_rate(lesson.design.backbone.width),
        decay=0.2,
        averaging=span,
        seed=folds.seed * 100 + fold,
    )
    watch = Watch(folds, np.concatenate(held), prior, recipe.check_every, recipe.steps)
    built = [feeder.build(chunk) for chunk in held] if len(held) <= 20 else []
    frozen = {key for key, weight in network.named_parameters() if not weight.requires_grad}

    def check(average: Supervised, step: int, loss: float, state: Callable[[], State]) -> bool:
        margins = np.concatenate(
            [predict([average.network], batch)[0, :, :outputs] for batch in built or map(feeder.build, held)]
        )
        with np.errstate(invalid="ignore"):
            held_out = float(folds.losses(watch.rows, margins).mean())
        require_sane(held_out, max(watch.uninformed[2] / len(watch.rows), 0.5), step)
        if watch.improves(step, margins):
            watch.weights = arrays({k: v for k, v in average.network.state_dict().items() if k not in frozen})
        figures = {
            "step": step,
            "loss": loss,
            "held_out_loss": held_out,
        }
        lesson.journal.keep(name, figures, state() | watch.state() if lesson.journal.folder else None)
        report(step / watch.last_step)
        return step < watch.last_step

    def feed(done: int) -> Iterator[Any]:
        for epoch in count(done // steps):
            rng = np.random.default_rng([recipe.seed, epoch])
            chunks = feeder.lead.shuffled(draws.epoch(rng), steps, rng)
            for chunk in chunks[max(done - epoch * steps, 0) :]:
                if halt.is_set():
                    return
                # Weights are scaled by the mean batch, so that a row counts the same in any batch.
                weight = draws.weights(chunk) * steps / len(rows)
                answers = folds.label[chunk], folds.auxiliary[chunk], weight
                yield feeder.build(chunk), *(part.astype(np.float32) for part in answers)

    if resume := lesson.journal.restore(name):
        watch.restore(resume)
    if not resume or resume["step"][0] < watch.last_step:
        fit(Supervised(network, folds.target.family), feed, recipe, check, resume)
    return watch


def steps_per_epoch(batcher: Batcher, rows: Array) -> int:
    fewest = max(len(rows) / BATCH_EXAMPLES[1], batcher.cost(rows) / batcher.step_budget)
    return int(min(max(min(STEPS_PER_EPOCH, len(rows) / BATCH_EXAMPLES[0]), fewest, 1), len(rows)))
