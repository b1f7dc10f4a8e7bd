"""The TFT and the patch encoder as forecasters."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from ledgerformer.data.arrays import Array
from ledgerformer.errors import InputError
from ledgerformer.forecast.inputs import FACTS, Inputs, facts
from ledgerformer.forecast.lessons import Lessons
from ledgerformer.forecast.plan import LEVELS, NORMAL
from ledgerformer.forecast.windows import Windows
from ledgerformer.model.inference import arrays, load, predict, seeded
from ledgerformer.nn.patch import Patches
from ledgerformer.nn.tft import Series, Tft
from ledgerformer.spec import TrainOptions
from ledgerformer.training.loop import Diverged, Recipe, fit, pick_device, to_device
from ledgerformer.training.quantiles import Pinball

BATCH, DRAWN = 128, 16  # windows in a batch, and batches that are prepared together
LONG = 32  # steps. Past this, batches shrink to keep their cost


class Network:
    """Fitting it again carries on from where it is, for half as long."""

    suffix = "safetensors"
    epochs: float
    most_steps: int
    rate: float

    def __init__(self, inputs: Inputs, options: TrainOptions) -> None:
        self.inputs, self.options, self.fits = inputs, options, 0
        self.size = max(BATCH * LONG // max(inputs.plan.steps, LONG) // 16, 2) * 16
        self.module = seeded(self.build, options.seed).to(pick_device(options.device))

    def build(self) -> nn.Module:
        raise NotImplementedError

    def read(self, windows: Windows) -> tuple[tuple[Array, ...], Array]:
        """The network's inputs, and the first guess that it corrects."""
        raise NotImplementedError

    def fit(self, lessons: Lessons, report: Callable[[float], None]) -> None:
        if not len(lessons):
            return
        options, seed = self.options, self.options.seed + self.fits
        steps = int((options.epochs or self.epochs) * len(lessons) / self.size)
        steps = max(steps if options.epochs else min(max(steps, 30), self.most_steps), 2) // (1 + self.fits)
        rng, rate = np.random.default_rng(seed), options.rate or self.rate
        recipe = Recipe(
            steps=steps, check_every=20, rate=rate, decay=0.1, averaging=steps // 4 + 1, seed=seed
        )
        objective = Pinball(self.module, LEVELS.tolist()).to(pick_device(options.device))

        def batches(_: int) -> Iterator[Any]:
            while True:
                windows, outcomes, weights = lessons.draw(self.size * DRAWN, rng)
                parts, guess = self.read(windows)
                misses = (outcomes[..., None] - guess) / windows.spread[:, None, None]
                weights /= weights.sum() / DRAWN
                for rows in _chunks(len(windows), self.size):
                    yield self._batch(parts, rows), misses[rows], weights[rows]

        def check(average: Pinball, step: int, *_: Any) -> bool:
            report(step / steps)
            if step == steps:
                self.module.load_state_dict(average.network.state_dict())
            return True

        try:
            fit(objective, batches, recipe, check, mixed=False)
        except Diverged as error:
            raise InputError(f"{error} Set train.rate below {rate:g}.") from None
        self.fits += 1

    def predict(self, windows: Windows) -> Array:
        parts, guess = self.read(windows)
        chunks = _chunks(len(windows), 4 * self.size)  # which stay in the cache
        out = [predict([self.module], self._batch(parts, rows))[0] for rows in chunks]
        return np.asarray(guess + np.concatenate(out) * windows.spread[:, None, None])

    def dump(self) -> bytes:
        return safetensors.numpy.save(arrays(self.module.state_dict()))

    def restore(self, content: bytes) -> None:
        load(self.module, safetensors.numpy.load(content))

    def _batch(self, parts: tuple[Array, ...], rows: slice) -> tuple[Any, ...]:
        return tuple(part[rows] for part in parts)


def _chunks(count: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, count, size)]


class Fusion(Network):
    epochs, most_steps, rate = 2.0, 300, 5e-3

    def build(self) -> nn.Module:
        names, sizes = self.inputs.variables, list(self.inputs.categories.values())
        past, future, static = (len(names[part]) for part in ("past", "future", "static"))
        return Tft(32, past, future, static - len(sizes), sizes, len(LEVELS))

    def read(self, windows: Windows) -> tuple[tuple[Array, ...], Array]:
        return self.inputs.series(windows), windows.smoothed.quantiles

    def importances(self, windows: Windows) -> dict[str, dict[str, float]]:
        """The mean selection weight of each variable, among the static, the past and the future ones."""
        assert isinstance(self.module, Tft)
        with torch.inference_mode():
            series = to_device(Series(*self.inputs.series(windows)), pick_device(self.options.device))  # type: ignore[arg-type]
            weights = self.module.select(series, None)[2]
        found = {}
        for (part, names), own in zip(self.inputs.variables.items(), weights, strict=True):
            shares = {name: float(own.cpu().numpy()[np.array(names) == name].sum()) for name in names}
            found[part] = dict(sorted(shares.items(), key=lambda item: -item[1]))
        return found

    def _batch(self, parts: tuple[Array, ...], rows: slice) -> tuple[Any, ...]:
        return Series(*super()._batch(parts, rows))


class Patch(Network):
    epochs, most_steps, rate = 3.0, 500, 3e-3

    def build(self) -> nn.Module:
        plan = self.inputs.plan
        return Patches(plan.grain.patch, plan.grain.memory, plan.steps, len(LEVELS), len(FACTS), layers=2)

    def read(self, windows: Windows) -> tuple[tuple[Array, ...], Array]:
        guess = windows.level[:, None, None] + 0.7 * NORMAL * windows.spread[:, None, None]
        return (windows.standard(windows.past), facts(windows)), guess
