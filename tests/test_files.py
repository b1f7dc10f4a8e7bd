"""Files as people save them give the clean table's scores, or a message that names the cause."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from tables import hybrid, task_of

import ledgerformer as lf


def csv(frame, **options):
    return frame.write_csv(**{"datetime_format": "%Y-%m-%d %H:%M:%S"} | options)


SAVED = {
    "plain": csv,
    "tabs": lambda frame: csv(frame, separator="\t"),
    "semicolons and decimal commas": lambda frame: csv(frame, separator=";", decimal_comma=True),
    "byte-order mark and CRLF": lambda frame: "\ufeff" + csv(frame, line_terminator="\r\n"),
    "upper case": lambda frame: csv(frame).upper(),
    "title": lambda frame: "Payments by customer\nExported for review\n\n" + csv(frame),
    "empty rows": lambda frame: csv(frame).replace("\n", "\n\n,,,,\n", 3),
    "a line of spaces": lambda frame: csv(frame).replace("\n", "\n   \n", 2),
    "quoted": lambda frame: csv(frame, quote_style="always"),
    "padded": lambda frame: csv(frame).replace(",", " , "),
    "row numbers": lambda frame: frame.to_pandas().to_csv(),
    "other order": lambda frame: csv(frame.select(reversed(frame.columns))),
    "day first": lambda frame: csv(frame, datetime_format="%d/%m/%Y %H:%M"),
    "month first": lambda frame: csv(frame, datetime_format="%m/%d/%y %I:%M %p"),
    "month names": lambda frame: csv(frame, datetime_format="%d %B %Y %H:%M"),
    "no dashes": lambda frame: csv(frame, datetime_format="%Y%m%d %H:%M:%S"),
    "offsets": lambda frame: csv(
        frame.with_columns(pl.col("time") + timedelta(hours=9)), datetime_format="%Y-%m-%dT%H:%M:%S+09:00"
    ),
    "currency": lambda frame: csv(
        frame.with_columns(pl.col("amount").map_elements("${:,.2f}".format, pl.String).fill_null("N/A"))
    ),
}


@pytest.mark.parametrize("saved", SAVED)
def test_a_csv_scores_like_the_frame(model, tables, scores, tmp_path, saved):
    (tmp_path / "payments.csv").write_bytes(SAVED[saved](tables["payments"]).encode())
    np.testing.assert_allclose(
        hybrid(model, tables | {"payments": tmp_path / "payments.csv"}), scores, atol=1e-6
    )


def test_training_on_csv_gives_the_same_model(tables, scores, tmp_path):
    for name, frame in tables.items():
        (tmp_path / f"{name}.csv").write_text(csv(frame, separator=";", decimal_comma=True))
    model = lf.train(task_of({name: tmp_path / f"{name}.csv" for name in tables}))
    np.testing.assert_allclose(hybrid(model, tables), scores, atol=1e-6)


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_a_folder_or_a_glob_is_one_table(model, tables, scores, tmp_path, pattern):
    for at, part in enumerate(tables["payments"].iter_slices(1_000)):
        part.write_parquet(tmp_path / f"part-{at}.parquet")
    (tmp_path / "_SUCCESS").touch()
    np.testing.assert_allclose(hybrid(model, tables | {"payments": tmp_path / pattern}), scores, atol=1e-6)


def test_small_batches_read_the_same(tables, scores, monkeypatch):
    monkeypatch.setattr("ledgerformer.data.source.BATCH_ROWS", 300)
    monkeypatch.setattr("ledgerformer.data.sorting.CHUNK_ROWS", 200)
    np.testing.assert_array_equal(hybrid(lf.train(task_of(tables)), tables), scores)


HEADER = b"customer,time,amount,type,merchant\n"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + b"1,03/04/2026,1,a,b\n", "column 'time': '03/04/2026' leaves the order.*date_order"),
        (HEADER + b"1,2026-02-30,1,a,b\n", "column 'time': '2026-02-30' is not a date"),
        (HEADER + b"1,,1,a,b\n", "column 'time': a row of key '1' has no time"),
        (HEADER + b"1,2026-01-01,lots,a,b\n", "column 'amount': 'lots' is not a number"),
        (HEADER + b"1,2026-01-01,1,a,caf\xe9\n", "not UTF-8"),
        (HEADER + b"1,2026-01-01,1,a,b,c,d\n", "cannot be read"),
        (b"customer,time,amount,type\n", "column 'merchant': the model reads this column"),
        (b"customer,time,amount,Amount\n", "two columns are called 'Amount'"),
        (b"", "the file is empty"),
    ],
)
def test_a_bad_csv_is_named_with_its_cause(model, tables, tmp_path, content, message):
    (tmp_path / "payments.csv").write_bytes(content)
    with pytest.raises(lf.InputError, match=message) as error:
        hybrid(model, tables | {"payments": tmp_path / "payments.csv"})
    assert "payments.csv" in str(error.value)


def test_unicode_forms_of_a_letter_or_digit_are_one(model, tables, scores, tmp_path):
    wide = str.maketrans({chr(at): chr(at + 0xFEE0) for at in b".0123456789acdhsr"})
    text = pl.col("customer", "amount", "type", "merchant").cast(pl.String)
    payments = tables["payments"].with_columns(text.map_elements(lambda own: own.translate(wide), pl.String))
    (tmp_path / "payments.csv").write_text(csv(payments), encoding="utf-8")
    np.testing.assert_allclose(
        hybrid(model, tables | {"payments": tmp_path / "payments.csv"}), scores, atol=1e-6
    )


@pytest.mark.parametrize("blank", ["NULL", "NaN", "#N/A"])
def test_a_spelling_of_no_value_is_no_key(model, tables, blank):
    keys = tables["examples"]["customer"].cast(pl.String).scatter(2, blank)
    with pytest.raises(lf.InputError, match="row 3 has no key"):
        hybrid(model, tables | {"examples": tables["examples"].with_columns(keys)})
