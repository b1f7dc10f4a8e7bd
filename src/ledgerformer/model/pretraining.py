"""Training a backbone without labels."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch

from ledgerformer.cluster import joined
from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.shards import shard_of
from ledgerformer.data.sorting import CHUNK_ROWS
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError
from ledgerformer.features.choices import windows_of
from ledgerformer.model.base import Base
from ledgerformer.model.crews import Seat, on_crew, step_scale
from ledgerformer.model.designs import backbone_shape
from ledgerformer.model.folds import held_share
from ledgerformer.model.inference import arrays, predict, seeded, torch_threads
from ledgerformer.model.journal import Journal
from ledgerformer.model.pretexts import LESSONS, Lessons, Windows
from ledgerformer.nn.network import encoder_of
from ledgerformer.progress import Progress
from ledgerformer.spec import Task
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
from ledgerformer.training.objectives import PRETEXTS, Pretext
from ledgerformer.training.team import Team

log = logging.getLogger("ledgerformer")
DEFAULTS = {
    "timeline": "future",
    "pragma": "masked",
    "nuformer": "next",
    "streams": "future",
    "tradeline": "masked",
}
REFUSED = {
    ("pragma", "next"): "it reads in both directions, so it would see the token that it is asked for",
    ("nuformer", "masked"): "it reads from left to right, so it could not use what follows a hidden token",
    ("tradeline", "next"): "its tokens have no order",
}
STEPS, MAX_EPOCHS = 400, 40  # by default: about this many steps, in at least one epoch and at most so many
STEPS_PER_EPOCH, BATCH_CUSTOMERS = 20, 256
CHECKS, LONGEST_SPAN, HELD_BATCHES = 10, 500, 3
TEACHER_STEPS = 200  # a moving average of 0.995
COLLAPSED = 0.01

Weights = tuple[dict[str, Array], dict[str, Array]]  # of the encoder, and of the objective's head


def objective_of(task: Task) -> str:
    encoder = task.model.encoder
    objective = task.pretrain.objective or DEFAULTS[encoder]
    if reason := REFUSED.get((encoder, objective)):
        raise InputError(
            f"pretrain.objective: {encoder} cannot learn by {objective}, as {reason}. "
            f"Use {DEFAULTS[encoder]}."
        )
    return objective


def fit_base(tables: Tables, journal: Journal, progress: Progress) -> Base:
    """`tables` has one example for each customer, at the end of what the base may see."""
    task, name, everyone = tables.task, objective_of(tables.task), np.arange(len(tables.as_of))
    progress("Reading", 0.0)
    data = tables.encode(tables.learn(everyone))
    progress("Reading", 1.0)
    # A profile would tell whose slice or future it is, and leave the events unread.
    shape = backbone_shape(data, task.model, windows_of(data, everyone), len(data), profile=name == "masked")
    lessons = LESSONS[name](data, shape, task.pretrain.window)
    share, by_key = held_share(len(data)), np.argsort(data.customers)
    draws = np.repeat(by_key, lessons.draws()[by_key])
    is_held = tables.customers.lots(task.train.seed)[draws] < share
    rng = np.random.default_rng(task.train.seed)
    chunks = np.array_split(rng.permutation(draws[is_held]), _steps(lessons, draws[is_held], 1))
    held = [batch for rows in chunks[:HELD_BATCHES] if len(rows) and (batch := lessons.batch(rows, rng))]
    if not held or is_held.all():
        window = f", or too little of them lies a pretrain.window ({task.pretrain.window}) apart" * (
            name == "future"
        )
        raise InputError(
            f"Too few customers have events to pretrain on{window}. Add events, or check pretrain.until."
        )
    try:
        weights, head = _fit(task, lessons, draws[~is_held], held, journal, partial(progress, "Pretraining"))
    except Diverged as error:
        raise journal.diverged(error, "pretrain.rate") from None
    if journal.logs["base"][-1]["spread"] < COLLAPSED:
        log.warning("The embeddings have collapsed: customers get almost one vector. Lower pretrain.rate.")
    schema = replace(data.schema, profile=data.schema.profile if "profile" in shape.tables else None)
    sizes = {stream: int(plan.count.sum()) for stream, plan in data.plans.items()}
    return Base(
        schema,
        shape,
        name,
        _latest(data),
        task.train.seed,
        share,
        weights,
        head if name == "next" else {},
        sizes,
    )


def _steps(lessons: Lessons, draws: Array, least: int, scale: int = 1, parts: int = 1) -> int:
    fewest = max(lessons.costs()[draws].sum() / lessons.whole.step_budget, len(draws) / BATCH_CUSTOMERS)
    return int(max(min(max(fewest / scale, least), len(draws) // (lessons.fewest * parts)), 1))


@dataclass(frozen=True)
class Syllabus:
    """What is settled, from all customers, before a base trains."""

    objective: str
    draws: Array
    per_epoch: int
    recipe: Recipe
    held: list[tuple[Any, ...]]
    halved: bool  # each step's parts are two of equal cost, and not those of the seat


def _fit(
    task: Task,
    lessons: Lessons,
    draws: Array,
    held: list[tuple[Any, ...]],
    journal: Journal,
    report: Callable[[float], None],
) -> Weights:
    options, train, name, data = task.pretrain, task.train, objective_of(task), lessons.data
    per_epoch = _steps(lessons, draws, STEPS_PER_EPOCH, step_scale(train, lessons.shape.width), train.parts)
    epochs = options.epochs or min(max(round(STEPS / per_epoch), 1), MAX_EPOCHS)
    steps = options.steps or epochs * per_epoch
    # A loss for each token does not depend on the rest of the batch, so a CPU takes its halves side by side.
    alone = train.parts == 1 and not train.workers and pick_device(train.device).type == "cpu"
    halved = alone and isinstance(lessons, Windows)
    recipe = Recipe(
        steps=steps,
        check_every=min(-(-steps // CHECKS), LONGEST_SPAN),
        rate=options.rate or default_rate(lessons.shape.width),
        decay=0.05,
        averaging=TEACHER_STEPS if name == "future" else min(max(steps // 20, 1), TEACHER_STEPS),
        seed=train.seed,
        parts=2 if halved else train.parts,
        recompute=train.recompute,
        compile=train.compile,
    )
    job = partial(_train, Syllabus(name, draws, per_epoch, recipe, held, halved))

    def shard(team: Team) -> tuple[Lessons, Seat]:
        seat = Seat.of(data.customers, train.parts, team)
        return LESSONS[name](shard_of(data, seat.rows), lessons.shape, lessons.window), seat

    with joined(train) as cluster:
        if cluster:
            return on_crew(
                cluster, partial(job, "cuda" if cluster.gpus else "cpu"), shard, journal, ["base"], report
            )
    with torch_threads(1):
        return job(train.device, (lessons, Seat.of(data.customers, train.parts)), journal, report)


def _train(
    syllabus: Syllabus,
    device: str,
    shard: tuple[Lessons, Seat],
    journal: Journal,
    report: Callable[[float], None],
) -> Weights:
    (lessons, seat), recipe, held, per_epoch = shard, syllabus.recipe, syllabus.held, syllabus.per_epoch
    objective = seeded(lambda: PRETEXTS[syllabus.objective](encoder_of(lessons.shape)), recipe.seed)
    weights: list[dict[str, Array]] = []
    untrained = _held_out(objective.to(pick_device(device)).eval(), held)["held_out_loss"]
    objective.train()
    costs = lessons.costs()

    def check(average: Pretext, step: int, loss: float, state: Callable[[], State]) -> bool:
        figures, last = {"step": step, "loss": loss, **_held_out(average, held)}, step == recipe.steps
        require_sane(figures["held_out_loss"], untrained, step)
        # The last step needs no checkpoint: the base is written next.
        journal.keep("base", figures, state() if journal.keeps and not last else None)
        weights.extend(arrays(part.state_dict()) for part in (average.encoder, average.head) if last)
        return True

    def feed(done: int) -> Iterator[Any]:
        for epoch in count(done // per_epoch):
            rng = np.random.default_rng([recipe.seed, epoch])
            chunks = np.array_split(rng.permutation(syllabus.draws), per_epoch)
            for at in range(max(done - epoch * per_epoch, 0), per_epoch):
                report(min((epoch * per_epoch + at) / recipe.steps, 1.0))
                parts, chunk = [], chunks[at]
                for number, rows in _halves(chunk, costs) if syllabus.halved else seat.parts(chunk):
                    rng = np.random.default_rng([recipe.seed, epoch, at + 1, number])
                    share = (
                        costs[rows].sum() / costs[chunk].sum() if syllabus.halved else len(rows) / len(chunk)
                    )
                    parts.append(Part(number, lessons.batch(seat.places(rows), rng), float(share)))
                yield parts

    fit(objective, feed, recipe, check, journal.restore("base"), team=seat.team)
    report(1.0)
    return weights[0], weights[1]


def _halves(rows: Array, costs: Array) -> list[tuple[int, Array]]:
    halves: tuple[list[int], list[int]] = [], []
    loads = [0, 0]
    for row in rows[np.argsort(-costs[rows], kind="stable")]:
        lighter = int(loads[1] < loads[0])
        halves[lighter].append(row)
        loads[lighter] += costs[row]
    return [(number, np.array(own)) for number, own in enumerate(halves) if own]


def _held_out(objective: Pretext, batches: list[tuple[Any, ...]]) -> dict[str, float]:
    """The loss on customers that training never draws, and two measures of whether their vectors collapse."""
    device = next(objective.parameters()).device
    noise = torch.Generator(device).manual_seed(0)
    with torch.inference_mode():
        losses = [objective(to_device(batch, device), noise, objective).item() for batch in batches]
    vectors = np.concatenate([predict([objective.encoder], batch[0])[0] for batch in batches]).astype(
        np.float64
    )
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    vectors -= vectors.mean(0)
    covariance = vectors.T @ vectors / len(vectors)
    variance = np.trace(covariance)
    return {
        "held_out_loss": float(np.mean(losses)),
        "spread": float(variance**0.5),
        "effective_rank": float(variance**2 / max(np.square(covariance).sum(), 1e-300)),
    }


def _latest(data: Dataset) -> int:
    end = data.as_of.max()
    stores = (plan.store.known for plan in data.plans.values())
    known = (own[at : at + CHUNK_ROWS] for own in stores for at in range(0, len(own) + 1, CHUNK_ROWS))
    return max(int(times.max(where=times < end, initial=-(2**62))) for times in known)
