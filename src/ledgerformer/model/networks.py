"""Training each fold's network on the labels."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, cast

import numpy as np

from ledgerformer.cluster import joined
from ledgerformer.data.arrays import Array, taken
from ledgerformer.model.base import Base
from ledgerformer.model.batches.batcher import Batcher
from ledgerformer.model.boosting import best_columns, levels_of
from ledgerformer.model.crews import Seat, on_crew, step_scale
from ledgerformer.model.draws import Draws, overlong
from ledgerformer.model.folds import Folds
from ledgerformer.model.inference import Feeder, arrays, chunks_for, load, predict, seeded, torch_threads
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
from ledgerformer.training.feeding import Part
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
from ledgerformer.training.team import Team

STEPS_PER_EPOCH = 40  # unless that would make batches smaller or larger than these limits
BATCH_EXAMPLES = 16, 8_192
MAX_EPOCHS, SHORTEST_SPAN, LONGEST_SPAN = 40, 30, 500
THINNED_EPOCHS = 24
LONGEST_CHECK = 5_000  # steps, as a check is also a checkpoint
SAMPLE_ROWS = 50_000

Trained = tuple[Array, Array, dict[str, Array]]  # a fold's held-out rows, their margins, and its weights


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


@dataclass(frozen=True)
class Course:
    """What is settled, from all examples, about one fold's network."""

    name: str
    network: Network
    draws: Draws
    steps: int  # of an epoch
    recipe: Recipe
    held: Array
    prior: Array


def fit_networks(lesson: Lesson, progress: Progress) -> tuple[Networks, Array]:
    """The networks, and the out-of-fold margins of the rows that some fold was judged on."""
    progress("Network", 0.0)
    inputs, folds, design, base = lesson.inputs, lesson.folds, lesson.design, lesson.base
    columns = [
        best_columns(inputs, folds, fold, design.columns) for fold in range(folds.count) if design.columns
    ]
    used = sorted({column for own in columns for column in own})
    # A network cannot promise to be monotone in a field, so it goes without, and the trees read it.
    hidden = sorted(inputs.monotone)
    everything = np.arange(len(inputs.data))
    feeder = Feeder(inputs.data, design, hidden, taken(inputs.matrix, everything, used) if used else None)
    if base and design.adapt == "probe":
        encoder = seeded(lambda: encoder_of(base.shape), 0)
        load(encoder, base.weights)
        feeder.freeze(encoder.to(pick_device(lesson.options.own_device)), np.append(folds.rows, folds.extra))
    scale = step_scale(lesson.options, design.backbone.width)

    def course(fold: int) -> Course:
        network = _untrained(lesson, feeder, fold, np.searchsorted(used, columns[fold]) if used else None)
        return _course(lesson, feeder.lead, fold, network, scale)

    try:
        results = _train_all(lesson, feeder, course, progress)
    except Diverged as error:
        raise lesson.journal.diverged(error, "train.rate") from None
    out_of_fold, weights = np.full((len(inputs.data), design.outputs), np.nan), [own for *_, own in results]
    for rows, margins, _ in results:
        out_of_fold[rows] = margins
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
    return network


def _course(lesson: Lesson, batcher: Batcher, fold: int, network: Network, scale: int) -> Course:
    folds, options, fitted = lesson.folds, lesson.options, lesson.folds.fitted(fold)
    rows = np.append(fitted, folds.extra[~np.isin(folds.fold[folds.extra], (fold, -1))])
    draws = Draws(rows[~overlong(batcher, rows)], folds, batcher.runs.run)
    steps = steps_per_epoch(batcher, draws.epoch(np.random.default_rng(folds.seed)), scale)
    span = min(max(steps, SHORTEST_SPAN), LONGEST_SPAN)
    recipe = Recipe(
        steps=steps * (options.epochs or (MAX_EPOCHS if draws.share == 1 else THINNED_EPOCHS)),
        # Held-out rows are not thinned.
        check_every=min(max(steps, span) * min(round(1 / draws.share), 4) // 2, LONGEST_CHECK),
        rate=options.rate or default_rate(lesson.design.backbone.width),
        decay=0.2,
        averaging=span,
        seed=folds.seed * 100 + fold,
        parts=options.parts,
        recompute=options.recompute,
        compile=options.compile,
    )
    held = folds.held(fold)
    held = np.concatenate(batcher.chunks(held[~overlong(batcher, held)]))
    return Course(f"{lesson.name}-{fold}", network, draws, steps, recipe, held, folds.prior(fitted))


def _train_all(
    lesson: Lesson, feeder: Feeder, course: Callable[[int], Course], progress: Progress
) -> list[Trained]:
    """Folds go side by side on one machine, and in turn on Ray, where each has all the workers."""
    folds, options, journal = lesson.folds, lesson.options, lesson.journal
    seat_of = partial(Seat.of, lesson.inputs.data.customers, options.parts)

    def shard(team: Team) -> tuple[Feeder, Seat]:
        return feeder.only((seat := seat_of(team)).rows), seat

    with joined(options) as cluster:
        if cluster:
            courses = [course(fold) for fold in range(folds.count)]
            job = partial(_in_turn, courses, folds, "cuda" if cluster.gpus else "cpu")
            return on_crew(
                cluster, job, shard, journal, [c.name for c in courses], partial(progress, "Network")
            )
    reports, halt, seat = shared(progress, "Network", folds.count), threading.Event(), seat_of()

    def train(fold: int) -> Trained:
        return _train(course(fold), folds, options.device, feeder, seat, journal, reports[fold], halt)

    with torch_threads(folds.count) as each:
        try:
            return each(train, range(folds.count))
        finally:
            halt.set()  # after an error or an interrupt, the other folds stop too


def _in_turn(
    courses: list[Course],
    folds: Folds,
    device: str,
    shard: tuple[Feeder, Seat],
    journal: Journal,
    report: Callable[[float], None],
) -> list[Trained]:
    reports = shared(lambda _, done: report(done), "", len(courses))
    return [_train(courses.pop(0), folds, device, *shard, journal, own, threading.Event()) for own in reports]


def _train(
    course: Course,
    folds: Folds,
    device: str,
    feeder: Feeder,
    seat: Seat,
    journal: Journal,
    report: Callable[[float], None],
    halt: threading.Event,
) -> Trained:
    recipe, draws, steps, outputs = course.recipe, course.draws, course.steps, folds.target.outputs
    network, own = course.network.to(pick_device(device)), seat.own(course.held)
    watch = Watch(folds, course.held, course.prior, recipe.check_every, recipe.steps)
    held = chunks_for(feeder.lead, seat.places(own), network) if len(own) else []
    built = [feeder.build(chunk) for chunk in held] if len(held) <= 20 else []
    frozen = {key for key, weight in network.named_parameters() if not weight.requires_grad}

    def check(average: Supervised, step: int, loss: float, state: Callable[[], State]) -> bool:
        found = np.zeros((len(seat.part), outputs), np.float32)
        for chunk, batch in zip(held, built or map(feeder.build, held), strict=True):
            found[seat.rows[chunk]] = predict([average.network], batch)[0, :, :outputs]
        margins = seat.team.total(found[watch.rows], pick_device(device))
        with np.errstate(invalid="ignore"):
            held_out = float(folds.losses(watch.rows, margins).mean())
        require_sane(held_out, max(watch.uninformed[2] / len(watch.rows), 0.5), step)
        if watch.improves(step, margins):
            watch.weights = arrays({k: v for k, v in average.network.state_dict().items() if k not in frozen})
        figures = {"step": step, "loss": loss, "held_out_loss": held_out}
        journal.keep(course.name, figures, state() | watch.state() if journal.keeps else None)
        report(step / watch.last_step)
        return step < watch.last_step

    def part(number: int, rows: Array) -> Part:
        # Weights are scaled by the mean batch, so that a row counts the same in any batch, and in any part.
        answers = folds.label[rows], folds.auxiliary[rows], draws.weights(rows) * steps / len(draws.rows)
        return Part(number, (feeder.build(seat.places(rows)), *(each.astype(np.float32) for each in answers)))

    def feed(done: int) -> Iterator[Any]:
        for epoch in count(done // steps):
            chunks = draws.batches(steps, np.random.default_rng([recipe.seed, epoch]))
            for chunk in chunks[max(done - epoch * steps, 0) :]:
                if halt.is_set():
                    return
                yield [part(*each) for each in seat.parts(chunk)]

    if resume := journal.restore(course.name):
        watch.restore(resume)
    if not resume or resume["step"][0] < watch.last_step:
        fit(Supervised(network, folds.target.family), feed, recipe, check, resume, team=seat.team)
    report(1.0)
    return watch.rows, watch.margins, watch.weights


def steps_per_epoch(batcher: Batcher, rows: Array, scale: int = 1) -> int:
    fewest = max(len(rows) / BATCH_EXAMPLES[1], batcher.cost(rows) / batcher.step_budget) / scale
    return int(min(max(min(STEPS_PER_EPOCH, len(rows) / BATCH_EXAMPLES[0]), fewest, 1), len(rows)))
