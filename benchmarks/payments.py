"""Fraud at scale, on simulated tables: an epoch with every payment as an example, and a hub in a graph."""

import argparse
import tempfile
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import yaml
from measure import command, header, row, seconds

import ledgerformer as lf
from ledgerformer.data.tables import Tables
from ledgerformer.model.designs import design_of
from ledgerformer.model.folds import Folds
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.journal import Journal
from ledgerformer.model.networks import Lesson, fit_networks
from ledgerformer.progress import silent

START, END = datetime(2026, 1, 1), datetime(2026, 7, 1)
ROLES = {"key": "card", "time": "time"}


def payments(count, cards, rng):
    offsets = pl.Series(rng.integers(0, (END - START).days * 86_400, count))
    columns = {"card": rng.integers(0, cards, count), "amount": rng.lognormal(3, 1, count).round(2)}
    return pl.DataFrame(columns).with_columns(
        time=START + pl.duration(seconds=offsets), shop=rng.choice(list("abcdefghijkl"), count)
    )


def epoch(stream, examples):
    """Two folds each learn from half the rows: one pass over all of them, with validation on top."""
    examples = examples.with_columns(split=pl.lit("train"), label=pl.int_range(pl.len()) % 2)
    task = lf.Task(
        streams={"payments": lf.Stream(stream, **ROLES)},
        examples=lf.Examples(examples, **ROLES, label="label", split="split", features="amount"),
        train={"epochs": 1},
    )
    tables = Tables(task)
    inputs = Inputs.learn(tables, tables.outcomes.rows(0))
    halves = Folds.cut(inputs.rows, tables.outcomes, inputs.target, inputs.data.customers, 2, 0)
    lesson = Lesson(inputs, halves, design_of(inputs, task.model, None), None, task.train, Journal())
    return seconds(lambda: fit_networks(lesson, silent), 1)


def whole(name, stream, examples, **roles):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        stream.write_parquet(folder / "events.parquet")
        examples.write_parquet(folder / "examples.parquet")
        keys = {
            "streams": {"events": {"path": "events.parquet", **ROLES, **roles}},
            "examples": {"path": "examples.parquet", **ROLES, "label": "label", "features": ["amount"]},
            "train": {"epochs": 3},
        }
        (folder / "task.yaml").write_text(yaml.safe_dump(keys))
        row(name, *(f"{x:.1f}" for x in command("train", folder / "task.yaml", "--out", folder / "model")))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    rng = np.random.default_rng(0)
    stream = payments(1_000_000, 5_000, rng)
    header("`train`", "Seconds", "Peak GB")
    with tempfile.TemporaryDirectory() as out:
        cost = command("train", parser.parse_args().data / "card_fraud/task.yaml", "--out", f"{out}/model")
    row("`card_fraud`", *(f"{figure:.1f}" for figure in cost))
    fraud = rng.random(len(stream)) < np.where(stream["amount"] > 200, 0.2, 0.003)
    whole("A million payments, each an example", stream, stream.with_columns(label=fraud))
    edges = payments(1_000_000, 200_000, rng)
    nodes = payments(10_000, 1, rng).with_columns(card=np.arange(10_000), time=END, label=fraud[:10_000])
    for name, to in (("spread out", rng.integers(0, 200_000, len(edges))), ("all to one hub", 0)):
        whole(f"A million transfers, {name}", edges.with_columns(to=to), nodes, counterparty="to")
    once, every = epoch(stream, stream.unique("card").with_columns(time=END)), epoch(stream, stream)
    header("One example per card, s", "Every payment, s", "Ratio")
    row(f"{once:.1f}", f"{every:.1f}", f"{every / once:.1f}")
