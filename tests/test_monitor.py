import json
import subprocess
import sys
from datetime import datetime

import polars as pl
import pytest
from tables import CUT_OFFS, task_of, write_task

import ledgerformer as lf

AUGUST = pl.col("time").dt.month() == 8


def alerts(model, tables, **changed):
    return {
        (own["period"], own["input"], own["measure"])
        for own in model.monitor(task_of(tables | changed))["alerts"]
    }


def test_unchanged_tables_raise_no_alert(model, tables):
    assert alerts(model, tables) == set()


def test_one_field_that_shifts_in_one_month_is_named_with_the_month(model, tables):
    payments = tables["payments"].with_columns(
        amount=pl.when(AUGUST).then(pl.col("amount") * 3).otherwise("amount")
    )
    assert alerts(model, tables, payments=payments) - {("2026-10", "score", "psi")} == {
        ("2026-08", "payments.amount", "psi")
    }


def test_unseen_values_a_silent_stream_and_worse_outcomes_are_alerts(model, tables):
    payments = tables["payments"].with_columns(type=pl.when(AUGUST).then(pl.lit("crypto")).otherwise("type"))
    assert ("2026-08", "payments.type", "unseen") in alerts(model, tables, payments=payments)
    stopped = tables["payments"].filter(pl.col("time") < datetime(2026, 9, 1))
    assert ("2026-10", "payments", "volume") in alerts(model, tables, payments=stopped)
    flipped = pl.when(pl.col("as_of") == CUT_OFFS[-1]).then(1 - pl.col("label")).otherwise("label")
    found = alerts(model, tables, examples=tables["examples"].with_columns(label=flipped))
    assert found == {("2026-10", "outcome", "roc_auc"), ("2026-10", "outcome", "bad_rate")}


def test_labels_are_not_needed_and_immature_ones_do_not_count(model, tables):
    assert (
        model.monitor(task_of(tables | {"examples": tables["examples"].drop("label")}))["matured_rows"] == 0
    )
    assert model.monitor(task_of(tables, examples={"labels_as_of": CUT_OFFS[-1]}))["matured_rows"] == 480
    with pytest.raises(lf.InputError, match="Did you mean 'month'"):
        model.monitor(task_of(tables), every="monthly")


def test_the_exit_status_tells_a_scheduler(model, tables, tmp_path):
    model.save(tmp_path / "model")
    for factor, status in ((1, 0), (9, 3)):
        task = write_task(
            tmp_path, tables | {"examples": tables["examples"].with_columns(pl.col("asked") * factor)}
        )
        line = [
            sys.executable,
            "-m",
            "ledgerformer",
            "monitor",
            tmp_path / "model",
            task,
            "--out",
            tmp_path / "watch",
        ]
        assert subprocess.run(line, capture_output=True).returncode == status
        assert bool(json.loads((tmp_path / "watch" / "monitor.json").read_text())["alerts"]) == bool(status)


def test_a_month_without_events_is_an_alert(model, tables):
    assert ("2026-08", "payments", "events") in alerts(
        model, tables, payments=tables["payments"].filter(~AUGUST)
    )
