"""A model's scores and inputs by period, against training."""

from typing import Any

import numpy as np

from ledgerformer.data.tables import Tables
from ledgerformer.errors import InputError, suggest
from ledgerformer.evaluate.drift import Baseline, performance
from ledgerformer.evaluate.stability import PERIODS, periods_of
from ledgerformer.evaluate.tasks import judges_of
from ledgerformer.model.manifest import Format
from ledgerformer.model.predictor import Predictor
from ledgerformer.remote import Location
from ledgerformer.reports.report import Monitor
from ledgerformer.spec import Task

FOLDER = Format("monitor", 1, "monitor")
MOST_PERIODS = 400


def monitored(
    predictor: Predictor,
    baseline: Baseline,
    report: dict[str, Any],
    task: Task,
    every: str,
    out: Location | None,
) -> Monitor:
    if every not in PERIODS:
        raise InputError(f"There is no period '{every}'. {suggest(every, PERIODS)}")
    if out:
        FOLDER.require_replaceable(out)
    tables = Tables(task, predictor.schema)
    names, period = periods_of(tables.as_of, tables.clock.zone, every)
    if not 0 < len(names) <= MOST_PERIODS:
        raise InputError(
            f"The examples span {len(names):,} {every}s, and `monitor` takes 1 to {MOST_PERIODS}."
        )
    data, target = tables.encode(predictor.schema), predictor.target
    values = predictor.values(data, predictor.shipped, task.train.device)
    cells = list(baseline.drift(data, target.headline(values), every))
    matured = tables.matured(target.task, target.names)
    if len(matured):
        cells += performance(data, matured, values, judges_of(tables, target), report, every)
    rows = [
        cell._asdict() | {"alert": bool(cell.alert)} for cell in sorted(cells, key=lambda cell: cell.period)
    ]
    content = {"every": every, "examples": dict(zip(names, np.bincount(period).tolist(), strict=True))}
    found = Monitor(
        content
        | {
            "simulated": task.simulated,
            "matured_rows": len(matured),
            "alerts": [row for row in rows if row["alert"]],
            "figures": rows,
        }
    )
    if out:
        FOLDER.write(out, dict(found), {}, {"monitor.html": found.html.encode()})
    return found
