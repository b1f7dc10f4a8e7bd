"""From a task to a validated model."""

import os
import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import xgboost

from ledgerformer.api.model import Model
from ledgerformer.api.tasks import TaskLike, as_task, per_example, require_table_path, write_table
from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Tables
from ledgerformer.data.decisions import PARTS, TEST, TRAIN, VALID
from ledgerformer.errors import InputError
from ledgerformer.evaluate.audit import audit
from ledgerformer.evaluate.comparison import comparison
from ledgerformer.model.fitting import Fitted, fit_predictor
from ledgerformer.model.folder import require_replaceable
from ledgerformer.model.inputs import Inputs
from ledgerformer.progress import Progress, silent
from ledgerformer.spec import Task

LIBRARIES = ("ledgerformer", "numba", "numpy", "polars", "tokenizers", "torch")
MARK = {"ledgerformer": "out of fold"}  # in the Parquet metadata, so that only such a file is replaced


def train(task: TaskLike, out: str | os.PathLike[str] | None = None, *, progress: Progress = silent) -> Model:
    """Fit the trees, the network and their hybrid, choose on validation, and compare them on the test rows.

    With `out`, the model is saved in that folder, and the out-of-fold scores in a file beside it.
    """
    return train_against(as_task(task), {}, None if out is None else Path(out), progress)


def train_against(task: Task, references: dict[str, Array], out: Path | None, progress: Progress) -> Model:
    """`train`, with other scores of the examples shown beside the arms."""
    if out:
        require_replaceable(out)
        _require_ours(out_of_fold_path(out), task)
    tables = Tables(task)
    outcomes = tables.outcomes
    per_example(task, tables.index, part=outcomes.part, fold=outcomes.part, score=outcomes.part)  # fail early
    inputs = Inputs.learn(tables, outcomes.rows(TRAIN), progress)
    findings = audit(tables, inputs)
    fitted = fit_predictor(tables, inputs, outcomes.rows(VALID), outcomes.rows(TEST), progress)
    report = comparison(tables, fitted, references) | findings
    if task.train.refit:
        del inputs
        matured, none = np.flatnonzero(~np.isnan(outcomes.label)), np.zeros(0, np.int64)

        def again(stage: str, done: float) -> None:
            progress(f"{stage}, refit", done)

        inputs = Inputs.learn(tables, matured, again)
        fitted = fit_predictor(tables, inputs, none, none, again, fitted.predictor.shipped)
        report["refit_rows"] = len(matured)
    columns = _out_of_fold(tables, fitted)
    model = Model(
        fitted.predictor, _record(tables) | {"report": report}, per_example(task, tables.index, **columns)
    )
    if out:
        model.save(out)
        _require_ours(out_of_fold_path(out), task)
        write_table(tables.index.with_columns(**columns), out_of_fold_path(out), MARK)
    return model


def out_of_fold_path(folder: Path) -> Path:
    """Beside the model folder, which gets passed around and so names no customer."""
    folder = folder if folder.name not in ("", "..") else folder.resolve()
    return folder.parent / f"{folder.name}.out_of_fold.parquet"


def _require_ours(path: Path, task: Task) -> None:
    require_table_path(path, task)
    try:
        ours = not path.exists() or MARK.items() <= pl.read_parquet_metadata(path).items()
    except (pl.exceptions.PolarsError, OSError):
        ours = False
    if not ours:
        raise InputError(
            f"{path} would be lost: the out-of-fold scores go there. Move it, or name another folder."
        )


def _out_of_fold(tables: Tables, fitted: Fitted) -> dict[str, pl.Series]:
    return {
        "part": pl.Series(PARTS).gather(tables.outcomes.part),
        "fold": pl.Series(fitted.fold, dtype=pl.Int8).replace(-1, None),
        "score": pl.Series(fitted.predictor.blends["network"].scores(fitted.margins)),
    }


def _record(tables: Tables) -> dict[str, Any]:
    sources = [tables.source, *(reader.source for reader in tables.readers)]
    versions = {"python": platform.python_version(), "xgboost": xgboost.__version__}
    return {
        "task": tables.task.model_dump(mode="json"),
        "data": {source.place: source.digest() for source in sources},
        "seed": tables.task.train.seed,
        "versions": versions | {name: version(name) for name in LIBRARIES},
    }
