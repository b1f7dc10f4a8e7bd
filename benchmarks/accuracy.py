"""Test ROC-AUC of each arm under the default settings, as the mean of three seeds."""

import argparse
from datetime import date
from pathlib import Path
from statistics import mean

import numpy as np
import polars as pl
from measure import header, row

import ledgerformer as lf
from ledgerformer.simulate import simulate

PUBLIC = ("card_delinquency", "taiwan_default", "retail_churn", "grocery_lapse", "berka_loans")
SEEDS = (0, 1, 2)


def one_pair(seed, customers=4_000):
    """Two streams of noise, and one pair of events across them whose order is the label."""
    rng = np.random.default_rng(seed)
    label, own = rng.integers(0, 2, customers), np.arange(customers)
    first = rng.uniform(240, 4_000, customers)  # hours
    second = first + np.where(label, 1, -1) * rng.uniform(0.2, 6, customers)

    def stream(hours):
        owner = np.repeat(own, rng.poisson(25, customers))
        hours = np.append(rng.uniform(0, 4_320, len(owner)), hours)
        rows = {
            "customer": np.append(owner, own),
            "time": np.datetime64("2026-01-01", "ms") + (hours * 3.6e6).astype(np.int64),
            "kind": np.append(rng.choice(list("abcde"), len(owner)), ["x"] * customers),
            "amount": rng.lognormal(3, 1, len(hours)).round(2),
        }
        return lf.Stream(pl.DataFrame(rows), key="customer", time="time")

    examples = pl.DataFrame({"customer": own, "as_of": date(2026, 7, 1), "label": label})
    return lf.Task(
        streams={"a": stream(first), "b": stream(second)},
        examples=lf.Examples(examples, key="customer", time="as_of", label="label"),
        train={"seed": seed},
        simulated=True,
    )


def show(name, tasks):
    reports = [lf.train(task).report for task in tasks]
    arms = [
        mean(r["arms"][arm]["roc_auc"]["value"] for r in reports) for arm in ("trees", "network", "hybrid")
    ]
    shipped = {
        k: mean(r["arms"][r["shipped"]]["roc_auc"][k] for r in reports) for k in ("value", "low", "high")
    }
    lift = {k: mean(r["lift"]["hybrid"]["roc_auc"][k] for r in reports) for k in ("value", "low", "high")}
    row(
        name,
        *(f"{auc:.4f}" for auc in arms),
        "**{value:.4f}** ({low:.3f} to {high:.3f})".format(**shipped),
        "{value:+.4f} ({low:+.4f} to {high:+.4f})".format(**lift),
        sum(report["shipped"] == "hybrid" for report in reports),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, nargs="?", help="the folder of public tasks; without it, the simulated"
    )
    data = parser.parse_args().data
    header(
        "Task",
        "Trees",
        "Network",
        "Hybrid",
        "Shipped (95%)",
        "Hybrid's lift (95%)",
        "Seeds that ship the hybrid",
    )
    for name in PUBLIC if data else ():
        show(f"`{name}`", (lf.Task.load(data / name / "task.yaml", [f"train.seed={seed}"]) for seed in SEEDS))
    for signal in () if data else ("order", "spacing", "timing"):
        banks = ((seed, simulate(2_000, 8, seed, [signal])) for seed in SEEDS)
        show(
            f"simulated: {signal}",
            (lf.Task(**bank.task_keys(), train={"seed": seed}) for seed, bank in banks),
        )
    if not data:
        show("simulated: one pair", map(one_pair, SEEDS))
