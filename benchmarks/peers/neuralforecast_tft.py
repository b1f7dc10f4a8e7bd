"""Fits neuralforecast 3.3's TFT to monthly series. `forecast.py` runs this with the peer's own Python."""

import json
import logging
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from neuralforecast import NeuralForecast
from neuralforecast.losses.pytorch import MQLoss
from neuralforecast.models import TFT

LEVELS = [percent / 100 for percent in range(10, 95, 5)]


def main(history, out, steps, seed):
    logging.disable(logging.INFO)
    torch.set_flush_denormal(True)
    frame = pd.read_parquet(history).set_axis(["unique_id", "ds", "y"], axis=1).astype({"ds": "M8[ns]"})
    start = time.perf_counter()
    model = TFT(
        h=steps,
        input_size=32,
        hidden_size=32,
        loss=MQLoss(quantiles=LEVELS),
        max_steps=500,
        windows_batch_size=256,
        learning_rate=0.003,
        random_seed=seed,
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
    )
    forecaster = NeuralForecast([model], freq="MS")
    forecaster.fit(frame)
    fitted = time.perf_counter()
    found = forecaster.predict()
    seconds = {"all": time.perf_counter() - start, "predict": time.perf_counter() - fitted}
    quantiles = found.sort_values(["unique_id", "ds"]).drop(columns=["unique_id", "ds"]).to_numpy()
    np.save(out, np.sort(quantiles, 1).reshape(-1, steps, len(LEVELS)))
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
