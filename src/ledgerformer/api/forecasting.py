"""Forecasts of each seller's sales, and the forecaster that makes them."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl
import pyarrow.parquet as pq

from ledgerformer.api.outputs import Frame, require_table_path
from ledgerformer.api.tasks import TaskLike, as_task
from ledgerformer.data.source import Source
from ledgerformer.data.tables import require_protected
from ledgerformer.errors import InputError
from ledgerformer.files import staged
from ledgerformer.forecast import folder
from ledgerformer.forecast.book import Book, spec_of
from ledgerformer.forecast.ensemble import Ensemble
from ledgerformer.forecast.fitting import fitted
from ledgerformer.forecast.folder import FOLDER
from ledgerformer.forecast.outputs import Batch
from ledgerformer.forecast.plan import Plan
from ledgerformer.progress import Progress, silent
from ledgerformer.remote import Location, PathLike, located
from ledgerformer.reports.report import ForecastReport
from ledgerformer.spec import Task, TrainOptions

TABLES = ("forecast.parquet", "totals.parquet")
Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class Forecasts:
    """The frames are pandas if the stream is, and otherwise Polars."""

    periods: Frame  # a row for each seller and period
    totals: Frame  # a row for each seller, with its offer if the task has a `loan`
    report: ForecastReport


class Forecaster:
    """Train one, or load one, and forecast any sellers with it."""

    def __init__(self, ensemble: Ensemble, record: dict[str, Any]) -> None:
        self._ensemble, self._record = ensemble, record

    @classmethod
    def train(cls, task: TaskLike, *, progress: Progress = silent) -> Self:
        return cls._learn(_whole_book(as_task(task)), progress)

    @classmethod
    def load(cls, path: PathLike, *, device: Device = "auto", pretrained: str | None = None) -> Self:
        """`pretrained` says where a Chronos model's folder is, if it has moved."""
        return cls(*folder.load(located(path), TrainOptions(device=device), pretrained))

    @property
    def report(self) -> ForecastReport:
        """The backtest, the models' weights and the TFT's variable importances."""
        return ForecastReport(self._record | {"batch": None})

    def forecast(
        self, task: TaskLike, out: PathLike | None = None, *, progress: Progress = silent
    ) -> Forecasts:
        """Forecast without training. A folder `out` gets the tables, the report and the forecaster."""
        task = as_task(task)
        if out is not None:
            _require_free(located(out), task)
        batch = Batch(self._ensemble, self._book(task), progress)
        parts = list(batch)
        report = self._report(batch) if out is None else self._write(batch, parts, located(out))
        periods, totals = (pl.concat(own) for own in zip(*parts, strict=True))
        if isinstance(batch.book.source.table.path, Location | pl.DataFrame | pl.LazyFrame):
            return Forecasts(periods, totals, report)
        return Forecasts(periods.to_pandas(), totals.to_pandas(), report)

    def save(self, path: PathLike) -> None:
        """Only the forecaster and its backtest, which name no seller."""
        if (located(path) / TABLES[0]).exists():
            raise InputError(f"{path} holds '{TABLES[0]}', which would be lost. Name a new or empty folder.")
        folder.save(located(path), self._ensemble, self._record, _pages(self.report))

    def __repr__(self) -> str:
        return repr(self.report)

    @classmethod
    def _learn(cls, book: Book, progress: Progress) -> Self:
        ensemble, record = fitted(book, progress)
        plan = asdict(book.plan) | {"period": book.plan.grain.name}
        return cls(ensemble, record | plan | {"simulated": book.task.simulated})

    def _book(self, task: Task) -> Book:
        spec, ensemble = spec_of(task), self._ensemble
        plan, known = ensemble.inputs.plan, ensemble.inputs.known
        for key, trained in (asdict(plan) | {"model": self._record["model"]}).items():
            given = getattr(spec, key)
            if key in spec.model_fields_set and given not in (trained, None, "auto"):
                raise InputError(
                    f"forecast.{key} is {given}, and the model was trained with {trained}. "
                    "Remove the key, or train anew."
                )
        if known and not spec.known:
            raise InputError(f"The model reads {', '.join(known)} ahead. Add forecast.known, as in training.")
        for field in ensemble.attributes.fields if ensemble.attributes else ():
            if field.name.lower() in map(str.lower, task.protected):
                raise InputError(f"protected: the model reads '{field.name}'. Train anew without it.")
        book = Book(task, plan, ensemble.memory, known, trained=True)
        if book.origin < ensemble.origin:
            raise InputError(
                f"The model has seen sales up to {plan.date(ensemble.origin)}, so it knows the future of "
                f"{plan.date(book.origin)}. Set forecast.as_of later, or train one at that date."
            )
        return book

    def _report(self, batch: Batch) -> ForecastReport:
        simulated = self._record["simulated"] or batch.book.task.simulated
        return ForecastReport(self._record | {"batch": batch.summary, "simulated": simulated})

    def _write(
        self, batch: Batch, parts: Iterable[tuple[pl.DataFrame, ...]], out: Location
    ) -> ForecastReport:
        with staged(out) as draft:
            # The tables may not fit in memory, so they grow beside the folder and then take their places.
            paths = [draft.with_name(name) for name in TABLES]
            _write_tables(parts, paths)
            report = self._report(batch)
            folder.save(draft, self._ensemble, self._record, _pages(report) | dict.fromkeys(TABLES, b""))
            for path in paths:
                path.replace(draft / path.name)
            FOLDER.require_replaceable(out)
        return report


def forecast_into(task: Task, out: Location, model: Path | None, progress: Progress) -> ForecastReport:
    """What the command does: it reads the tables once, and never holds all the forecasts."""
    spec = spec_of(task)
    _require_free(out, task)
    if model:
        forecaster = Forecaster.load(model, device=task.train.device, pretrained=spec.pretrained)
        book = forecaster._book(task)
    else:
        forecaster = Forecaster._learn(book := _whole_book(task), progress)
    batch = Batch(forecaster._ensemble, book, progress)
    return forecaster._write(batch, batch, out)


def _whole_book(task: Task) -> Book:
    spec = spec_of(task)
    require_protected(task, (Source(table, "") for table in task.tables if task.protected))
    plan = Plan.of(spec)
    return Book(task, plan, plan.grain.history, spec.known.columns if spec.known else [])


def _require_free(out: Location, task: Task) -> None:
    FOLDER.require_replaceable(out)
    require_table_path(out / "*.parquet", task)


def _pages(report: ForecastReport) -> dict[str, bytes]:
    return {"report.html": report.html.encode(), "report.json": report.json.encode()}


def _write_tables(parts: Iterable[tuple[pl.DataFrame, ...]], paths: list[Path]) -> None:
    writers: list[pq.ParquetWriter] = []
    try:
        for frames in parts:
            tables = [frame.to_arrow(compat_level=pl.CompatLevel.oldest()) for frame in frames]
            for path, table in zip(paths[len(writers) :], tables, strict=False):
                repeated = [table.column_names[0], "period", "route"]
                writers.append(pq.ParquetWriter(path, table.schema, use_dictionary=repeated))
            for writer, table in zip(writers, tables, strict=True):
                writer.write_table(table)
    finally:
        for writer in writers:
            writer.close()
