"""How a model or a base was made."""

import hashlib
import json
import platform
from importlib.metadata import version
from typing import Any

import xgboost

from ledgerformer.data.tables import Tables
from ledgerformer.spec import Task

LIBRARIES = ("ledgerformer", "numba", "numpy", "polars", "tokenizers", "torch")


def record_of(task: Task, tables: Tables) -> dict[str, Any]:
    sources = [tables.source, *(reader.source for reader in tables.readers)]
    versions = {"python": platform.python_version(), "xgboost": xgboost.__version__}
    return {
        "task": task.model_dump(mode="json"),
        "data": {source.place: source.digest() for source in sources},
        "seed": task.train.seed,
        "versions": versions | {name: version(name) for name in LIBRARIES},
    }


def run_of(record: dict[str, Any]) -> str:
    """A hash of all that decides a run but its rate, so that one which diverged can go on at a lower one."""
    task = record["task"] | {name: record["task"][name] | {"rate": None} for name in ("train", "pretrain")}
    # Only the number of a step's parts shapes the weights, so a run may go on with other workers.
    train = task["train"]
    task["train"] = train | {"workers": None, "accumulate": (train["workers"] or 1) * train["accumulate"]}
    task["train"] |= {"recompute": None, "compile": None}
    return hashlib.sha256(json.dumps(record | {"task": task}, sort_keys=True).encode()).hexdigest()
