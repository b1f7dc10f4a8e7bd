"""CoLES beside pytorch-lifestream: pretraining speed, and a linear probe on the embeddings."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import events_a_second, header, peer, row, steps_timed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ledgerformer as lf

EPOCHS, SEEDS = 3, (0, 1, 2)


def probe(vectors, examples):
    train, label = (examples["split"] == "train").to_numpy(), examples["label"].to_numpy()
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300)).fit(
        vectors[train], label[train]
    )
    return roc_auc_score(label[~train], model.decision_function(vectors[~train]))


def ours(events, examples, seed):
    streams = {"purchases": lf.Stream(events, key="customer", time="time")}
    task = lf.Task(
        streams=streams, pretrain={"objective": "contrastive", "epochs": EPOCHS}, train={"seed": seed}
    )
    with steps_timed() as marks:
        base = lf.pretrain(task)
    frame = base.embed(lf.Task(streams=streams, examples=lf.Examples(examples, key="customer", time="as_of")))
    return events_a_second(marks), probe(frame["embedding"].to_numpy(), examples)


def theirs(python, events, examples, seed):
    with tempfile.TemporaryDirectory() as scratch:
        events.write_parquet(Path(scratch, "purchases.parquet"))
        examples.write_parquet(Path(scratch, "examples.parquet"))
        run = peer(python, "lifestream_coles.py", scratch, EPOCHS, seed)
        return run["events"] / run["seconds"], probe(np.load(Path(scratch, "vectors.npy")), examples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    parser.add_argument("peer", help="a Python that has pytorch-lifestream 0.6.0")
    options = parser.parse_args()
    events, examples = (
        pl.read_parquet(options.data / "grocery_lapse" / f"{n}.parquet") for n in ("purchases", "examples")
    )
    # Both sides read the events before the first test cut-off, and are probed there and on earlier cut-offs.
    start = examples.filter(split="test")["as_of"].min()
    events, examples = events.filter(pl.col("time") < start), examples.filter(pl.col("as_of") <= start)
    examples = examples.filter(pl.col("as_of").rank("dense", descending=True) % 4 == 1)
    header("Library", "Events in slices per second", "Probe ROC-AUC")
    for name, run in (
        ("pytorch-lifestream", lambda *same: theirs(options.peer, *same)),
        ("Ledgerformer", ours),
    ):
        speed, auc = np.mean([run(events, examples, seed) for seed in SEEDS], axis=0)
        row(name, f"{speed:,.0f}", f"{auc:.3f}")
