"""What reads one value for a request, against what reads a column; and the calendar, against Polars."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from tables import inputs_of, task_of

from ledgerformer.data.clocks import Clock
from ledgerformer.data.fields import Category
from ledgerformer.data.source import Source
from ledgerformer.data.times import DAY, HOUR, after, day_of_month, wall_clock
from ledgerformer.features import aggregates
from ledgerformer.serving.forest import Forest
from ledgerformer.spec import Table

ZONES = ["UTC", "Europe/Paris", "America/Sao_Paulo", "Asia/Kathmandu"]
SOURCE = Source(Table(pl.DataFrame({"time": []}), key="time"), "table")
TEXTS = [
    " Fuel  STOP 1234567 ",
    "",
    None,
    "7.0",
    "007",
    "TRUE",
    "İstanbul ΟΔΟΣ",
    "a\tb\u00a0c",
    "x" * 300,
    "٣٣٣٣٣٣",
]


@pytest.mark.parametrize("values", [TEXTS, [7, 0, None, -3], [7.0, 0.5, 1e-7, 1e20, 0.0], [True, False]])
def test_categories_and_texts_get_the_codes_of_a_column(model, values):
    text = next(own for own in model.predictor.schema.tokenisers["payments"].fields if own.kind == "text")
    for field in (text, Category("kind", ["007", "true", "0.5", "-3", "1e-7", "0", "i̇stanbul οδος"])):
        codes = np.zeros((len(values), field.slots), np.int16)
        field.encode(pl.Series(values), codes)
        assert [field.codes_of(value) for value in values] == codes.tolist()


def test_a_text_gets_the_same_codes_word_by_word_as_whole(model):
    text = next(own for own in model.predictor.schema.tokenisers["payments"].fields if own.kind == "text")
    parts = [
        "fuel",
        "stop",
        " ",
        " ",
        "  ",
        "'s",
        "'",
        "\t",
        "12",
        "123456",
        "#",
        "é",
        "店",
        "-",
        "\x85",
        "🙂",
    ]
    rng, field = np.random.default_rng(0), replace(text, slots=12)
    values = ["".join(rng.choice(parts, rng.integers(12))) for _ in range(500)] + ["1" * 199 + " cut"]
    for own in (values, [None], []):
        codes = np.zeros((len(own), field.slots), np.int16)
        field.encode(pl.Series(own, dtype=pl.String), codes)
        assert [field.codes_of(value) for value in own] == codes.tolist()


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("habit", [{}, {"date_only": True}, {"utc_dates": True}])
def test_a_time_is_read_as_in_a_column(zone, habit):
    clock, days = Clock(zone, **habit), [datetime(2026, 3, 29), datetime(2026, 10, 25), datetime(2018, 11, 4)]
    naive = [day + timedelta(minutes=minutes) for day in days for minutes in (-1440, 0, 30, 150)]
    for values in (naive, [own.replace(tzinfo=UTC) for own in naive], [own.date() for own in naive]):
        assert [clock.moment(own) for own in values] == clock.starts(SOURCE, pl.Series(values)).to_list()
        assert [clock.last_moment(own) for own in values] == clock.ends(SOURCE, pl.Series(values)).to_list()


@pytest.mark.parametrize("zone", ZONES)
def test_the_calendar_agrees_with_polars(zone):
    times = np.random.default_rng(0).integers(-9_000 * 24, 30_000 * 24, 200_000) * HOUR
    wall = (
        pl.Series(times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone).dt.replace_time_zone(None)
    )
    assert (wall.to_physical() == wall_clock(times, zone)).all()
    assert (wall.dt.day() == day_of_month(wall_clock(times, zone)) + 1).all()
    for duration in ("90m", "-1d", "2w", "1mo", "-7mo", "1q", "3y"):
        moved = wall.dt.offset_by(duration).dt.replace_time_zone(
            zone, ambiguous="latest", non_existent="null"
        )
        assert (moved.to_physical() == after(times, duration, zone)).all()  # which passes over the nulls
    assert Clock(zone).moment(date(2026, 1, 2)) - Clock(zone).moment(date(2026, 1, 1)) == DAY


def test_an_example_s_aggregates_are_the_same_bits_alone_and_in_a_batch(tables, monkeypatch):
    monkeypatch.setattr(aggregates, "CHUNK_EVENTS", 300)
    inputs = inputs_of(task_of(tables))
    for row in np.arange(0, 720, 37)[:, None]:
        alone = inputs.aggregates.compute(inputs.data.only(row), np.zeros(1, np.int64))
        assert alone.tobytes() == inputs.matrix[row].tobytes()


def test_the_compiled_trees_give_xgboost_s_margins(model, tables):
    trees, target = model.predictor.trees, model.predictor.target
    matrix = trees.aggregates.compute(model._encoded(task_of(tables)), np.arange(720))
    np.testing.assert_allclose(
        Forest.of(trees).margins(matrix, target), trees.margins(matrix, target), atol=1e-6
    )
