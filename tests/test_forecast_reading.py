"""From rows to series by period."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

import ledgerformer as lf
from ledgerformer.forecast.book import Book
from ledgerformer.forecast.plan import Plan


def book_of(rows, stream=None, plans=None, **keys):
    if isinstance(rows, list):
        names = ["seller", "time", "amount", "id", "known"][: len(rows[0])]
        rows = pl.DataFrame(rows, names, orient="row", strict=False)
    streams = {"sales": lf.Stream(rows, key="seller", time="time", **stream or {})}
    streams |= {"plans": plans} if plans else {}
    spec = {"stream": "sales", "value": "amount", "as_of": date(2024, 4, 1)} | keys
    task = lf.Task(streams=streams, forecast=spec)
    return Book(task, Plan.of(task.forecast), 24, ["promoted"] if plans else [])


def series(*arguments, origin=None, **keys):
    book = book_of(*arguments, **keys)
    sellers = np.arange(len(book))
    sales = book.panel(sellers, origin and book.origin + origin).sales
    return {key: own[own == own].tolist() for key, own in zip(book.keys(sellers), sales, strict=True)}


def daily(seller, first, last, amount=1.0):
    return [(seller, day, amount) for day in pl.date_range(first, last, eager=True)]


def test_a_gap_is_zero_and_refunds_may_make_a_month_negative():
    rows = [("a", date(2024, 1, 1), 5.0), ("a", date(2024, 3, 9), 2.0), ("a", date(2024, 3, 31), -7.0)]
    assert series(rows) == {"a": [5, 0, -5]}


def test_a_history_starts_with_its_first_sale_and_not_with_zeros_before_it():
    rows = [("a", date(2024, month, 1), amount) for month, amount in [(1, 0.0), (2, 3.0), (3, 0.0)]]
    assert series(rows) == {"a": [3, 0]}


def test_idle_months_count_as_history_when_the_first_sale_is_older_than_what_is_kept():
    assert series([("a", date(2015, 1, 1), 3.0), ("a", date(2024, 3, 1), 1.0)]) == {"a": [0] * 23 + [1]}


def test_neither_the_month_in_progress_nor_a_first_part_month_is_a_low_month():
    rows = daily("a", date(2024, 1, 20), date(2024, 4, 30))
    assert series(rows, as_of=date(2024, 4, 10)) == {"a": [29, 31]}
    assert Plan.of(book_of(rows).spec).date(book_of(rows, as_of=date(2024, 4, 10)).origin) == "2024-04-01"


def test_totals_dated_at_the_end_of_their_months_are_whole():
    rows = [("a", date(2024, month + 1, 1) - timedelta(1), 10.0) for month in (1, 2, 3)]
    assert series(rows) == {"a": [10, 10, 10]}


def test_a_seller_with_only_parts_of_months_is_scaled_up_to_one():
    found = series(daily("a", date(2024, 3, 25), date(2024, 4, 30)), as_of=date(2024, 4, 10))
    assert found == {"a": [pytest.approx(30.44)]}


def test_weeks_start_on_monday_unless_the_task_says_otherwise():
    rows = [("a", date(2024, 3, 18), 1.0), ("a", date(2024, 3, 24), 2.0), ("a", date(2024, 3, 25), 4.0)]
    assert series(rows, every="1w") == {"a": [3, 4]}
    assert series(rows[1:], every="week", week_start="sunday") == {"a": [6]}
    assert series(rows[1:], every="1d", as_of=date(2024, 3, 27)) == {"a": [2, 4, 0]}


def test_a_sale_at_the_cut_off_is_not_seen_and_nor_is_a_seller_that_starts_after_it():
    rows = [("a", datetime(2024, 3, 31, 23, 59), 1.0), ("a", datetime(2024, 4, 1), 9.0)]
    assert series([*rows, ("b", datetime(2024, 4, 1), 9.0)]) == {"a": [1]}


def test_months_are_those_of_the_streams_zone():
    rows = pl.DataFrame({"seller": "a", "time": [datetime(2024, 1, 31, 16), datetime(2024, 3, 31, 16)]})
    rows = rows.with_columns(pl.col("time").dt.replace_time_zone("UTC"), amount=pl.Series([1.0, 2.0]))
    assert series(rows) == {"a": [1, 0, 2]}
    assert series(rows, {"zone": "Asia/Seoul"}) == {"a": [1, 0]}


def test_a_correction_replaces_its_row_from_when_it_was_known():
    rows = [
        ("a", date(2024, 1, 1), 5.0, 1, date(2024, 1, 2)),
        ("a", date(2024, 1, 1), 6.0, 1, date(2024, 3, 5)),
        ("a", date(2024, 1, 1), 7.0, 1, date(2024, 4, 1)),
        ("a", date(2024, 2, 1), 2.0, 2, date(2024, 4, 2)),
    ]
    stream = {"id": "id", "known_at": "known"}
    assert series(rows, stream) == {"a": [6, 0, 0]}
    assert series(rows, stream, origin=-1) == {"a": [5, 0]}


def test_a_spreadsheets_spellings_and_special_codes_are_read_and_later_rows_are_not(tmp_path, caplog):
    lines = ["Seller;Time;Amount", "007;01.02.2024;1.234,50", "007;13.03.2024;-99", "007;14.03.2024;(2,00)"]
    (tmp_path / "sales.csv").write_text("\n".join([*lines, "007;14.04.2024;pending"]))
    assert series(tmp_path / "sales.csv", {"special": {"amount": [-99]}}) == {"007": [1234.5, -2]}
    assert "1 rows have no value" in caplog.text


def test_without_a_cut_off_the_last_total_counts_and_a_last_part_month_does_not():
    assert series([("a", date(2024, month, 1), 1.0) for month in (1, 2)], as_of=None) == {"a": [1, 1]}
    assert series(daily("a", date(2024, 1, 1), date(2024, 2, 10)), as_of=None) == {"a": [31]}


def test_an_export_that_stops_early_is_refused_unless_trade_really_stopped():
    rows = [row for seller in range(25) for row in daily(seller, date(2024, 2, 1), date(2024, 3, 12))]
    with pytest.raises(lf.InputError, match="rows stop by 2024-03-12"):
        series(rows)
    assert series(rows, closed=True)[0] == [29, 12]


def test_plans_are_seen_ahead_from_when_they_were_known():
    plans = pl.DataFrame({"seller": "a", "time": [date(2024, 5, 1), date(2024, 6, 1)], "promoted": [1, 2]})
    plans = plans.with_columns(known=pl.Series([date(2024, 3, 9), date(2024, 4, 9)]))
    stream = lf.Stream(plans, key="seller", time="time", known_at="known")
    known = {"stream": "plans", "columns": ["promoted"]}
    book = book_of([("a", date(2024, 1, 1), 1.0)], plans=stream, known=known, steps=3)
    assert book.panel(np.arange(1)).known[0, -3:, 0].tolist() == [0, 1, 0]
    assert not book.panel(np.arange(1), book.origin - 1).known.any()


def test_plans_that_stop_within_the_horizon_are_refused():
    months = pl.date_range(date(2023, 1, 1), date(2024, 5, 1), "1mo", eager=True)
    stream = lf.Stream(
        pl.DataFrame({"seller": "a", "time": months, "promoted": 1}), key="seller", time="time"
    )
    with pytest.raises(lf.InputError, match="no plans are known for 2024-06-01"):
        book_of([("a", months[0], 1.0)], plans=stream, known={"stream": "plans", "columns": ["promoted"]})


def test_any_rows_in_any_order_add_up_as_a_group_by_does():
    rng = np.random.default_rng(0)
    days = np.datetime64("2023-01-01") + np.append(np.zeros(30, int), rng.integers(0, 520, 3_000))
    seller = np.append(np.arange(30), rng.integers(0, 30, 3_000))
    rows = pl.DataFrame({"seller": seller, "time": days, "amount": rng.integers(-20, 99, len(days)) + 0.25})
    expected = np.zeros((30, 18))
    np.add.at(
        expected,
        (seller, (days.astype("M8[M]") - np.datetime64("2023-01")).astype(int)),
        rows["amount"].to_numpy(),
    )
    assert series(rows.sample(fraction=1, shuffle=True, seed=0)) == dict(enumerate(expected[:, :15].tolist()))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stream": "sale"}, "no stream 'sale'. Did you mean 'sales'"),
        ({"value": "amont"}, "no column 'amont' for forecast.value. Did you mean 'amount'"),
        ({"value": "seller"}, "protected, ignored or the key"),
        ({"as_of": date(2020, 1, 1)}, "no row was known before the cut-off"),
        ({"as_of": date(2025, 1, 1)}, "key 'a' has an infinite"),
        ({"every": "1h"}, "forecast.every"),
        ({"steps": 10**6}, "forecast.steps"),
        ({"loan": {"quantile": 0.05}}, "0.05 is not a quantile of the forecast"),
        ({"known": {"stream": "sales", "columns": ["amount"]}}, "not known ahead"),
    ],
)
def test_a_mistake_is_named(keys, message):
    rows = pl.DataFrame(
        {"seller": "a", "time": [date(2024, 1, 1), date(2024, 6, 1)], "amount": [1.0, np.inf]}
    )
    spec = {"stream": "sales", "value": "amount", "as_of": date(2024, 4, 1)} | keys
    with pytest.raises(lf.InputError, match=message):
        task = lf.Task(streams={"sales": lf.Stream(rows, key="seller", time="time")}, forecast=spec)
        Book(task, Plan.of(task.forecast), 24, [])
