"""From a task to a validated model."""

import hashlib
from typing import Any

import numpy as np
import polars as pl
from pydantic import TypeAdapter

from ledgerformer.api.base import Base, BaseLike, as_base
from ledgerformer.api.model import Model
from ledgerformer.api.outputs import per_example, require_table_path, write_table
from ledgerformer.api.records import record_of, run_of
from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.cluster import joined
from ledgerformer.data.arrays import Array
from ledgerformer.data.decisions import PARTS, TEST, TRAIN, UNUSED, VALID
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError
from ledgerformer.evaluate.ablation import sample_of
from ledgerformer.evaluate.audit import audit
from ledgerformer.evaluate.book import Book
from ledgerformer.evaluate.comparison import Comparison
from ledgerformer.evaluate.drift import Baseline
from ledgerformer.evaluate.verdict import summary_of
from ledgerformer.explain.reference import Reference
from ledgerformer.model.fitting import Fitted, fit_predictor
from ledgerformer.model.folder import MODEL
from ledgerformer.model.inputs import Inputs
from ledgerformer.model.journal import Journal, beside
from ledgerformer.model.stack import NETWORK
from ledgerformer.model.targets import logit
from ledgerformer.progress import Progress, silent
from ledgerformer.remote import Location, PathLike, located
from ledgerformer.spec import Task

MARK = {"ledgerformer": "out of fold"}  # in the Parquet metadata, so that only such a file is replaced


def train(
    task: TaskLike,
    out: PathLike | None = None,
    *,
    base: BaseLike | None = None,
    progress: Progress = silent,
) -> Model:
    """Fit the trees, the network and their hybrid, choose on validation, and compare them on the test rows.

    With `out`, the model is saved in that folder, the out-of-fold scores in a file beside it, and a run that
    was cut short resumes from its checkpoints. With `base`, the network starts from that backbone.
    """
    task, base = as_task(task), None if base is None else as_base(base)
    with joined(task.train):
        return train_against(task, {}, None if out is None else located(out), base, progress)


def train_against(
    task: Task, references: dict[str, Array], out: Location | None, base: Base | None, progress: Progress
) -> Model:
    """`train`, with other scores of the examples shown beside the arms."""
    if out:
        MODEL.require_replaceable(out)
        _require_ours(out_of_fold_path(out), task)
    tables, backbone = Tables(task), base.backbone if base else None
    outcomes, record = tables.outcomes, record_of(task, tables)
    per_example(None, tables.index, part=outcomes.part, fold=outcomes.part, score=outcomes.part)  # fail early
    if base and backbone:
        backbone.require_fit(tables)
        backbone.require_unseen_period(tables)
        weights = hashlib.sha256(b"".join(array.tobytes() for _, array in sorted(backbone.weights.items())))
        record["base"] = {
            "objective": backbone.objective,
            "until": base.record["until"],
            "weights": weights.hexdigest(),
        }
    journal = Journal(out, run_of(record))
    inputs = Inputs.learn(tables, outcomes.rows(TRAIN), progress, backbone)
    findings = audit(tables, inputs, book := Book.read(tables, inputs.data))
    if (champion := task.decisions.champion) and champion.model:
        references = references | {"champion": _champion_scores(champion.model, tables, findings["warnings"])}
    if base and base.backbone.latest > outcomes.matures[inputs.rows].max():
        findings["warnings"].append(
            f"The base saw events up to {base.record['until']}, after the last training label matured. "
            "The network has had newer data than the trees."
        )
    fitted = fit_predictor(
        tables, inputs, backbone, (outcomes.rows(VALID), outcomes.rows(TEST)), journal, progress
    )
    report = Comparison(tables, inputs, book, fitted, references).report() | findings
    report["summary"] = summary_of(report)
    if task.train.refit:
        del inputs
        matured, none = np.flatnonzero(outcomes.labelled), np.zeros(0, np.int64)

        def again(stage: str, done: float) -> None:
            progress(f"{stage}, refit", done)

        inputs = Inputs.learn(tables, matured, again, backbone)
        fitted = fit_predictor(
            tables, inputs, backbone, (none, none), journal, again, fitted.predictor.shipped
        )
        report["refit_rows"] = len(matured)
    record |= {"report": report, "logs": dict(sorted(journal.logs.items()))}
    record |= _summaries(tables, inputs, fitted)
    columns = _out_of_fold(tables, fitted)
    model = Model(fitted.predictor, record, per_example(task, tables.index, **columns))
    if out:
        model.save(out)
        _require_ours(out_of_fold_path(out), task)
        write_table(tables.index.with_columns(**columns), out_of_fold_path(out), MARK)
        journal.clear()
    return model


def _champion_scores(folder: Location, tables: Tables, warnings: list[str]) -> Array:
    champion, test = Model.load(folder).predictor, tables.outcomes.rows(TEST)
    if champion.target.task not in ("binary", "survival"):
        raise InputError(
            f"examples.champion: {folder} is a {champion.target.task} model, and gives no one risk."
        )
    if champion.taught.among(tables)[test].any():
        warnings.append("The champion may have learnt from the test rows, so its figures may be optimistic.")
    data = Tables(tables.task, champion.schema).encode(champion.schema)
    return champion.values(data, champion.shipped, tables.task.train.own_device)[:, 0]


def _summaries(tables: Tables, inputs: Inputs, fitted: Fitted) -> dict[str, Any]:
    """What `explain` and `monitor` compare with: the training period's applicants, labelled or not."""
    task, data, predictor, outcomes = tables.task, inputs.data, fitted.predictor, tables.outcomes
    applicants, policy = ~outcomes.labelled & (outcomes.part == TRAIN), task.policy
    applicants[inputs.rows] = True
    with np.errstate(invalid="ignore"):
        scores = predictor.target.headline(fitted.scores(np.arange(len(data)))[predictor.shipped])
    rows = np.flatnonzero(applicants & np.isfinite(scores))
    rows = rows[np.lexsort((scores[rows].round(6), data.as_of[rows], data.customers[rows]))]
    # Histories grow, so the later half is more like those who apply next.
    late = rows[data.as_of[rows] >= np.sort(data.as_of[rows])[max(min(len(rows) // 2, len(rows) - 200), 0)]]
    risk = logit(scores[late].clip(1e-9, 1 - 1e-9)) if task.task in ("binary", "survival") else scores[late]
    reference = Reference.of(
        data, late, risk, policy.approval_rate if policy.reference == "cut_off" else None
    )
    # Scores come from what ships, as the mean of the folds spreads less than one does, and span the test too.
    lots, validated = tables.customers.lots(task.train.seed), np.flatnonzero(outcomes.part != UNUSED)
    values = predictor.values(data.only(sample_of(validated, lots)), predictor.shipped, task.train.own_device)
    baseline = Baseline.of(
        data.only(sample_of(rows, lots)), predictor.target.headline(values), inputs.aggregates.windows
    )
    found = {"reference": reference, "baseline": baseline}
    return {name: TypeAdapter(type(own)).dump_python(own, mode="json") for name, own in found.items()}


def out_of_fold_path(folder: Location) -> Location:
    """Beside the model folder, which gets passed around and so names no customer."""
    return beside(folder, "out_of_fold.parquet")


def _require_ours(path: Location, task: Task) -> None:
    require_table_path(path, task)
    try:
        ours = not path.exists() or MARK.items() <= pl.read_parquet_metadata(str(path)).items()
    except (pl.exceptions.PolarsError, OSError):
        ours = False
    if not ours:
        raise InputError(
            f"{path} would be lost: the out-of-fold scores go there. Move it, or name another folder."
        )


def _out_of_fold(tables: Tables, fitted: Fitted) -> dict[str, pl.Series]:
    known = pl.Series(np.isfinite(fitted.margins[NETWORK, :, 0]))
    margins = fitted.predictor.blends["network"].margins(np.nan_to_num(fitted.margins))
    scores = fitted.predictor.columns(margins, "network")
    return {
        "part": pl.Series(PARTS).gather(tables.outcomes.part),
        "fold": pl.Series(fitted.fold, dtype=pl.Int8).replace(-1, None),
        **{name: pl.Series(own).set(~known, None) for name, own in scores.items()},
    }
