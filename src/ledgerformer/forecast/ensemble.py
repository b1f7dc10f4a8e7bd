"""The models, their weights, the routes and the calibration, as one forecaster."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.attributes import Attributes
from ledgerformer.forecast.book import Book
from ledgerformer.forecast.calibration import Calibration, blended
from ledgerformer.forecast.inputs import Inputs
from ledgerformer.forecast.networks import Fusion, Patch
from ledgerformer.forecast.plan import DORMANT, LEVELS, MEDIAN, SHORT, Plan
from ledgerformer.forecast.smoothing import smoothed
from ledgerformer.forecast.trees import Trees
from ledgerformer.forecast.untrained import CHRONOS, Chronos, Naive, Smoothing
from ledgerformer.forecast.windows import Windows
from ledgerformer.model.inference import torch_threads
from ledgerformer.spec import TrainOptions

TRAINED: dict[str, type[Fusion | Patch | Trees]] = {"tft": Fusion, "patch": Patch, "trees": Trees}
CHUNK_STEPS = 32_768  # sellers by steps in one thread's turn
ROUND = 8  # turns for each thread between two writes


class Member(Protocol):
    def predict(self, windows: Windows) -> Array:
        """[rows, steps + 1, levels] in units of the windows' scale. The last is the mean over the horizon."""


def member_of(name: str, inputs: Inputs, options: TrainOptions, pretrained: str | None) -> Member:
    if name in TRAINED:
        return TRAINED[name](inputs, options)
    if name == "chronos":
        return Chronos(pretrained or CHRONOS, options.device)
    return Naive() if name == "naive" else Smoothing()


def memory_of(plan: Plan, models: list[str]) -> int:
    return plan.grain.history if "chronos" in models else plan.memory


def on_routes(quantiles: Array, windows: Windows) -> Array:
    """The models' forecasts as each route takes them. A dormant seller's is zero until it is calibrated.

    With a short history, the lower half is the less of theirs and of cautious smoothing's.
    """
    quantiles, short, lower = np.sort(quantiles, 2), windows.routes == SHORT, slice(MEDIAN + 1)
    cautious = smoothed(windows.past[short], windows.plan, cautious=True).quantiles
    quantiles[short, :, lower] = np.minimum(quantiles[short, :, lower], cautious[..., lower])
    quantiles[windows.routes == DORMANT] = 0
    return quantiles


def forecasts_of(members: Mapping[str, Member], windows: Windows) -> dict[str, Array]:
    """No model is asked about a dormant seller."""
    rows, shape = (
        np.flatnonzero(windows.routes != DORMANT),
        (len(windows), windows.plan.steps + 1, len(LEVELS)),
    )
    found, awake = {name: np.zeros(shape, np.float32) for name in members}, windows.take(rows)
    for name, member in members.items() if len(rows) else ():
        found[name][rows] = member.predict(awake)
    return found


def in_money(quantiles: Array, scale: Array) -> Array:
    """From units of the scale, and from the horizon's mean to its total."""
    steps = quantiles.shape[1] - 1
    sizes = scale[:, None] * np.append(np.ones(steps), steps).astype(np.float32)
    return np.asarray(quantiles * sizes.reshape(sizes.shape + (1,) * (quantiles.ndim - 2)) + 0.0)


@dataclass(frozen=True)
class Ensemble:
    inputs: Inputs
    attributes: Attributes | None
    members: dict[str, Member]
    weights: dict[str, float]
    calibration: Calibration
    pretrained: str | None
    origin: int  # it has learnt from the periods before this one

    @property
    def memory(self) -> int:
        return memory_of(self.inputs.plan, list(self.weights))

    def predict(self, windows: Windows) -> Array:
        """[rows, steps + 1, levels] in money. The last is the total."""
        quantiles = on_routes(blended(forecasts_of(self.members, windows), self.weights), windows)
        return in_money(self.calibration.apply(quantiles, windows.routes, windows.bounds), windows.scale)

    def over(self, book: Book) -> Iterator[tuple[Array, Array, Array]]:
        """Sellers, their routes and their forecasts, a bounded number at a time."""
        sellers, size = np.arange(len(book)), max(CHUNK_STEPS // max(self.inputs.plan.steps, 8), 1)
        static = self.attributes.read(book, sellers, [book.cut_off]) if self.attributes else None

        def run(own: Array) -> tuple[Array, Array, Array]:
            panel = book.panel(own).having(None if static is None else static[:, own])
            windows = panel.windows(np.arange(len(own)), np.full(len(own), book.origin), self.memory)
            return own, windows.routes, self.predict(windows)

        chunks, stride = np.split(sellers, np.arange(size, len(sellers), size)), ROUND * pl.thread_pool_size()
        for start in range(0, len(chunks), stride):
            with torch_threads(len(turns := chunks[start : start + stride])) as each:
                done = each(run, turns)
            yield tuple(map(np.concatenate, zip(*done, strict=True)))  # type: ignore[misc]
