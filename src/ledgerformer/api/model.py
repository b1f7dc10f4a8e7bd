"""A trained model: score with it, read its report, save it and load it."""

import os
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import polars as pl
from pydantic import TypeAdapter

from ledgerformer.api.base import Base
from ledgerformer.api.embeddings import deliver
from ledgerformer.api.explanations import events_of, explained, flattened, one_of
from ledgerformer.api.outputs import Frame, per_example, require_page_path, require_table_path, write_table
from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.cluster import joined
from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Dataset
from ledgerformer.data.decisions import TEST
from ledgerformer.data.shards import gathered
from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError, suggest
from ledgerformer.explain.catalogue import Catalogue
from ledgerformer.explain.reference import Reference
from ledgerformer.files import staged
from ledgerformer.model import folder
from ledgerformer.model.journal import EVENTS, events
from ledgerformer.model.predictor import Predictor
from ledgerformer.model.stack import ARMS, Arm
from ledgerformer.progress import Progress, silent
from ledgerformer.remote import Remote, located
from ledgerformer.reports.report import Monitor, Page, Report
from ledgerformer.spec import Task

T = TypeVar("T")
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Model:
    predictor: Predictor = field(repr=False)
    record: dict[str, Any] = field(repr=False)  # the resolved task, data hashes, seed, versions and figures
    # The network's out-of-fold scores. They name customers, so a saved model does not keep them.
    out_of_fold: Frame | None = field(default=None, repr=False)

    def __repr__(self) -> str:
        return f"Model(shipped={self.shipped!r})"

    @property
    def shipped(self) -> Arm:
        """The arm that `score` uses."""
        return self.predictor.shipped

    @property
    def report(self) -> Report:
        return Report(self.record["report"])

    def score(self, task: TaskLike, *, arm: Arm | None = None, out: PathLike | None = None) -> Frame:
        """One row of calibrated scores for each example, in input order. Labels are not needed.

        `arm` overrides the shipped one. `out` is a Parquet or CSV file to write the scores to as well.
        """
        task = as_task(task)
        if arm is not None and arm not in ARMS:
            raise InputError(f"There is no arm '{arm}'. {suggest(arm, ARMS)}")
        if out is not None:
            require_table_path(located(out), task)
        arm = arm or self.shipped
        with joined(task.train):
            data = self._encoded(task)
            margins = gathered(
                task.train, data, partial(self.predictor.blended, arm=arm, device=task.train.device)
            )
        columns = self.predictor.columns(margins, arm)
        frame = per_example(task, data.index, **columns)
        if out is not None:
            write_table(per_example(None, data.index, **columns), located(out))
        return frame

    def explain(
        self,
        task: TaskLike,
        *,
        catalogue: PathLike = "en",
        out: PathLike | None = None,
        progress: Progress = silent,
    ) -> Frame:
        """Each example's score and up to four `reasons`, worst first. `catalogue` is a language or a file.

        The `contributions` of all inputs add up to the score less the `reference`.
        """
        task, wording = as_task(task), Catalogue(catalogue, self.predictor.schema)
        if out is not None:
            require_table_path(located(out), task)
        data = self._encoded(task)
        columns = explained(
            self.predictor, self._reference, data, wording, task.train.device, progress
        ).to_dict()
        frame = per_example(task, data.index, **columns)
        if out is not None:
            write_table(flattened(per_example(None, data.index, **columns), located(out)), located(out))
        return frame

    def page(
        self,
        task: TaskLike,
        row: int,
        *,
        catalogue: PathLike = "en",
        out: PathLike | None = None,
    ) -> Page:
        """The example at this position: its reasons, and its `events` with their Integrated Gradients."""
        task, predictor = as_task(task), self.predictor
        wording, data = Catalogue(catalogue, predictor.schema), self._encoded(task)
        if out is not None:
            require_page_path(located(out))
        one, blend = one_of(data, row), predictor.blends[self.shipped]
        figures = explained(predictor, self._reference, one, wording, "cpu", silent).row(0, named=True)
        events = (
            events_of(predictor, one, wording).with_columns(pl.col("time").dt.to_string("%FT%T")).to_dicts()
        )
        about: dict[str, Any] = {
            "example": {name: str(own) for name, own in data.index.row(row, named=True).items()}
        }
        about |= {
            "population": self._reference.population,
            "network_counts": bool(blend.network or blend.late),
        }
        page = Page(about | figures | {"events": events, "simulated": task.simulated})
        if out is not None:
            with staged(located(out)) as draft:
                draft.write_text(page.html, encoding="utf-8")
        return page

    def importance(self, task: TaskLike, *, out: PathLike | None = None) -> pl.DataFrame:
        """What the leading metric loses when a stream or a field is shuffled, on the task's test rows."""
        from ledgerformer.evaluate.ablation import sample_of
        from ledgerformer.evaluate.tasks import judges_of
        from ledgerformer.explain.importance import importance

        task, predictor = as_task(task), self.predictor
        if out is not None:
            require_table_path(located(out), task)
        tables, seed = Tables(task, predictor.schema), task.train.seed
        if not len(rows := tables.matured(predictor.target.task, predictor.target.names)):
            raise InputError("Permutation importance needs labelled examples. Add their labels.")
        test = tables.unchecked_outcomes.rows(TEST)
        rows, data = (
            sample_of(test if len(test) else rows, tables.customers.lots(seed)),
            tables.encode(predictor.schema),
        )
        sample, judge = (
            data.only(rows),
            judges_of(tables, predictor.target)(rows),
        )
        frame = pl.DataFrame(
            importance(predictor, sample, judge, seed, task.train.device), infer_schema_length=None
        )
        frame = frame.sort("importance", descending=True, maintain_order=True)
        if out is not None:
            write_table(frame, located(out))
        return frame

    def monitor(self, task: TaskLike, *, every: str = "month", out: PathLike | None = None) -> Monitor:
        """Drift and matured performance by day, week, month, quarter or year. `out` is a folder to write."""
        from ledgerformer.api.monitoring import monitored
        from ledgerformer.evaluate.drift import Baseline

        baseline, folder = self._learnt(Baseline, "baseline"), None if out is None else located(out)
        return monitored(self.predictor, baseline, self.record["report"], as_task(task), every, folder)

    def _encoded(self, task: Task) -> Dataset:
        return Tables(task, self.predictor.schema).encode(self.predictor.schema)

    @cached_property
    def _reference(self) -> Reference:
        return self._learnt(Reference, "reference")

    def _learnt(self, kind: type[T], name: str) -> T:
        if name not in self.record:
            raise InputError(f"This model was saved without a {name}. Train it again.")
        return TypeAdapter(kind).validate_python(self.record[name])

    def embed(self, task: TaskLike, *, out: PathLike | None = None) -> Frame | None:
        """One vector for each example, and `label_seen` where the network learnt from that row's label.

        With `out`, they are streamed to that Parquet file instead.
        """
        from ledgerformer.model.inference import every_vector

        given, predictor = as_task(task), self.predictor

        def compute() -> tuple[pl.DataFrame, Array, Array]:
            tables = Tables(given, predictor.schema)
            data = tables.encode(predictor.schema)
            found = gathered(given.train, data, partial(every_vector, predictor.networks, given.train.device))
            return data.index, found, predictor.taught.among(tables)

        return deliver(given, compute, out)

    def save(self, path: PathLike | Remote) -> None:
        """Write a model folder, whole or not at all. It replaces nothing but an earlier model."""
        pages = {"report.html": self.report.html.encode(), "report.json": self.report.json.encode()}
        folder.save_model(
            located(path), self.predictor, self.record, pages | {EVENTS: events(self.record["logs"])}
        )

    @classmethod
    def load(cls, path: PathLike | Remote) -> Self:
        return cls(*folder.load_model(located(path)))


def load(path: PathLike | Remote) -> Model | Base:
    """A model folder or a base folder."""
    return Base.load(path) if folder.BASE.holds(located(path)) else Model.load(path)
