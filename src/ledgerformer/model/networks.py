"""The folds' networks: their size, their training, and their scores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.model.batches import Batches, timelines
from ledgerformer.model.folds import Folds, threads
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.predictor import Networks
from ledgerformer.model.stopping import Watch
from ledgerformer.model.tokens import Tokens
from ledgerformer.nn.batch import Shape
from ledgerformer.nn.timeline import Network
from ledgerformer.progress import Progress, shared
from ledgerformer.spec import Task
from ledgerformer.training.loop import Recipe, fit, pick_device, to_device
from ledgerformer.training.objectives import Supervised

SIZES = {"tiny": (32, 2), "S": (64, 3), "M": (128, 4)}  # width and layers
STEPS_PER_EPOCH = 40  # unless that would make batches smaller or larger than these limits
BATCH_EXAMPLES, BATCH_EVENTS = (16, 2_048), 50_000
MAX_EPOCHS = 40
RATE = 3e-3

_INITIALISING = threading.Lock()  # torch draws first weights from one global generator


def network_margins(trained: Networks, data: Dataset, rows: Array, device: str) -> Array:
    """[folds, rows] log-odds, in fp32, so that batching cannot move a decision."""
    place = pick_device(device)
    networks = [_new(trained.shape, 0) for _ in trained.weights]
    for network, weights in zip(networks, trained.weights, strict=True):
        network.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
        network.to(place)
    batches, out = Batches(data, trained.hidden), np.empty((len(networks), len(data)), np.float32)

    def score(chunk: Array) -> None:
        out[:, chunk] = _predict(networks, batches.build(chunk))

    chunks = batches.chunks(rows)
    with _torch_threads(len(chunks)) as each:
        each(score, chunks)
    return out[:, rows].astype(np.float64)


def fit_networks(inputs: Inputs, folds: Folds, task: Task, progress: Progress) -> tuple[Networks, Array]:
    """The networks, and each training example's out-of-fold log-odds."""
    progress("Network", 0.0)
    # A network cannot promise to be monotone in a field, so it goes without, and the trees read it.
    hidden = sorted(inputs.monotone)
    batches, shape = Batches(inputs.data, hidden), choose_shape(inputs, task.model.size)
    device, reports = pick_device(task.train.device), shared(progress, "Network", folds.count)
    out_of_fold, halt = np.full(len(inputs.data), np.nan), threading.Event()

    def train(fold: int) -> dict[str, Array]:
        rows, held = folds.fitted(fold), batches.chunks(folds.held(fold))
        seed, rate = folds.seed * 100 + fold, folds.base_rate(rows)
        network = _new(shape, seed, np.log(rate / (1 - rate))).to(device)
        steps = steps_per_epoch(batches, rows)
        recipe = choose_recipe(shape, steps, task.train.epochs, seed)
        watch = Watch(folds, np.concatenate(held), rate, recipe.check_every, recipe.steps)
        built = [batches.build(chunk) for chunk in held] if len(held) <= 20 else []
        best: dict[str, Array] = {}

        def check(average: nn.Module, step: int) -> bool:
            margins = [_predict([average], batch)[0] for batch in built or map(batches.build, held)]
            if watch.improves(step, np.concatenate(margins)):
                best.update(
                    {name: value.cpu().numpy().copy() for name, value in average.state_dict().items()}
                )
            reports[fold](step / watch.last_step)
            return step < watch.last_step

        def feed() -> Iterator[Any]:
            rng = np.random.default_rng(seed)
            while True:
                for chunk in batches.shuffled(rows, steps, rng):
                    if halt.is_set():
                        return
                    # Weights are scaled by the mean batch, so that a row counts the same in any batch.
                    weight = folds.weight[chunk] * steps / len(rows)
                    yield (
                        batches.build(chunk),
                        folds.label[chunk].astype(np.float32),
                        weight.astype(np.float32),
                    )

        fit(network, Supervised(), feed(), recipe, check)
        out_of_fold[watch.rows] = watch.margins
        reports[fold](1.0)
        return best

    with _torch_threads(folds.count) as each:
        try:
            return Networks(shape, hidden, each(train, range(folds.count))), out_of_fold
        finally:
            halt.set()  # after an error or an interrupt, the other folds stop too


def choose_shape(inputs: Inputs, size: str) -> Shape:
    schema, rows = inputs.data.schema, len(inputs.rows)
    width, layers = SIZES[size if size != "auto" else "tiny" if rows < 1e6 else "S" if rows < 2e7 else "M"]
    scales = []
    for names in timelines(schema):
        days = [hours / 24 for name in names for hours in inputs.aggregates.windows[name]]
        scales.append(np.geomspace(min(days), max(2 * max(days), 8 * min(days)), 4).tolist())
    tokens = Tokens(schema)
    return Shape(
        tokens=tokens.count,
        blank=tokens.blank,
        ordered=tokens.ordered,
        scales=scales,
        width=width,
        layers=layers,
    )


def steps_per_epoch(batches: Batches, rows: Array) -> int:
    fewest = max(len(rows) / BATCH_EXAMPLES[1], batches.events(rows) / BATCH_EVENTS)
    return int(max(min(STEPS_PER_EPOCH, len(rows) / BATCH_EXAMPLES[0]), fewest, 1))


def choose_recipe(shape: Shape, steps: int, epochs: int | None, seed: int) -> Recipe:
    span = max(steps, 30)
    return Recipe(
        steps=steps * (epochs or MAX_EPOCHS),
        check_every=span // 2,
        rate=RATE * (SIZES["tiny"][0] / shape.width) ** 0.5,
        decay=0.2,
        averaging=min(span, 500),
        seed=seed,
    )


def _new(shape: Shape, seed: int, prior: float = 0.0) -> Network:
    with _INITIALISING, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Network(shape, prior)


def _predict(networks: Sequence[nn.Module], batch: Any) -> Array:
    with torch.inference_mode():
        batch = to_device(batch, next(networks[0].parameters()).device)
        return torch.stack([network(batch) for network in networks]).cpu().numpy()


@contextmanager
def _torch_threads(jobs: int) -> Iterator[Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]]:
    """A parallel map whose threads share the cores out, and leave the caller's torch settings alone."""

    def prepare(cores: int) -> None:
        torch.set_num_threads(cores)
        torch.set_flush_denormal(True)  # faded sums reach denormals, which are many times slower

    before = torch.get_num_threads()
    try:
        with threads(jobs, prepare) as (pool, _):
            yield lambda function, items: list(pool.map(function, items))
    finally:
        torch.set_num_threads(before)
