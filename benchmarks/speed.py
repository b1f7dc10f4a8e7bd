"""Speed on grocery_lapse beside pytorch-lifestream, and the commands' time and memory."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from measure import command, header, peer, row, seconds

import ledgerformer as lf
from ledgerformer.data.decisions import TEST, TRAIN
from ledgerformer.data.tables import Tables
from ledgerformer.model.designs import design_of
from ledgerformer.model.folds import Folds
from ledgerformer.model.inference import margins
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.journal import Journal
from ledgerformer.model.networks import Lesson, fit_networks
from ledgerformer.progress import silent


def ours(folder):
    """Seconds for each step. Both sides start from the same pandas frames."""
    events, examples = (pd.read_parquet(folder / f"{name}.parquet") for name in ("purchases", "examples"))
    task = lf.Task(
        streams={"purchases": lf.Stream(events, key="customer", time="time")},
        examples=lf.Examples(examples, key="customer", time="as_of", label="label", split="split"),
        train={"epochs": 1},
    )

    def tokenise():
        tables = Tables(task)
        return tables.encode(tables.learn(tables.outcomes.rows(TRAIN)))

    tables = Tables(task)
    inputs, test = Inputs.learn(tables, tables.outcomes.rows(TRAIN)), tables.outcomes.rows(TEST)
    # Two folds each learn from half the rows: one pass over all of them, with validation on top.
    halves = Folds.cut(inputs.rows, tables.outcomes, inputs.target, inputs.data.customers, 2, 0)
    lesson = Lesson(inputs, halves, design_of(inputs, task.model, None), None, task.train, Journal())
    networks, _ = fit_networks(lesson, silent)
    one, four = (replace(networks, weights=networks.weights[:1] * count) for count in (1, 4))
    return {
        "tokenise": seconds(tokenise),
        "epoch": seconds(lambda: fit_networks(lesson, silent)),
        "score": seconds(lambda: margins(one, inputs.data, test, "cpu")),
        "score four": seconds(lambda: margins(four, inputs.data, test, "cpu")),
    }


def commands(folder, scratch):
    header("Command", "Seconds", "Peak GB")

    def show(name, *arguments, **environment):
        row(name, *(f"{figure:.2f}" for figure in command(*arguments, **environment)))

    task, model, out = folder / "task.yaml", scratch / "model", scratch / "scores.parquet"
    show("`--help`", "--help")
    show("`demo`, with nothing compiled yet", "demo", "--out", scratch / "demo", NUMBA_CACHE_DIR=str(scratch))
    show("`check`", "check", task)
    show("`train`", "train", task, "--out", model)
    examples = pl.read_parquet(folder / "examples.parquet")
    for rows in (100, len(examples), 10 * len(examples)):
        shift = pl.duration(minutes=pl.int_range(pl.len()) // len(examples))
        examples[np.arange(rows) % len(examples)].with_columns(pl.col("as_of") + shift).write_parquet(
            scratch / "e.pq"
        )
        show(
            f"`score`, {rows:,} examples",
            "score",
            model,
            task,
            "--out",
            out,
            f"--set=examples.path={scratch}/e.pq",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    parser.add_argument("peer", help="a Python that has pytorch-lifestream 0.6.0")
    options = parser.parse_args()
    folder = options.data / "grocery_lapse"
    with tempfile.TemporaryDirectory() as scratch:
        commands(folder, Path(scratch))  # first, as a child's peak memory starts from its parent's
    own, theirs = ours(folder), peer(options.peer, "lifestream.py", folder)
    header("Step", "pytorch-lifestream, s", "Ledgerformer, s", "Ratio")
    for step, taken in own.items():
        other = theirs[step.split()[0]]
        row(step, f"{other:.2f}", f"{taken:.2f}", f"{other / taken:.1f}")
