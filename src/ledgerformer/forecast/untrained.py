"""Forecasters that learn nothing from the task: seasonal naive, smoothing, and a pretrained Chronos."""

import re
import threading
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from ledgerformer.data.arrays import Array
from ledgerformer.errors import InputError
from ledgerformer.forecast.plan import LEVELS, NORMAL
from ledgerformer.forecast.windows import Windows, mean_of
from ledgerformer.training.loop import pick_device

CHRONOS = "amazon/chronos-2"
CORRELATION = 0.3  # between the errors of two steps, until the backtest has corrected it


def with_total(quantiles: Array) -> Array:
    """Add the quantiles of the mean over the horizon, for a model that gives only each step's."""
    together, steps = quantiles.mean(1, keepdims=True), quantiles.shape[1]
    centre = together.mean(2, keepdims=True)
    narrowing = (CORRELATION + (1 - CORRELATION) / steps) ** 0.5
    return np.concatenate([quantiles, centre + narrowing * (together - centre)], 1)


class Naive:
    """The value of a season ago or, without one, the last."""

    def predict(self, windows: Windows) -> Array:
        season, past = windows.plan.grain.season, windows.scaled(windows.sales)
        centre = windows.seasons_ago(1, past=past)
        centre = np.where(centre == centre, centre, np.nan_to_num(past[:, -1:]))
        sigma = np.sqrt(mean_of((past[:, season:] - past[:, :-season]) ** 2))
        sigma = np.where(windows.length > season + 2, sigma, windows.spread)
        seasons = (np.arange(windows.plan.steps) // season + 1).astype(np.float32)
        return with_total(centre[..., None] + (sigma[:, None] * np.sqrt(seasons))[..., None] * NORMAL)


class Smoothing:
    def predict(self, windows: Windows) -> Array:
        return windows.smoothed.quantiles


class Chronos:
    def __init__(self, name: str, device: str) -> None:
        try:
            pipelines = import_module("chronos").BaseChronosPipeline
        except ImportError:
            raise InputError(
                "forecast.model: chronos needs an extra. Run: pip install 'ledgerformer[chronos]'"
            ) from None
        folder = Path(name).expanduser()
        if not (folder.is_dir() or re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name)):
            raise InputError(f"forecast.pretrained: '{name}' is no folder, nor a name such as {CHRONOS}.")
        try:
            self.pipeline = pipelines.from_pretrained(
                str(folder) if folder.is_dir() else name, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"forecast.pretrained: cannot load '{name}' ({str(error).splitlines()[0]}). "
                "Check the name and the network, or give a folder with its config.json and safetensors."
            ) from None
        self.pipeline.inner_model.to(pick_device(device))
        self._turn = threading.Lock()  # a pipeline does not promise to be safe in threads

    def predict(self, windows: Windows) -> Array:
        past, parts = windows.scaled(windows.sales), []
        for start in range(0, len(past), 256):
            series = [torch.from_numpy(row[row == row]) for row in past[start : start + 256]]
            with self._turn:
                quantiles, _ = self.pipeline.predict_quantiles(series, windows.plan.steps, LEVELS.tolist())
            parts += [own.float().cpu().numpy().reshape(-1, len(LEVELS)) for own in quantiles]
        return with_total(np.stack(parts))
