"""The `streams` encoder, the ablation, a payment's surprise, and every simulated task from one base."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from tables import QUICK, task_of

import ledgerformer as lf
from ledgerformer.data.tables import Tables
from ledgerformer.simulate import TASKS, simulate


def test_only_the_newest_branch_sees_events_within_the_lag(tables):
    model = lf.train(task_of(tables, model={"encoder": "streams", "lag": "2d"}))
    examples = tables["examples"][:1].with_columns(as_of=datetime(2026, 6, 10, 15))

    def vector(*times):
        more = tables["payments"][: len(times)].with_columns(time=pl.Series(times, dtype=pl.Datetime("us")))
        changed = tables | {"examples": examples, "payments": pl.concat([tables["payments"], more])}
        return model.embed(task_of(changed))["embedding"].to_numpy()[0]

    def moves(time):
        change = np.abs(vector(time) - vector()) > 1e-5
        return [bool(part.any()) for part in np.split(change, [64, 128, 192])]

    assert moves(datetime(2026, 6, 7, 23)) == [
        True,
        True,
        False,
        False,
    ]  # merged, payments, statements, newest
    assert moves(datetime(2026, 6, 8, 1)) == moves(datetime(2026, 6, 10, 14)) == [False, False, False, True]
    assert moves(datetime(2026, 6, 10, 15)) == [False] * 4


def test_the_ablation_credits_the_stream_that_carries_the_label(tables):
    late = (
        tables["statements"]
        .filter(status="late")
        .select("customer", as_of=pl.col("day") + timedelta(1), label=1)
    )
    examples = tables["examples"].drop("label").join(late, on=["customer", "as_of"], how="left").fill_null(0)
    report = lf.train(task_of(tables | {"examples": examples})).report
    adds = report["ablation"]["streams"]
    assert adds["statements"]["low"] > 0.2
    assert adds["payments"]["value"] == pytest.approx(0, abs=0.02)
    assert "What each stream adds" in report.html


@pytest.mark.parametrize("encoder", ["timeline", pytest.param("nuformer", marks=pytest.mark.slow)])
def test_a_payment_that_breaks_a_habit_is_surprising(encoder, tmp_path):
    rng, card = np.random.default_rng(0), np.repeat(np.arange(300), 14)
    odd = rng.random(len(card)) < 0.05
    payments = pl.DataFrame(
        {"card": card, "shop": np.array(list("abcdef"))[(card + 3 * odd) % 6]}
    ).with_columns(
        time=datetime(2026, 1, 1) + pl.duration(hours=pl.Series(np.arange(len(card)) % 14 * 24 + card % 20))
    )
    examples = payments.with_columns(fraud=odd).filter(pl.col("time") > datetime(2026, 1, 5))
    task = lf.Task(
        streams={"payments": lf.Stream(payments, key="card", time="time")},
        examples=lf.Examples(examples, key="card", time="time", label="fraud", features="shop"),
        model={"encoder": encoder, "context": 32},
        pretrain={"objective": "next", "steps": 120},
        train=QUICK,
    )
    lf.pretrain(task, tmp_path / "base")
    trained = lf.train(task, tmp_path / "model", base=tmp_path / "base")
    model = lf.Model.load(tmp_path / "model")
    surprise, schema = model.predictor.surprise, model.predictor.schema
    data = Tables(task, schema).encode(schema)
    nats = surprise.of(data, np.arange(len(data)), "cpu")
    assert nats[examples["fraud"], 0].mean() > nats[~examples["fraud"], 0].mean() + 1.5
    np.testing.assert_allclose(surprise.of(data, np.array([7]), "cpu"), nats[7:8], atol=1e-4)
    assert model.report["arms"]["trees"]["roc_auc"]["value"] > 0.9
    assert model.score(task).equals(trained.score(task))
    assert "attached" not in str(model.report)
    page = model.page(task, int(examples["fraud"].arg_true()[-1]))
    assert page["reasons"][0]["field"] == "shop"


@pytest.fixture(scope="module")
def bank():
    bank = simulate(400, 8, every_task=True)
    return bank, lf.pretrain(lf.Task(**bank.task_keys(), pretrain={"steps": 5}))


@pytest.mark.parametrize("name", TASKS)
def test_every_simulated_task_has_labels_that_fit_one_base(bank, name):
    tables = Tables(lf.Task(**bank[0].task_keys(name)))
    bank[1].backbone.require_fit(tables)
    bank[1].backbone.require_unseen_period(tables)
    assert len(tables.outcomes.rows(0)) > 300


def test_uplift_runs_from_a_frozen_base(bank):
    task = lf.Task(**bank[0].task_keys("uplift"), model={"adapt": "probe"}, train=QUICK)
    model = lf.train(task, base=bank[1])
    assert model.predictor.networks.frozen is bank[1].backbone.weights
    assert model.score(task).select(pl.col("score").is_between(-1, 1).all()).item()
