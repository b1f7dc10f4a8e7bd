"""What an example sees, against a slow reading of the rules."""

from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import polars as pl
import pytest
from tables import dataset, seen

import ledgerformer as lf

START = datetime(2026, 1, 1, 12)


def events(*rows, columns=("time", "amount")):
    return pl.DataFrame(rows, schema=list(columns), orient="row").with_columns(customer=1)


def at(*times):
    return pl.DataFrame({"as_of": times}).with_columns(customer=1)


def slowly(rows, example, options):
    known = [r for r in rows if r["customer"] == example["customer"]]
    arrival = "known_at" if "known_at" in options else "time"
    as_of = example["as_of"]
    if "snapshot" in options:
        pulls = [
            r["pull"] for r in known if max(r["pull"], r.get(options.get("known_at"), r["pull"])) < as_of
        ]
        known = [r for r in known if pulls and r["pull"] == max(pulls)]
    known = [r for r in known if r[arrival] < as_of]
    if "id" in options:
        latest = {r["ref"]: r for r in sorted(known, key=lambda r: (r[arrival], r["time"], r["step"]))}
        known = list(latest.values())
    known = [r for r in known if r["time"] < as_of]
    if "lookback" in options:
        known = [r for r in known if r["time"] >= as_of - timedelta(days=9)]
    known.sort(key=lambda r: (r["time"], r["step"]))
    return [r["amount"] for r in known[-options.get("max_events", len(known)) :]]


@pytest.mark.parametrize("seed", range(48))
def test_examples_see_what_the_rules_say(seed):
    rng = np.random.default_rng(seed)
    every = {"known_at": "known_at", "id": "ref", "snapshot": "pull", "lookback": "9d", "max_events": 4}
    options = {name: value for bit, (name, value) in enumerate(every.items()) if seed >> bit & 1}

    def days(count, low=0, high=30):
        return [START + timedelta(int(day)) for day in rng.integers(low, high, count)]

    times = days(120)
    table = pl.DataFrame(
        {
            "customer": rng.integers(0, 4, 120),
            "time": times,
            "known_at": [time + timedelta(int(rng.choice([0, 0, 0, 2, 7, -3]))) for time in times],
            "pull": [START + timedelta(int(day)) for day in rng.choice([8, 16, 24], 120)],
            "ref": rng.integers(0, 20, 120),
            "step": rng.permutation(120),
            "amount": np.arange(120) + 0.5,
        }
    )
    examples = pl.DataFrame({"customer": rng.integers(0, 5, 60), "as_of": days(60, -2, 40)})
    unused = {"known_at", "pull", "ref"} - set(options.values())
    found = seen(table.drop(unused), examples, sequence="step", **options)
    assert found == [slowly(table.to_dicts(), example, options) for example in examples.to_dicts()]


def test_an_event_at_the_cut_off_is_not_seen():
    rows = events((START, 1.5), (START - timedelta(microseconds=1), 2.5))
    assert seen(rows, at(START)) == [[2.5]]


@pytest.mark.parametrize("spell", [lambda day: day, str, lambda day: datetime(day.year, day.month, day.day)])
def test_a_dated_row_is_seen_from_the_next_midnight(spell):
    rows = events((spell(date(2026, 9, 30)), 1.5), (spell(date(2026, 10, 1)), 2.5))
    assert seen(rows, at(date(2026, 10, 1), date(2026, 10, 2))) == [[1.5], [1.5, 2.5]]
    assert seen(rows, at(datetime(2026, 10, 1, 23, 59), datetime(2026, 10, 2))) == [[1.5], [1.5, 2.5]]


def test_a_dated_cut_off_is_the_start_of_its_day_in_the_local_zone():
    rows = events(
        (datetime(2026, 9, 30, 14, 59, tzinfo=UTC), 1.5), (datetime(2026, 9, 30, 15, tzinfo=UTC), 2.5)
    )
    assert seen(rows, at(date(2026, 10, 1)), zone="Asia/Seoul") == [[1.5]]


def test_offsets_in_text_are_obeyed():
    rows = events(("2026-03-01T08:59:59+09:00", 1.5), ("2026-03-01 09:00:00+09:00", 2.5))
    assert seen(rows, at(datetime(2026, 2, 28, 19, tzinfo=timezone(timedelta(hours=-5))))) == [[1.5]]


def test_only_the_later_of_two_examples_sees_an_event_between_them():
    assert seen(
        events((START, 1.5), (START - timedelta(9), 0.5)), at(date(2026, 2, 1), date(2026, 1, 1))
    ) == [
        [0.5, 1.5],
        [0.5],
    ]


def test_a_late_month_in_three_pulls_counts_once():
    pulls = [date(2026, month, 10) for month in (2, 3, 4)]
    rows = events(*((date(2026, 1, 31), 1.5, pull) for pull in pulls), columns=("time", "amount", "pull"))
    cut_offs = at(date(2026, 2, 10), date(2026, 2, 11), date(2026, 6, 1))
    assert seen(rows, cut_offs, snapshot="pull") == [[], [1.5], [1.5]]


def test_only_later_examples_see_a_correction():
    rows = events(
        (START, 100.5, "p1", START),
        (START, 10.5, "p1", START + timedelta(5)),
        columns=("time", "amount", "ref", "at"),
    )
    assert seen(rows, at(START + timedelta(5), START + timedelta(6)), id="ref", known_at="at") == [
        [100.5],
        [10.5],
    ]


def test_a_stream_may_belong_to_another_column_of_the_examples():
    rows = pl.DataFrame({"terminal": [7, 8], "time": [START, START], "amount": [1.5, 2.5]})
    examples = pl.DataFrame(
        {"customer": [1, 1, 2], "terminal": [8, 7, None], "as_of": [date(2026, 2, 1)] * 3}
    )
    assert seen(rows, examples, key="terminal") == [[2.5], [1.5], []]


def test_a_dated_profile_gives_the_latest_row_before_the_cut_off():
    profile = events((date(2026, 1, 1), 1.5), (date(2026, 2, 1), 2.5))
    task = lf.Task(
        profile=lf.Profile(profile, key="customer", time="time"),
        examples=lf.Examples(
            at(date(2026, 1, 1), date(2026, 2, 1), date(2026, 2, 2)), key="customer", time="as_of"
        ),
    )
    np.testing.assert_array_equal(dataset(task).static["profile"].values[:, 0], [np.nan, 1.5, 2.5])
