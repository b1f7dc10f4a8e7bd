"""A score depends on the model and on what its example sees, and on nothing else."""

from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from tables import hybrid, task_of

import ledgerformer as lf


def same(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_each_example_gets_one_row_in_input_order(model, tables, scores):
    order = np.random.default_rng(0).permutation(np.append(np.arange(len(scores)), [3, 3]))
    examples = tables["examples"][order].drop("label")
    frame = model.score(task_of(tables | {"examples": examples}), arm="hybrid")
    assert frame.drop("score").equals(examples.select("customer", "as_of"))
    same(frame["score"], scores[order])


def test_pandas_in_gives_pandas_out_with_the_same_index(model, tables, scores):
    frames = {name: frame.to_pandas() for name, frame in tables.items()}
    frames["examples"].index += 100
    frame = model.score(task_of(frames), arm="hybrid")
    assert isinstance(frame, pd.DataFrame)
    assert frame.index.equals(frames["examples"].index)
    same(frame["score"], scores)


def test_file_order_changes_nothing(model, tables, scores):
    shuffled = {
        name: tables[name].sample(fraction=1, shuffle=True, seed=1) for name in tables if name != "examples"
    }
    same(hybrid(model, tables | shuffled), scores)


def test_later_events_change_nothing(model, tables, scores):
    later = tables["payments"].with_columns(pl.col("time") + timedelta(300), amount=1e6, type=pl.lit("new"))
    same(hybrid(model, tables | {"payments": pl.concat([tables["payments"], later])}), scores)


@pytest.mark.parametrize("unit", ["ns", "ms"])
def test_units_and_zones_change_nothing(model, tables, scores, unit):
    time = pl.col("time").cast(pl.Datetime(unit, "UTC")).dt.convert_time_zone("Asia/Seoul")
    examples = tables["examples"].to_pandas().astype({"as_of": "datetime64[s]"})
    same(
        hybrid(model, tables | {"payments": tables["payments"].with_columns(time), "examples": examples}),
        scores,
    )


@pytest.mark.parametrize("row", [0, 250, 719])
def test_a_row_scores_the_same_alone_and_beside_a_long_history(model, tables, scores, row):
    one = tables["examples"][row]
    same(hybrid(model, tables | {"examples": one}), scores[row])
    busy = (
        tables["payments"]
        .sample(5_000, with_replacement=True, seed=0)
        .with_columns(customer=pl.lit(-1, pl.Int64))
    )
    pair = pl.concat([one.with_columns(customer=pl.lit(-1, pl.Int64)), one])
    same(
        hybrid(model, tables | {"payments": pl.concat([busy, tables["payments"]]), "examples": pair})[1],
        scores[row],
    )


def test_eight_rows_score_the_same_in_batches_of_seven(model, tables, scores, monkeypatch):
    monkeypatch.setattr("ledgerformer.model.batches.timeline.TimelineBatcher.most_examples", 7)
    same(hybrid(model, tables | {"examples": tables["examples"][:8]}), scores[:8])


def test_two_idle_years_change_the_score(model, tables):
    examples = pl.DataFrame({"customer": 0, "as_of": [date(2027, 1, 1), date(2029, 1, 1)], "asked": 500})
    for arm in ("network", "hybrid"):
        now, later = model.score(task_of(tables | {"examples": examples}), arm=arm)["score"]
        assert abs(now - later) > 1e-4


def test_new_customers_new_values_and_nulls_are_ordinary(model, tables):
    payments = pl.DataFrame(
        {"customer": [901, 902], "time": datetime(2026, 1, 5, 3), "amount": [None, float("inf")]}
    ).with_columns(type=pl.Series(["barter", None]), merchant=pl.Series(["새로운 가게 ☕", None]))
    examples = pl.DataFrame(
        {"customer": [900, 901, 902], "as_of": date(2026, 5, 1), "asked": [None, 1e300, 0]}
    )
    found = hybrid(model, tables | {"payments": payments, "examples": examples})
    assert len(set(found)) == 3
    assert ((found > 0) & (found < 1)).all()


@pytest.mark.parametrize("empty", ["payments", "statements", "profile", "examples"])
def test_a_table_may_be_empty(model, tables, empty):
    changed = tables | {empty: tables[empty].clear()}
    found = hybrid(model, changed)
    assert len(found) == len(changed["examples"])
    assert np.isfinite(found).all()


def test_a_protected_column_is_not_read(model, tables, scores):
    same(hybrid(model, tables | {"profile": tables["profile"].drop("sex")}), scores)


@pytest.mark.parametrize("spelling", ["{}", "{}.0", " {} ", "00{}"])
def test_keys_join_across_types(model, tables, scores, spelling):
    payments = tables["payments"].with_columns(customer=pl.format(spelling, "customer"))
    statements = tables["statements"].cast({"customer": pl.Float64})
    same(hybrid(model, tables | {"payments": payments, "statements": statements}), scores)


def test_ambiguous_keys_are_refused_with_both_columns_named(model, tables):
    payments = tables["payments"].with_columns(customer=pl.format("00{}", "customer"))
    examples = tables["examples"].cast({"customer": pl.String})
    with pytest.raises(
        lf.InputError, match=r"streams.payments, column 'customer'.*examples, column 'customer'"
    ):
        hybrid(model, tables | {"payments": payments, "examples": examples})


def test_scores_in_a_csv_cannot_run_as_formulas(model, tables, tmp_path):
    examples = tables["examples"][:3].with_columns(customer=pl.Series(["=1+1", "-5", "7"]))
    model.score(task_of(tables | {"examples": examples}), out=tmp_path / "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv")["customer"].to_list() == ["'=1+1", "-5", "7"]
