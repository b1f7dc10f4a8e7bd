"""A trained model: score with it, read its report, save it and load it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from ledgerformer.api.base import Base
from ledgerformer.api.embeddings import deliver
from ledgerformer.api.tasks import Frame, TaskLike, as_task, per_example, require_table_path, write_table
from ledgerformer.data.arrays import Array
from ledgerformer.data.dataset import Tables
from ledgerformer.errors import InputError, suggest
from ledgerformer.model import folder
from ledgerformer.model.journal import EVENTS, events
from ledgerformer.model.predictor import Predictor
from ledgerformer.model.stack import ARMS, Arm
from ledgerformer.reports.report import Report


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

    def score(
        self, task: TaskLike, *, arm: Arm | None = None, out: str | os.PathLike[str] | None = None
    ) -> Frame:
        """One row of calibrated scores for each example, in input order. Labels are not needed.

        `arm` overrides the shipped one. `out` is a Parquet or CSV file to write the scores to as well.
        """
        task = as_task(task)
        if arm is not None and arm not in ARMS:
            raise InputError(f"There is no arm '{arm}'. {suggest(arm, ARMS)}")
        if out is not None:
            require_table_path(Path(out), task)
        data = Tables(task, self.predictor.schema).encode(self.predictor.schema)
        arm = arm or self.shipped
        columns = self.predictor.columns(
            self.predictor.margins(data, np.arange(len(data)), arm, task.train.device), arm
        )
        frame = per_example(task, data.index, **columns)
        if out is not None:
            write_table(per_example(None, data.index, **columns), Path(out))
        return frame

    def embed(self, task: TaskLike, *, out: str | os.PathLike[str] | None = None) -> Frame | None:
        """One vector for each example, and `label_seen` where the network learnt from that row's label.

        With `out`, they are streamed to that Parquet file instead.
        """
        from ledgerformer.model.inference import vectors

        given, predictor = as_task(task), self.predictor

        def compute() -> tuple[pl.DataFrame, Array, Array]:
            tables = Tables(given, predictor.schema)
            data = tables.encode(predictor.schema)
            found = vectors(predictor.networks, data, np.arange(len(data)), given.train.device)
            return data.index, found, predictor.taught.among(tables)

        return deliver(given, compute, out)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model folder, whole or not at all. It replaces nothing but an earlier model."""
        pages = {"report.html": self.report.html.encode(), "report.json": self.report.json.encode()}
        folder.save_model(
            Path(path), self.predictor, self.record, pages | {EVENTS: events(self.record["logs"])}
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        return cls(*folder.load_model(Path(path)))


def load(path: str | os.PathLike[str]) -> Model | Base:
    """A model folder or a base folder."""
    return Base.load(path) if folder.BASE.holds(Path(path)) else Model.load(path)
