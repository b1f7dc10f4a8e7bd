from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from tables import CUT_OFFS, QUICK, hybrid, inputs_of, lender, task_of

import ledgerformer as lf
from ledgerformer.simulate import simulate

IS_TEST = pl.col("as_of") == CUT_OFFS[-1]


def test_the_model_learns_and_is_calibrated(model, tables):
    assert model.report["arms"]["trees"]["roc_auc"]["value"] > 0.7
    held = model.out_of_fold.with_columns(tables["examples"]["label"]).filter(part="train")
    assert held["score"].mean() == pytest.approx(held["label"].mean(), abs=0.02)


def test_the_test_is_the_latest_period_after_a_gap(tables):
    parts = lf.check(task_of(tables, examples={"horizon": "4mo"}))["parts"]
    assert {name: (part["from"], part["to"]) for name, part in parts.items()} == {
        "train": ("2026-04-01", "2026-04-01"),
        "test": ("2026-10-01", "2026-10-01"),
        "unused": ("2026-07-01", "2026-07-01"),
    }


def test_one_date_holds_out_customers(tables):
    findings = lf.check(
        task_of(tables | {"examples": tables["examples"].filter(IS_TEST)}, examples={"horizon": None})
    )
    assert (findings["parts"]["train"]["customers"], findings["parts"]["test"]["customers"]) == (192, 48)
    assert "No examples.horizon" in str(findings)


def test_a_given_split_is_obeyed_and_its_overlap_reported(tables):
    examples = tables["examples"].with_columns(
        part=pl.Series(["train", "Valid", "test"]).gather(np.arange(720) // 240)
    )
    model = lf.train(task_of(tables | {"examples": examples}, examples={"split": "part", "horizon": "4mo"}))
    assert [part["rows"] for part in model.report["parts"].values()] == [240, 240, 240]
    assert model.report["validation"]["on"] == "the valid rows"
    assert "240 train labels had not matured by the first valid cut-off" in str(model.report)


def test_null_and_immature_labels_are_left_out_and_still_scored(tables):
    examples = tables["examples"].with_columns(pl.col("label").shift(10))
    task = task_of(tables | {"examples": examples}, examples={"labels_as_of": date(2026, 10, 1)})
    model = lf.train(task)
    assert model.report["unlabelled_rows"] == 250
    assert model.out_of_fold["score"].is_finite().sum() == model.score(task)["score"].is_finite().sum() == 720


def test_test_labels_later_events_and_file_order_shape_nothing(model, tables, scores):
    later = tables["payments"].with_columns(
        pl.col("time") + timedelta(182), amount=1e6, type=pl.lit("new"), merchant=pl.lit("unheard of")
    )
    flipped = pl.when(IS_TEST).then(1 - pl.col("label")).otherwise("label")
    changed = tables | {"payments": pl.concat([tables["payments"], later])}
    changed["examples"] = tables["examples"].with_columns(label=flipped)
    other = lf.train(task_of({n: t.sample(fraction=1, shuffle=True, seed=2) for n, t in changed.items()}))
    assert other.predictor.schema == model.predictor.schema
    assert other.shipped == model.shipped
    np.testing.assert_array_equal(hybrid(other, tables), scores)


def test_another_seed_gives_another_model(tables, scores):
    assert np.abs(hybrid(lf.train(task_of(tables, train={"seed": 1})), tables) - scores).max() > 1e-3


def test_out_of_fold_scores_know_nothing_of_their_own_labels():
    """A customer's label is a coin toss that all their rows share: a model that saw one row would know it."""
    tables = lender(400)
    coins = np.random.default_rng(5).integers(0, 2, 400)
    examples = tables["examples"].with_columns(label=coins[tables["examples"]["customer"]])
    model = lf.train(task_of(tables | {"examples": examples}, train={"epochs": 8}))
    held = model.out_of_fold.with_columns(examples["label"]).filter(part="train")
    assert held.group_by("customer").agg(pl.col("fold").n_unique())["fold"].max() == 1
    assert abs(roc_auc_score(held["label"], held["score"]) - 0.5) < 0.08
    assert model.shipped == "trees"


def test_refit_learns_from_the_test_rows_and_reports_the_validated_figures(model, tables, scores):
    refitted = lf.train(task_of(tables, train={"refit": True}))
    assert refitted.report["arms"] == model.report["arms"]
    assert (refitted.report["refit_rows"], refitted.shipped) == (720, model.shipped)
    assert refitted.out_of_fold["fold"].null_count() == 0
    assert np.abs(hybrid(refitted, tables) - scores).max() > 1e-3


def test_weights_move_the_probabilities(tables, scores):
    examples = tables["examples"].with_columns(w=1 + 4 * pl.col("label"))
    weighted = lf.train(task_of(tables | {"examples": examples}, examples={"weight": "w"}))
    assert hybrid(weighted, tables).mean() > scores.mean() + 0.2


def test_a_task_needs_no_streams(tables):
    examples = lf.Examples(tables["examples"], key="customer", time="as_of", label="label", features="a*")
    model = lf.train(lf.Task(examples=examples, train=QUICK, model={"fusion": "none"}))
    assert model.shipped == "network"
    assert model.report["tables"]["examples"]["inputs"] == {"asked": "number"}
    assert model.report["arms"]["trees"]["roc_auc"]["value"] > 0.52


def test_a_stream_of_another_key_is_learnt_from():
    rng = np.random.default_rng(0)
    broken, terminal = rng.random(100) < 0.3, rng.integers(0, 100, 800)
    verdicts = pl.DataFrame({"terminal": np.arange(100), "time": datetime(2026, 1, 1, 9), "fraud": broken})
    examples = pl.DataFrame({"card": np.arange(800), "terminal": terminal, "label": broken[terminal]})
    task = lf.Task(
        streams={"verdicts": lf.Stream(verdicts, key="terminal", time="time")},
        examples=lf.Examples(
            examples.with_columns(as_of=date(2026, 2, 1)), key="card", time="as_of", label="label"
        ),
        train={"epochs": 4, "folds": 2},
    )
    assert min(arm["roc_auc"]["value"] for arm in lf.train(task).report["arms"].values()) > 0.99


def test_a_monotone_constraint_holds_in_every_arm(tables):
    """The constraint on `asked` goes against the data, which the model would otherwise follow."""
    model = lf.train(task_of(tables, model={"monotone": {"asked": -1, "payments.amount": 1}}))

    def change(table, column, factor, arm):
        scaled = tables | {table: tables[table].with_columns(pl.col(column) * factor)}
        return model.score(task_of(scaled), arm=arm)["score"] - model.score(task_of(tables), arm=arm)["score"]

    for arm in ("trees", "network", "hybrid"):
        assert change("examples", "asked", 1.7, arm).max() < 1e-6
        assert change("payments", "amount", 1.7, arm).min() > -1e-6
    assert change("payments", "amount", 3, "hybrid").max() > 1e-3


def test_ids_protected_columns_and_rare_values_are_not_kept(tables):
    rare = pl.when(pl.col("customer") == 3).then(pl.lit("zebediah")).otherwise
    payments = tables["payments"].with_columns(
        type=rare("type"),
        merchant=rare("merchant"),
        payment_id=pl.int_range(pl.len()),
        reference=pl.format("r{}", pl.int_range(pl.len())),
        sex=pl.lit("f"),
    )
    schema = inputs_of(task_of(tables | {"payments": payments})).data.schema
    assert [field.name for field in schema.tokenisers["payments"].fields] == ["amount", "merchant", "type"]
    assert [field.name for field in schema.tokenisers["profile"].fields] == ["income"]
    assert "zeb" not in repr(schema)


def test_an_input_that_gives_the_label_away_is_flagged(model, tables):
    examples = tables["examples"].with_columns(recovered=pl.col("label") * pl.col("asked"))
    task = task_of(tables | {"examples": examples}, examples={"features": ["asked", "recovered"]})
    for findings in (lf.check(task), lf.train(task).report):
        assert findings["warnings"][0].startswith("examples.recovered predicts the label suspiciously well")
    assert model.report["warnings"] == []


def test_the_shipped_model_finds_an_order_that_the_trees_miss():
    keys = simulate(1_200, 6, signals=["order"]).task_keys()
    keys["streams"] = {name: keys["streams"][name] for name in ("payments", "repayments")}
    report = lf.train(lf.Task(**keys, train={"folds": 2})).report
    assert report["shipped"] == "hybrid"
    assert report["arms"]["trees"]["roc_auc"]["value"] < 0.65
    assert report["arms"]["hybrid"]["roc_auc"]["value"] > 0.75
    assert report["verdict"].startswith("The hybrid beats the trees")
    assert "Simulated data" in str(report)
    assert "Simulated data" in report.html
