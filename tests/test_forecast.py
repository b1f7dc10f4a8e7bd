"""Forecasts, routes, offers and the saved forecaster, on simulated sellers."""

import json
import shutil
import signal
import sys
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import ledgerformer as lf
from ledgerformer.api.forecasting import Forecaster
from ledgerformer.cli import main
from ledgerformer.forecast.plan import COLUMNS, LEVELS
from ledgerformer.simulate.sellers import sellers

AS_OF, STORED = date(2022, 1, 1), Path(__file__).parent / "stored" / "forecast-1"
LOAN = {"quantile": 0.2, "share": 0.1, "fee": 0.25, "cap": 30_000}
SHOP = sellers(200, 60)
NAME = pl.format("shop-{}", "seller").alias("seller")
SALES, PROFILE, PLANS = (table.with_columns(NAME) for table in SHOP)
PROFILE = PROFILE.with_columns(sex=pl.Series(["f", "m"] * 100), owner=pl.format("of {}", "seller"))
KNOWN = {"stream": "plans", "columns": ["promoted"]}


def task_of(sales=SALES, profile=None, train=None, **keys):
    return lf.Task(
        streams={
            "sales": lf.Stream(sales, key="seller", time="time"),
            "plans": lf.Stream(PLANS, key="seller", time="time"),
        },
        profile=lf.Profile(profile, key="seller") if isinstance(profile, pl.DataFrame) else profile,
        protected=["sex"] if profile is PROFILE else [],
        forecast={"stream": "sales", "value": "amount", "as_of": AS_OF} | keys,
        train=train or {},
        simulated=True,
    )


def full(sales=SALES, **keys):
    return task_of(sales, PROFILE, **{"known": KNOWN, "loan": LOAN} | keys)


def run(task):
    return Forecaster.train(task).forecast(task)


def monthly(**series):
    """Each series ends in the month before the cut-off."""
    months = pl.date_range(date(2010, 1, 1), AS_OF, "1mo", closed="left", eager=True)
    parts = [
        pl.DataFrame({"seller": name, "time": months[-len(own) :], "amount": np.array(own, float)})
        for name, own in series.items()
    ]
    return pl.concat(parts)


def beside_actuals(found, sales=SALES):
    rows = found.periods.join(sales, left_on=["seller", "period"], right_on=["seller", "time"], how="left")
    return rows.with_columns(pl.col("amount").fill_null(0)).filter(route="standard")


def loss(rows):
    misses = rows["amount"].to_numpy()[:, None] - rows.select(COLUMNS).to_numpy()
    return 2 * np.maximum(LEVELS * misses, (LEVELS - 1) * misses).mean(1).sum() / rows["amount"].abs().sum()


def is_sound(found):
    tables = (frame.select(COLUMNS).to_numpy() for frame in (found.periods, found.totals))
    return all(np.isfinite(table).all() and (np.diff(table) >= 0).all() for table in tables)


@pytest.fixture(scope="module")
def forecaster():
    return Forecaster.train(full())


@pytest.fixture(scope="module")
def found(forecaster):
    return forecaster.forecast(full())


def test_each_seller_gets_17_quantiles_that_never_cross_for_each_month_and_the_total(found):
    count = SALES.filter(pl.col("time") < AS_OF)["seller"].n_unique()
    assert found.periods.columns == ["seller", "period", *COLUMNS, "route"] and len(COLUMNS) == 17
    assert found.periods["period"].to_list() == [date(2022, month, 1) for month in range(1, 13)] * count
    assert len(found.totals) == count and is_sound(found)


def test_the_default_beats_seasonal_naive_and_its_bands_cover_about_80_percent(found):
    rows = beside_actuals(found)
    assert loss(rows) < 0.85 * loss(beside_actuals(run(task_of(model="naive"))))
    totals = found.totals.join(rows.group_by("seller").agg(pl.col("amount").sum()), on="seller")
    for table in (rows, totals):
        assert 0.7 < table.select(pl.col("amount").is_between("q10", "q90").mean()).item() < 0.9


def test_totals_are_wider_where_months_move_together_than_where_they_are_independent():
    def narrowing(values):
        found = run(task_of(monthly(**{str(at): own for at, own in enumerate(values)}), model="smoothing"))
        band = (pl.col("q90") - pl.col("q10")).sum()
        return found.totals.select(band).item() / found.periods.select(band).item()

    noise = np.random.default_rng(0).normal(0, 1, (200, 60))
    assert 12**-0.5 < narrowing(100 + noise) < 0.42
    assert narrowing(100 + noise.cumsum(1)) > 0.75


def test_a_planned_promotion_raises_its_month(found):
    rows = found.periods.filter(route="standard").with_columns(
        lift=pl.col("q50") / pl.col("q50").mean().over("seller")
    )
    promoted = rows.join(PLANS, left_on=["seller", "period"], right_on=["seller", "time"])
    assert promoted["lift"].mean() > 1.15


def test_the_tft_weighs_every_variable_and_reads_no_protected_one(forecaster):
    importances = forecaster.report["importances"]
    assert [sum(own.values()) for own in importances.values()] == pytest.approx([1, 1, 1], abs=1e-4)
    assert {"sector", "staff"} < set(importances["static"]) and "sex" not in importances["static"]
    assert "promoted" in importances["future"]


ODD = monthly(
    zero=[0] * 30,
    constant=[50] * 30,
    point=[70],
    negative=[-40, -60] * 15,
    eleven=[50] * 11,
    twelve=[50] * 12,
    asleep=[50] * 27 + [0] * 3,
    huge=[1e20, 2e20] * 15,
)


def test_odd_and_unseen_sellers_each_get_a_finite_forecast_and_their_route(forecaster):
    task = full(pl.concat([ODD, SALES]))
    found = forecaster.forecast(task)
    totals = {row["seller"]: row for row in found.totals.iter_rows(named=True)}
    assert is_sound(found)
    assert [totals[name]["route"] for name in ("zero", "asleep", "point", "eleven", "twelve")] == [
        *["dormant"] * 2,
        *["short_history"] * 2,
        "standard",
    ]
    assert totals["zero"]["q90"] == totals["asleep"]["q50"] == 0
    assert totals["constant"]["q50"] == pytest.approx(600, rel=0.05) and totals["negative"]["q90"] < 0
    assert totals["eleven"]["q20"] < totals["twelve"]["q20"] and 0 < totals["point"]["q50"] <= 840
    assert [totals[name]["offer"] for name in ("zero", "asleep", "negative")] == [0, 0, 0]


@pytest.mark.parametrize("months_ago", [2, 12, 30])
def test_a_one_off_sale_does_not_inflate_the_offer(forecaster, months_ago):
    usual = np.random.default_rng(0).normal(1_000, 100, 40)
    once = np.where(np.arange(40, 0, -1) == months_ago, 100_000, usual)
    offers = forecaster.forecast(full(pl.concat([monthly(a=usual, b=once), SALES]))).totals["offer"]
    assert offers[1] < 1.25 * offers[0]


@pytest.mark.parametrize(
    "sales", [ODD.filter(seller="zero"), ODD.filter(seller="point"), ODD.filter(seller="negative")]
)
def test_one_odd_series_alone_can_be_trained_on(sales):
    found = run(task_of(sales, train={"epochs": 1}, steps=1))
    assert len(found.periods) == 1 and is_sound(found)
    assert "<svg" in found.report.html and "NaN" not in found.report.json


@pytest.mark.parametrize(("every", "periods", "steps"), [("1d", 140, 14), ("1w", 70, 4)])
def test_days_and_weeks_are_forecast_better_than_by_seasonal_naive(every, periods, steps):
    sales = sellers(12, periods + steps, every).sales
    keys = {"every": every, "steps": steps, "as_of": sales["time"].unique().sort()[periods]}
    ours, naive = (run(task_of(sales, train={"epochs": 1}, model=name, **keys)) for name in ("auto", "naive"))
    assert is_sound(ours) and loss(beside_actuals(ours, sales)) < loss(beside_actuals(naive, sales))


def test_sales_from_the_cut_off_on_and_the_order_of_rows_change_nothing():
    few = SALES.filter(pl.col("seller") < "shop-12")
    changed = few.with_columns(pl.when(pl.col("time") < AS_OF).then("amount").otherwise(-1e9)).reverse()
    one, other = (run(task_of(sales, train={"epochs": 1})) for sales in (few, changed))
    assert_frame_equal(one.periods, other.periods, check_exact=True)
    assert one.report.json == other.report.json


def test_a_dated_profile_cannot_tell_the_backtest_what_came_next():
    ended = SALES.filter(pl.col("time") < AS_OF).group_by("seller").agg(pl.col("amount").tail(9).sum())
    first = PROFILE.select("seller", time=date(2017, 1, 1), amount=pl.col("staff"))
    late = ended.select("seller", time=date(2021, 11, 1), amount="amount")

    def backtest(factor):
        table = pl.concat([first, late.with_columns(pl.col("amount") * factor)])
        profile = lf.Profile(table, key="seller", time="time")
        return Forecaster.train(task_of(profile=profile, model="trees")).report["backtest"]["overall"]

    assert backtest(1) == backtest(-1)


def test_a_forecast_depends_on_no_other_seller_nor_on_the_currency(forecaster, found):
    alone = SALES.filter(seller="shop-0").with_columns(pl.col("amount") * 1024)
    own = forecaster.forecast(full(alone)).periods.with_columns(pl.col(COLUMNS) / 1024)
    assert_frame_equal(own, found.periods.filter(seller="shop-0"), rel_tol=1e-4)


def test_an_offer_is_repaid_with_its_fee_at_the_chosen_quantile_up_to_the_cap(found):
    totals = found.totals.filter(pl.col("route") != "dormant")
    expected = np.clip(totals["q20"].to_numpy().astype(float) * 0.1 / 1.25, 0, 30_000)
    assert (
        totals["offer"].to_numpy() == pytest.approx(expected, abs=0.011) and totals["offer"].max() == 30_000
    )
    assert totals["repayment"].to_numpy() == pytest.approx(totals["offer"].to_numpy() * 1.25, abs=0.006)
    covered = [own["covered"] for own in found.report["backtest"]["loan"]["by_quantile"]]
    assert covered[0] > covered[2] > covered[-1] and 0.7 < covered[2] < 0.95


def test_a_patch_encoder_pretrained_on_some_sellers_serves_others():
    seen = pl.col("seller") < "shop-5"
    pretrained = Forecaster.train(task_of(SALES.filter(seen), model="patch"))
    ours, naive = (
        pretrained.forecast(task_of(SALES.filter(~seen))),
        run(task_of(SALES.filter(~seen), model="naive")),
    )
    assert loss(beside_actuals(ours)) < loss(beside_actuals(naive))


def test_chronos_forecasts_and_is_found_again_by_a_saved_forecaster(tmp_path):
    pytest.importorskip("chronos")
    task = task_of(ODD, model="chronos", pretrained="amazon/chronos-bolt-tiny")
    try:
        forecaster = Forecaster.train(task)
    except lf.InputError as error:
        if "cannot load" not in str(error):
            raise
        pytest.skip("Hugging Face cannot be reached")
    found = forecaster.forecast(task, tmp_path / "out")
    assert is_sound(found) and found.totals.filter(seller="negative")["q50"][0] == pytest.approx(
        -600, rel=0.1
    )
    assert_frame_equal(Forecaster.load(tmp_path / "out").forecast(task).periods, found.periods)


def test_without_the_extra_chronos_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(lf.InputError, match=r"pip install 'ledgerformer\[chronos\]'"):
        Forecaster.train(task_of(ODD, model="chronos"))


def test_a_pretrained_folder_is_relative_to_the_task_file(tmp_path):
    (tmp_path / "weights").mkdir()
    (tmp_path / "task.yaml").write_text(
        "streams: {sales: {path: sales.csv, key: seller, time: time}}\n"
        "forecast: {stream: sales, value: amount, model: chronos, pretrained: weights}"
    )
    assert Path(lf.Task.load(tmp_path / "task.yaml").forecast.pretrained) == (tmp_path / "weights").resolve()


def test_the_python_in_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, names = (Path(__file__).parent.parent / "docs" / "forecasting.md").read_text(), {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["found"].totals["offer"].max() == 50_000


def test_pandas_in_gives_pandas_out(forecaster, found):
    totals = forecaster.forecast(full(SALES.to_pandas())).totals
    assert totals["q50"].to_numpy() == pytest.approx(found.totals["q50"].to_numpy()) and hasattr(
        totals, "iloc"
    )


def test_a_saved_forecaster_names_no_seller_and_forecasts_the_same(forecaster, found, tmp_path):
    forecaster.save(tmp_path / "model")
    assert not any(b"shop-" in file.read_bytes() for file in (tmp_path / "model").iterdir())
    assert "shop-" not in found.report.html + found.report.json
    assert_frame_equal(Forecaster.load(tmp_path / "model").forecast(full()).totals, found.totals)


def test_a_forecaster_saved_by_the_first_release_still_gives_its_forecasts():
    totals = Forecaster.load(STORED).forecast(task_of(ODD, PROFILE.clear())).totals
    expected = json.loads((STORED / "expected.json").read_text())
    assert totals.select("q10", "q50", "q90").to_numpy() == pytest.approx(np.array(expected), rel=1e-3)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (full(steps=6), "forecast.steps is 6, and the model was trained with 12"),
        (full(as_of=date(2021, 6, 1)), "it knows the future of 2021-06-01"),
        (full(known=None), "reads promoted ahead"),
        (task_of(known=KNOWN), "reads a profile"),
        (lf.Task(streams=full().streams), "no `forecast`"),
    ],
)
def test_a_task_that_does_not_fit_the_forecaster_is_refused(forecaster, task, message):
    with pytest.raises(lf.InputError, match=message):
        forecaster.forecast(task)


def test_no_folder_is_written_over_unless_it_is_an_earlier_forecast(forecaster, tmp_path):
    forecaster.forecast(full(), tmp_path / "out")
    with pytest.raises(lf.InputError, match="would be lost"):
        forecaster.save(tmp_path / "out")
    (tmp_path / "out" / "notes.txt").write_text("mine")
    with pytest.raises(lf.InputError, match=r"'notes\.txt', which would be lost"):
        forecaster.forecast(full(), tmp_path / "out")
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


def test_the_command_trains_once_and_a_later_batch_reuses_the_model(tmp_path, monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["ledgerformer", "forecast", "task.yaml", *arguments])
        with pytest.raises(SystemExit, match="0"):
            main()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    SALES.write_csv("sales.csv")
    Path("task.yaml").write_text(
        "streams: {sales: {path: sales.csv, key: seller, time: time}}\n"
        "forecast: {stream: sales, value: amount, every: 1mo, steps: 12, as_of: 2022-01-01, model: trees}"
    )
    command("--out", "first")
    assert "The 80% band covered" in capsys.readouterr().out
    monkeypatch.setattr("xgboost.train", None)
    monkeypatch.setattr("ledgerformer.forecast.ensemble.CHUNK_STEPS", 60)
    command("--out", "later", "--model", "first")
    assert_frame_equal(*(pl.read_parquet(f"{name}/forecast.parquet") for name in ("first", "later")))
    settings = "--set", "forecast.as_of=2022-03-15", "--set", "forecast.loan.cap=500"
    command("--out", "later", "--model", "later", *settings)
    assert pl.read_parquet("later/forecast.parquet")["period"].min() == date(2022, 3, 1)
    assert pl.read_parquet("later/totals.parquet")["offer"].max() == 500


def test_the_report_stands_alone_and_keeps_a_columns_name_as_text(tmp_path):
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    profile = PROFILE.select("seller", pl.col("sector").alias(markup := "<script>alert(1)</script>"))
    task = task_of(SALES.head(1_500), profile, {"epochs": 1}, model="tft", loan=LOAN)
    found = Forecaster.train(task).forecast(task, tmp_path / "out")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=path).new_page(
            viewport={"width": 400, "height": 800}
        )
        page.goto((tmp_path / "out" / "report.html").as_uri())
        texts = [markup, "Simulated data", "By route", "By horizon", "MASE", "covered the offers"]
        assert all(text in page.inner_text("main") for text in texts) and page.locator("script").count() == 0
        assert page.locator("svg").count() == len(found.report["batch"]["fans"]) >= 4
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
