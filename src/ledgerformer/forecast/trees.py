"""Quantile XGBoost. One forest for each of five quantiles serves every step and the total."""

from collections.abc import Callable

import numpy as np
import torch
import xgboost as xgb

from ledgerformer.data.arrays import Array
from ledgerformer.forecast.inputs import Inputs
from ledgerformer.forecast.lessons import Lessons
from ledgerformer.forecast.plan import LEVELS, NORMAL
from ledgerformer.forecast.windows import Windows
from ledgerformer.spec import TrainOptions

KNOTS = slice(None, None, 4)
BETWEEN = np.stack([np.interp(NORMAL, NORMAL[KNOTS], knot) for knot in np.eye(5)]).astype(np.float32)
ROWS, ROUNDS = 40_000, 30
GROW = {"eta": 0.15, "max_depth": 5, "min_child_weight": 100, "colsample_bynode": 0.5, "max_bin": 64}


class Trees:
    """They correct the smoothed forecast's quantiles."""

    suffix = "ubj"

    def __init__(self, inputs: Inputs, options: TrainOptions) -> None:
        self.inputs, self.seed = inputs, options.seed
        self.booster: xgb.Booster | None = None

    def fit(self, lessons: Lessons, report: Callable[[float], None]) -> None:
        if not len(lessons):
            return
        rng = np.random.default_rng(self.seed)
        parts = [self._rows(lessons, min(ROWS, 4 * len(lessons)) // 4, rng) for _ in range(4)]
        table, label, margin, weight = map(np.concatenate, zip(*parts, strict=True))
        cores = torch.get_num_threads()  # this thread's share
        matrix = xgb.DMatrix(table, label, weight=weight / weight.mean(), base_margin=margin, nthread=cores)
        own = {"objective": "reg:quantileerror", "quantile_alpha": LEVELS[KNOTS], "base_score": 0}
        self.booster = xgb.train(GROW | own | {"seed": self.seed, "nthread": cores}, matrix, ROUNDS)
        self.booster.set_param({"nthread": 1})  # chunks of sellers run side by side
        report(1.0)

    def _rows(self, lessons: Lessons, count: int, rng: np.random.Generator) -> tuple[Array, ...]:
        """One step of each window, as the steps of one window say much the same."""
        windows, outcomes, weights = lessons.draw(count, rng)
        rows, spread = np.arange(count), windows.spread
        step = (rng.exponential(size=weights.shape) / (weights + 1e-30)).argmin(1)
        (whole, each), centre = self.inputs.table(windows), windows.smoothed.centre[rows, step]
        margin = (windows.smoothed.quantiles[rows, step, KNOTS] - centre[:, None]) / spread[:, None]
        label = (outcomes[rows, step] - centre) / spread
        return np.hstack([whole, each[rows, step]]), label, margin, weights.sum(1)

    def predict(self, windows: Windows) -> Array:
        if self.booster is None:
            return windows.smoothed.quantiles
        whole, each = self.inputs.table(windows)
        table = np.hstack([np.repeat(whole, each.shape[1], 0), each.reshape(-1, each.shape[2])])
        knots = self.booster.inplace_predict(table, predict_type="margin")
        change = np.einsum("rk,kl->rl", knots, BETWEEN).reshape(windows.smoothed.quantiles.shape)
        return np.asarray(windows.smoothed.quantiles + change * windows.spread[:, None, None])

    def dump(self) -> bytes:
        return bytes(self.booster.save_raw("ubj")) if self.booster else b""

    def restore(self, content: bytes) -> None:
        self.booster = xgb.Booster({"nthread": 1}, model_file=bytearray(content)) if content else None
