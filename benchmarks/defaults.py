"""Whether another encoder, fusion or objective should be the default. No test row is read."""

import argparse
from pathlib import Path

import polars as pl
from accuracy import PUBLIC
from measure import header, row

import ledgerformer as lf

CANDIDATES = {
    "The default": [],
    "`streams`": ["model.encoder=streams"],
    "Joint fusion": ["model.fusion=joint"],
    "A `future` base": ["pretrain.objective=future"],
    "A `next` base": ["pretrain.objective=next"],
    "Size `S`": ["model.size=S"],
}


def hybrid(folder, settings):
    """Its ROC-AUC on the latest training rows, split off as any task's test is."""
    task = lf.Task.load(folder / "task.yaml", settings)
    rows = pl.read_parquet(task.examples.path).filter(split="train")
    task = task.model_copy(
        update={"examples": task.examples.model_copy(update={"path": rows, "split": None})}
    )
    report = lf.train(task, base=lf.pretrain(task) if task.pretrain.objective else None).report
    return f"{report['arms']['hybrid']['roc_auc']['value']:.4f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    data, tasks = parser.parse_args().data, PUBLIC[:4]  # berka_loans is too small to choose by
    header("Candidate", *(f"`{name}`" for name in tasks))
    for title, settings in CANDIDATES.items():
        row(title, *(hybrid(data / name, settings) for name in tasks))
