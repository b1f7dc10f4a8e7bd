"""Forecasts beside Chronos-2 and neuralforecast's TFT, and the speed and memory of a batch."""

import argparse
import tempfile
import time
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import command, header, peer, row

import ledgerformer as lf
from ledgerformer.simulate.sellers import sellers

SEEDS = (0, 1, 2)
LEVELS = np.arange(10, 95, 5) / 100
COLUMNS = [f"q{percent}" for percent in range(10, 95, 5)]
SEASONS = {"1d": 7, "1w": 52, "1mo": 12}
HEADS = "Quantile loss", "MASE", "80% band covers", "Totals: loss", "Totals: band covers", "Seconds"


class Case:
    """Rows of seller, time and amount. They are rolled up here too, so the library does not mark itself."""

    def __init__(self, rows, every, steps, as_of):
        self.rows, self.keys = rows, {"every": every, "steps": steps, "as_of": as_of}
        sums = rows.group_by("seller", pl.col("time").cast(pl.Date).dt.truncate(every)).agg(pl.sum("amount"))
        known = sums.filter(pl.col("time") < as_of).select("seller").unique()
        periods = pl.date_range(sums["time"].min(), sums["time"].max(), every, eager=True).to_frame("time")
        grid = known.join(periods, how="cross").join(sums, on=["seller", "time"], how="left")
        table = grid.sort("seller", "time")["amount"].to_numpy().reshape(len(known), -1)
        end = int((periods["time"] < as_of).sum())
        self.pasts = [np.nan_to_num(own[np.isfinite(own).argmax() : end]) for own in table]
        self.actual = np.nan_to_num(table[:, end : end + steps])

    def ours(self, model, seed):
        from ledgerformer.api.forecasting import Forecaster

        task = lf.Task(
            streams={"sales": lf.Stream(self.rows, key="seller", time="time")},
            forecast={"stream": "sales", "value": "amount", "model": model} | self.keys,
            train={"seed": seed},
        )
        start = time.perf_counter()
        found = Forecaster.train(task).forecast(task)
        seconds = time.perf_counter() - start
        steps = found.periods.sort("seller", "period").select(COLUMNS).to_numpy()
        totals = found.totals.sort("seller").select(COLUMNS).to_numpy()
        return self.scores(steps.reshape(*self.actual.shape, -1), totals, seconds)

    def chronos(self, _):
        import torch
        from chronos import BaseChronosPipeline

        pipeline = BaseChronosPipeline.from_pretrained("amazon/chronos-2")
        start = time.perf_counter()
        series = [torch.tensor(past, dtype=torch.float32) for past in self.pasts]
        quantiles, _ = pipeline.predict_quantiles(series, self.keys["steps"], LEVELS.tolist())
        return self.scores(torch.cat(quantiles).numpy(), None, time.perf_counter() - start)

    def neuralforecast(self, python, history, seed):
        with tempfile.TemporaryDirectory() as scratch:
            out = Path(scratch, "quantiles.npy")
            seconds = peer(python, "neuralforecast_tft.py", history, out, self.keys["steps"], seed)
            return self.scores(np.load(out), None, seconds["all"])

    def scores(self, steps, totals, seconds):
        season = SEASONS[self.keys["every"]]
        lags = [season if len(past) > season else 1 for past in self.pasts]
        changes = [np.abs(past[lag:] - past[:-lag]) for past, lag in zip(self.pasts, lags, strict=True)]
        naive = np.array([own.sum() / max(len(own), 1) for own in changes])
        mase = (np.abs(self.actual - steps[..., 8]).mean(1)[naive > 0] / naive[naive > 0]).mean()
        loss, covered = judged(steps, self.actual)
        whole = (np.nan, np.nan) if totals is None else judged(totals, self.actual.sum(1))
        return loss, mase, covered, *whole, seconds


def judged(quantiles, actual):
    misses = actual[..., None] - quantiles
    loss = 2 * np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(-1).sum() / np.abs(actual).sum()
    return loss, ((misses[..., 0] >= 0) & (misses[..., -1] <= 0)).mean()


def show(name, run, seeds):
    figures = np.mean([run(seed) for seed in seeds], 0)
    formats = ".4f", ".3f", ".1%", ".4f", ".1%", ".1f"
    row(
        name,
        *("" if np.isnan(own) else format(own, spec) for own, spec in zip(figures, formats, strict=True)),
    )


def monthly_sales(data):
    parts = [pl.read_parquet(data / "monthly_sales" / f"{name}.parquet") for name in ("history", "actuals")]
    case = Case(pl.concat(parts).rename({"month": "time", "sales": "amount"}), "1mo", 12, date(2019, 1, 1))
    case.rows = case.rows.filter(pl.col("time") < date(2019, 1, 1))
    case.ours("smoothing", 0)  # compiles the loops, as any first run does once
    header("Model", *HEADS)
    return case


def peers(data, python):
    case = monthly_sales(data)
    show("Chronos-2", case.chronos, [0])
    history = data / "monthly_sales" / "history.parquet"
    show("neuralforecast's TFT", partial(case.neuralforecast, python, history), SEEDS)
    for model in ("tft", "auto"):
        show(f"`{model}`", partial(case.ours, model), SEEDS)


def models(data, _):
    case = monthly_sales(data)
    for model in ("patch", "trees", "chronos", "smoothing", "naive"):
        show(f"`{model}`", partial(case.ours, model), SEEDS if model in ("patch", "trees") else [0])


def others(data, _):
    def rows(task, key, value):
        table = pl.read_parquet(data / task / "purchases.parquet")
        table = table.filter(pl.col("customer") % 8 == 0) if key == "customer" else table.drop_nulls(key)
        return table.select(seller=key, time="time", amount=value)

    cases = {
        "Retail customers, 6 months": (
            rows("retail_churn", "customer", "amount"),
            "1mo",
            6,
            date(2011, 6, 1),
        ),
        "Retail countries, 8 weeks": (rows("retail_churn", "country", "amount"), "1w", 8, date(2011, 10, 3)),
        "Grocery households, 8 weeks": (
            rows("grocery_lapse", "customer", "sales_value"),
            *("1w", 8, date(2017, 11, 6)),
        ),
        "Grocery departments, 28 days": (
            rows("grocery_lapse", "department", "sales_value"),
            *("1d", 28, date(2017, 11, 20)),
        ),
    }
    header("Series and model", *HEADS)
    for name, parts in cases.items():
        case = Case(*parts)
        show(f"{name} ({len(case.pasts)}): `auto`", partial(case.ours, "auto"), SEEDS)
        show("Chronos-2", case.chronos, [0])
        show("`naive`", partial(case.ours, "naive"), [0])


def batch(*_, count=1_000_000, part=50_000):
    with tempfile.TemporaryDirectory() as scratch:
        folder, rows = Path(scratch), 0
        (folder / "sales").mkdir()
        for at in range(count // part):
            sales = sellers(part, 36, seed=at).sales
            sales = sales.with_columns(seller=pl.format("seller-{}", pl.col("seller") + at * part))
            sales.write_parquet(folder / "sales" / f"{at}.parquet")
            rows += len(sales)
        sellers(500, 36).sales.write_parquet(folder / "few.parquet")
        (task := folder / "task.yaml").write_text(
            "streams: {sales: {path: sales, key: seller, time: time}}\n"
            "forecast: {stream: sales, value: amount, every: 1mo, steps: 12, as_of: 2021-01-01, loan: {}}"
        )
        command("forecast", task, "--out", folder / "model", "--set", "streams.sales.path=few.parquet")
        seconds, peak = command("forecast", task, "--out", folder / "out", "--model", folder / "model")
        done = pl.scan_parquet(folder / "out" / "totals.parquet").select(pl.len()).collect().item()
    header("Sellers", "Rows", "Seconds", "Sellers a second", "Peak GB")
    row(f"{done:,}", f"{rows:,}", f"{seconds:.0f}", f"{done / seconds:,.0f}", f"{peak:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (peers, models, others, batch)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of public tasks")
    parser.add_argument("peer", nargs="?", help="a Python that has neuralforecast 3.3")
    options = parser.parse_args()
    parts[options.part](options.data, options.peer)
