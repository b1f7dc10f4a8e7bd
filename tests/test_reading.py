"""How columns, folders and frames are understood."""

import json
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
import yaml
from tables import dataset, hybrid, inputs_of, seen, task_of

import ledgerformer as lf
from ledgerformer.data.tables import Tables


def events(**columns):
    return pl.DataFrame({"customer": 1, **columns})


def at(*times):
    return events(as_of=list(times))


def read_again(first, second):
    """The values of `second`, read by what was learnt from `first`."""
    tasks = [
        lf.Task(
            streams={"s": lf.Stream(rows, key="customer", time="time")},
            examples=lf.Examples(at(date(2027, 1, 1)), key="customer", time="as_of"),
        )
        for rows in (first, second)
    ]
    schema = dataset(tasks[0]).schema
    return Tables(tasks[1], schema).encode(schema).plans["s"].store


def test_one_stray_row_cannot_change_how_others_are_read():
    first = events(time=["25/01/2026"], amount=["1,234.5"])
    with pytest.raises(lf.InputError, match=r"'01/25/2026' is not dmy.*date_order"):
        read_again(first, events(time=["02/11/2026", "01/25/2026"], amount="1"))
    with pytest.raises(lf.InputError, match=r"'12,5' is not a number.*decimal"):
        read_again(first, events(time="25/01/2026", amount=["1,234", "12,5"]))
    whole = read_again(first, events(time=[f"01/{day}/2026" for day in range(2, 30)], amount="12,5"))
    assert np.ptp(whole.time) == 27 * 86_400e6
    assert set(whole.block.values[:, 0]) == {12.5}


def test_two_digit_years_need_their_order_and_their_century():
    rows = events(time=["26/03/01", "26/09/15"], amount=[1.5, 2.5])
    with pytest.raises(lf.InputError, match="date_order"):
        seen(rows, at(date(2026, 3, 5)))
    assert seen(rows, at(date(2026, 3, 5)), date_order="ymd") == [[1.5]]
    with pytest.raises(lf.InputError, match="Write it in full"):
        seen(events(time="15/03/55", amount=[1.5]), at(date(2026, 3, 5)))


def test_dates_stored_as_utc_midnights_are_seen_from_the_next_local_day():
    rows = events(time=[datetime(2026, 3, 5, tzinfo=UTC)], amount=1.5)
    assert seen(rows, at(date(2026, 3, 5), date(2026, 3, 6)), zone="America/New_York") == [[], [1.5]]


def test_a_correction_on_the_day_of_a_dated_row_replaces_it():
    rows = events(time=date(2026, 1, 1), ref=1, known=[None, datetime(2026, 1, 1, 15)], amount=[5.5, 6.5])
    assert seen(rows, at(date(2026, 3, 1)), id="ref", known_at="known") == [[6.5]]
    with pytest.raises(lf.InputError, match=r"column 'ref'.*share an id and a time"):
        seen(rows.drop("known"), at(date(2026, 3, 1)), id="ref")


def test_a_folder_skips_hidden_copies_and_refuses_parts_that_it_would_misread(tmp_path):
    folder, rows = tmp_path / "data [2026]", events(time=[date(2026, 1, 1)], amount=1.5)
    for part in (
        folder / "a.parquet",
        folder / ".ipynb_checkpoints" / "a.parquet",
        folder / "_temporary" / "a.parquet",
    ):
        rows.write_parquet(part, mkdir=True)
    assert seen(folder, at(date(2026, 3, 1))) == seen(folder / "*.parquet", at(date(2026, 3, 1))) == [[1.5]]
    rows.cast({"time": pl.Datetime}).write_parquet(folder / "b.parquet")
    with pytest.raises(lf.InputError, match="store the times in 'time' differently"):
        seen(folder, at(date(2026, 3, 1)))
    (folder / "c.csv.gz").touch()
    with pytest.raises(lf.InputError, match=r"c\.csv\.gz: its rows would be left out"):
        seen(folder, at(date(2026, 3, 1)))


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_the_header_is_found_among_wider_rows(tmp_path, end):
    (tmp_path / "a.csv").write_bytes(
        f"customer,time,amount,tags{end}1,2026-01-01,1.5,a|b|c|d|e|f|g|h|i{end}".encode()
    )
    assert seen(tmp_path / "a.csv", at(date(2026, 3, 1))) == [[1.5]]


@pytest.mark.parametrize(
    "time",
    [
        pd.Series([date(2026, 3, 4), datetime(2026, 3, 5, 13)], dtype=object),
        pd.Series([datetime(2026, 3, day, 18, tzinfo=timezone(timedelta(hours=5.5))) for day in (4, 5)]),
    ],
)
def test_pandas_columns_of_awkward_types_keep_their_values(time):
    rows = pd.DataFrame(
        {"customer": 2**70, "time": time, "amount": pd.arrays.SparseArray([1.5, 2.5]), "note": [1, "a"]}
    )
    examples = pl.DataFrame({"customer": str(2**70), "as_of": [datetime(2026, 3, 5, 12)]})
    assert seen(rows, examples) == [[1.5]]


def test_warehouse_integers_are_keys_and_categories(model, tables, scores, tmp_path):
    examples = tables["examples"].cast({"customer": pl.Decimal(38, 0)})
    model.score(task_of(tables | {"examples": examples}), arm="hybrid", out=tmp_path / "scores.parquet")
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "scores.parquet")["score"], scores)


def test_kinds_follow_values_where_names_mislead(tables):
    profile = tables["profile"].with_columns(
        member=pl.col("customer") + 700_000,
        has_phone=pl.col("customer") % 2 == 0,
        affordability_index=pl.col("income") / 7,
        sort_code=pl.format("20-45-7{}", pl.col("customer") % 3),
        version=pl.format("5.1.{}", pl.col("customer") % 3 + 1),
    )
    found = lf.check(task_of(tables | {"profile": profile}))["tables"]["profile"]
    assert found["ids"] == ["member"]
    assert [name for name, kind in found["inputs"].items() if kind == "number"] == [
        "affordability_index",
        "income",
    ]
    assert [name for name, kind in found["inputs"].items() if kind == "category"] == [
        "has_phone",
        "sort_code",
        "version",
    ]


def test_codes_match_without_their_zeros_and_a_recoded_column_is_reported(tables, caplog):
    coded = tables | {
        "profile": tables["profile"].with_columns(zip=pl.format("0213{}", pl.col("customer") % 3))
    }
    data = inputs_of(task_of(coded)).data

    def codes(column):
        task = task_of(coded | {"profile": coded["profile"].with_columns(column)})
        return Tables(task, data.schema).encode(data.schema).static["profile"].codes

    np.testing.assert_array_equal(codes(pl.col("zip").cast(int)), data.static["profile"].codes)
    assert not caplog.text
    codes(pl.lit("other").alias("zip"))
    assert "'zip' has none of the values" in caplog.text


def test_a_model_holds_no_customer_s_exact_figure(tables):
    profile = tables["profile"].with_columns(income=pl.col("income") + 0.0371)
    predictor = lf.train(task_of(tables | {"profile": profile})).predictor
    nodes = [json.loads(booster.save_raw("json")) for booster in predictor.trees.boosters]
    kept = [
        x
        for own in nodes
        for tree in own["learner"]["gradient_booster"]["model"]["trees"]
        for x in tree["split_conditions"]
    ]
    kept += predictor.schema.tokenisers["profile"].numbers[0].edges
    assert len(kept) > 100
    assert not np.isin(np.float32(kept), np.float32(profile["income"])).any()


def test_one_customer_at_many_terminals_stays_out_of_the_vocabulary():
    rows = events(terminal=range(8), time=date(2026, 1, 1), holder="zelda")
    examples = pl.DataFrame({"customer": range(8), "terminal": range(8), "as_of": date(2026, 3, 1)})
    task = lf.Task(
        streams={"s": lf.Stream(rows, key="terminal", time="time")},
        examples=lf.Examples(examples, key="customer", time="as_of"),
    )
    assert "zelda" not in repr(dataset(task).schema)


def test_a_profile_that_is_dated_only_at_scoring_hides_later_rows(model, tables, scores):
    dated = [
        tables["profile"].with_columns(pl.col("income") * k, day=date(year, 1, 1))
        for k, year in ((1, 2020), (9, 2030))
    ]
    np.testing.assert_allclose(
        hybrid(model, tables | {"profile": pl.concat(dated)}, profile={"time": "day"}), scores
    )


def test_a_join_that_hardly_matches_is_reported(tables):
    warnings = lf.check(task_of(tables | {"payments": tables["payments"].filter(customer=3)}))["warnings"]
    assert warnings[0].startswith("payments has rows for 0.4% of the training keys")


def test_outputs_replace_no_other_table_and_fail_before_training(model, tables, tmp_path):
    tables["examples"].write_parquet(tmp_path / "labelled.parquet")
    with pytest.raises(lf.InputError, match="holds another table"):
        model.score(task_of(tables), out=tmp_path / "labelled.parquet")
    with pytest.raises(lf.InputError, match="cannot write in"):
        lf.train(task_of(tables), tmp_path / "labelled.parquet" / "model", progress=pytest.fail)


def test_init_reads_what_pandas_writes_and_prefers_a_shared_key(tables, tmp_path):
    examples = tables["examples"].select(
        "as_of", applicant_income="asked", prior_default=pl.col("asked") > 900, party="customer"
    )
    examples = examples.with_columns(defaulted=pl.Series(["no", "yes"]).gather(tables["examples"]["label"]))
    examples.to_pandas().to_csv(tmp_path / "loans.csv")
    tables["payments"].rename({"customer": "party"}).to_pandas().to_csv(tmp_path / "payments.csv")
    text = lf.init([tmp_path / "loans.csv", tmp_path / "payments.csv"], tmp_path / "task.yaml")
    assert yaml.safe_load(text)["examples"] == {
        "path": "loans.csv",
        "key": "party",
        "time": "as_of",
        "label": "defaulted",
    }
    assert "could be the label: ['prior_default']" in text
