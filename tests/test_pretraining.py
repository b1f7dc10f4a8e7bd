import json
from datetime import date, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from tables import CUT_OFFS, hybrid, keys_of, lender, task_of

import ledgerformer as lf

ENCODERS = ["timeline", *(pytest.param(name, marks=pytest.mark.slow) for name in ("pragma", "nuformer"))]
PAIRS = [
    pytest.param(encoder, objective, marks=[pytest.mark.slow] * (encoder in ("pragma", "nuformer")))
    for encoder in ("timeline", "pragma", "nuformer", "streams", "tradeline")
    for objective in ("masked", "next", "future", "contrastive")
    if (encoder, objective) not in (("pragma", "next"), ("nuformer", "masked"), ("tradeline", "next"))
]


@cache
def base_of(encoder, objective=None, steps=20):
    options = {"objective": objective, "steps": steps}
    return lf.pretrain(task_of(lender(), model={"encoder": encoder}, pretrain=options))


def vectors(source, tables, **changes):
    return source.embed(task_of(tables, **changes))["embedding"].to_numpy()


@pytest.mark.parametrize(("encoder", "objective"), PAIRS)
def test_each_objective_learns_without_collapse(encoder, objective):
    log = base_of(encoder, objective, 30).record["logs"]["base"]
    assert log[-1]["held_out_loss"] < log[0]["held_out_loss"]
    assert log[-1]["spread"] > 0.05
    assert log[-1]["effective_rank"] > 1


@pytest.mark.parametrize(
    ("encoder", "objective", "reason"),
    [
        ("pragma", "next", "both directions"),
        ("nuformer", "masked", "left to right"),
        ("tradeline", "next", "no order"),
    ],
)
def test_a_senseless_pairing_is_refused_with_the_reason(encoder, objective, reason):
    with pytest.raises(lf.InputError, match=reason):
        base_of(encoder, objective)


def test_a_collapse_is_reported(tables, caplog):
    same = tables["statements"].with_columns(status=pl.lit("current"))
    lf.pretrain(
        lf.Task(
            streams={"s": lf.Stream(same, key="customer", time="day")},
            pretrain={"steps": 2, "objective": "next"},
        )
    )
    assert "collapsed" in caplog.text


@pytest.mark.parametrize("encoder", ["timeline", "pragma", "nuformer", "streams", "tradeline"])
def test_a_vector_depends_only_on_what_its_example_sees(encoder, tables, tmp_path):
    base = base_of(encoder)
    base.save(tmp_path / "base")
    expected = vectors(base, tables)
    later = tables["payments"].with_columns(pl.col("time") + timedelta(300))
    payments = pl.concat([tables["payments"], later]).sample(fraction=1, shuffle=True, seed=0)
    np.testing.assert_allclose(
        vectors(lf.Base.load(tmp_path / "base"), tables | {"payments": payments}), expected, atol=1e-4
    )
    for row in (0, 300, 719):
        past = tables["payments"].filter(pl.col("time") < tables["examples"]["as_of"][row])
        alone = vectors(base, tables | {"examples": tables["examples"][row], "payments": past})
        np.testing.assert_allclose(alone[0], expected[row], atol=1e-4)
    idle = pl.DataFrame(
        {"customer": [0, 0, 999], "as_of": [date(2027, 1, 1), date(2029, 1, 1), date(2027, 1, 1)]}
    )
    found = vectors(base, tables | {"examples": idle})
    assert np.isfinite(found).all()
    assert np.abs(found[0] - found[1]).max() > 1e-3
    assert len(vectors(base, tables | {"examples": idle.clear()})) == 0


def test_a_base_stops_short_of_the_test_period_and_learns_nothing_from_it(tables):
    base = base_of("pragma")
    assert base.record["until"] == "2026-09-30"
    later = tables["payments"].with_columns(pl.col("time") + timedelta(273), type=pl.lit("new"))
    changed = tables | {"payments": pl.concat([later, tables["payments"]])}
    other = lf.pretrain(task_of(changed, model={"encoder": "pragma"}, pretrain={"steps": 20}))
    np.testing.assert_equal(other.backbone.weights, base.backbone.weights)


def test_pretraining_needs_no_examples_and_train_then_refuses_a_period_that_it_saw(tables):
    task = lf.Task(streams=keys_of(tables)["streams"], pretrain={"steps": 2})
    base = lf.pretrain(task)
    assert base.embed(task)["customer"].to_list() == list(range(240))
    with pytest.raises(
        lf.InputError, match=r"seen events up to 2026-10-27.*test period starts on 2026-10-01"
    ):
        lf.train(task_of(tables), base=base)


def test_a_base_that_does_not_fit_lists_the_differences(tables):
    keys = keys_of(tables | {"payments": tables["payments"].rename({"type": "channel"})})
    keys["streams"]["bills"] = keys["streams"].pop("statements")
    differences = "bills is new; payments.channel is new; payments.type is missing; statements is missing"
    for use in (base_of("timeline").embed, lambda task: lf.train(task, base=base_of("timeline"))):
        with pytest.raises(lf.InputError, match=differences):
            use(lf.Task(**keys))
    with pytest.raises(lf.InputError, match="encoder is pragma, and the base has timeline"):
        lf.train(task_of(tables, model={"encoder": "pragma"}), base=base_of("timeline"))
    with pytest.raises(lf.InputError, match="adapts a base"):
        lf.train(task_of(tables, model={"adapt": "lora"}))


@pytest.mark.parametrize("adapt", ["probe", "lora", "full"])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_each_adaptation_learns_and_survives_saving(encoder, adapt, tables, tmp_path):
    base = base_of(encoder)
    model = lf.train(task_of(tables, model={"adapt": adapt}), tmp_path / "model", base=base)
    assert model.report["arms"]["network"]["roc_auc"]["value"] > 0.6
    np.testing.assert_array_equal(hybrid(lf.Model.load(tmp_path / "model"), tables), hybrid(model, tables))
    # Merged adapters give the scores that validation saw, and only a probe leaves the vectors alone.
    test = model.out_of_fold["part"] == "test"
    np.testing.assert_allclose(
        model.score(task_of(tables), arm="network")["score"].filter(test),
        model.out_of_fold["score"].filter(test),
        atol=1e-6,
    )
    assert np.allclose(vectors(model, tables), vectors(base, tables), atol=1e-5) == (adapt == "probe")
    if adapt != "full":
        base.save(tmp_path / "base")
        shared = [
            json.loads((tmp_path / kind / f"{kind}.json").read_text())["files"] for kind in ("model", "base")
        ]
        assert shared[0]["backbone.safetensors"] == shared[1]["backbone.safetensors"]
        assert not model.predictor.networks.weights[0].keys() & {
            f"backbone.{name}" for name in base.backbone.weights
        }


def test_validation_uses_only_customers_whose_outcomes_the_base_never_saw(tables):
    base = base_of("timeline", "next")
    model = lf.train(task_of(tables), base=base)
    judged = model.out_of_fold.filter(pl.col("part") == "train", pl.col("score").is_not_null())
    assert 0 < len(judged) == model.report["validation"]["rows"] < 200
    # Moving those customers' events about leaves the base as it was.
    held = pl.col("customer").is_in(judged["customer"].implode())
    statements = tables["statements"].with_columns(
        status=pl.when(held).then(pl.col("status").reverse().over("customer")).otherwise("status")
    )
    other = lf.pretrain(
        task_of(tables | {"statements": statements}, pretrain={"steps": 20, "objective": "next"})
    )
    np.testing.assert_equal(other.backbone.weights, base.backbone.weights)


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize(("fusion", "shipped"), [("joint", "network"), ("late", "hybrid")])
def test_each_fusion_ships_and_reports_its_own_scores(encoder, fusion, shipped, tables, tmp_path):
    lf.train(task_of(tables, model={"encoder": encoder, "fusion": fusion}), tmp_path / "model")
    model = lf.Model.load(tmp_path / "model")
    test = model.score(task_of(tables)).with_columns(tables["examples"]["label"]).filter(as_of=CUT_OFFS[-1])
    assert model.shipped == shipped
    assert model.report["arms"][shipped]["brier"]["value"] == pytest.approx(
        ((test["score"] - test["label"]) ** 2).mean()
    )
    assert model.report["arms"][shipped]["roc_auc"]["value"] > 0.7


def test_late_fusion_reads_a_network_that_never_saw_the_trees_labels(tables):
    model = lf.train(task_of(tables, model={"fusion": "late"}))
    rows = model.out_of_fold
    for_trees = (rows["part"] == "train") & rows["fold"].is_null() & rows["score"].is_not_null()
    assert for_trees.sum() > 300
    examples = tables["examples"].with_columns(
        label=pl.when(for_trees).then(1 - pl.col("label")).otherwise("label")
    )
    other = lf.train(task_of(tables | {"examples": examples}, model={"fusion": "late"}))
    np.testing.assert_array_equal(vectors(other, tables), vectors(model, tables))


def test_embed_marks_the_rows_whose_labels_the_network_saw(model, tables, tmp_path, monkeypatch):
    monkeypatch.setattr("ledgerformer.api.embeddings.GROUP_ROWS", 100)
    model.embed(
        task_of(tables | {"examples": tables["examples"].reverse()}), out=tmp_path / "vectors.parquet"
    )
    frame = pl.read_parquet(tmp_path / "vectors.parquet").reverse()
    assert frame.columns == ["customer", "as_of", "embedding", "label_seen"]
    np.testing.assert_allclose(frame["embedding"].to_numpy(), vectors(model, tables), atol=1e-5)
    assert (
        frame["label_seen"].to_list()
        == ((model.out_of_fold["part"] == "train") & (model.out_of_fold["fold"] != 0)).to_list()
    )
    some = model.embed(task_of(tables | {"examples": tables["examples"][::240]}))
    assert some["label_seen"].to_list() == [True, True, False]
