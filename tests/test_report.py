import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from tables import CUT_OFFS, task_of

import ledgerformer as lf
from ledgerformer.evaluate.metrics import Ranking, compare


@pytest.mark.parametrize("seed", range(5))
def test_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    score, weight = rng.random(300).round(1 + seed), rng.integers(0, 4, 300).astype(float)
    label = (rng.random(300) < score).astype(float)
    alarms, recall, _ = metrics.roc_curve(label, score, sample_weight=weight)
    expected = [
        metrics.roc_auc_score(label, score, sample_weight=weight),
        metrics.average_precision_score(label, score, sample_weight=weight),
        np.abs(recall - alarms).max(),
        metrics.brier_score_loss(label, score, sample_weight=weight),
    ]
    assert Ranking(label, score).metrics(weight) == pytest.approx(expected)


def test_intervals_are_paired_and_count_a_customer_once():
    rng = np.random.default_rng(0)
    score = rng.random(200)
    label = (rng.random(200) < score).astype(float)

    def figures(copies):
        rows = np.repeat(np.arange(200), copies)
        return compare(
            label[rows], {"a": score[rows], "b": score[rows] ** 2}, np.ones(len(rows)), rows, "a", 0
        )

    assert figures(10)["arms"]["a"]["roc_auc"] == pytest.approx(figures(1)["arms"]["a"]["roc_auc"])
    assert figures(1)["lift"]["b"]["roc_auc"] == pytest.approx({"value": 0, "low": 0, "high": 0})


@pytest.mark.parametrize("arm", ["trees", "network", "hybrid"])
def test_the_report_gives_the_figures_of_the_scores_that_users_get(model, tables, arm):
    test = (
        model.score(task_of(tables), arm=arm)
        .with_columns(tables["examples"]["label"])
        .filter(as_of=CUT_OFFS[-1])
    )
    figures = model.report["arms"][arm]
    assert figures["roc_auc"]["value"] == pytest.approx(metrics.roc_auc_score(test["label"], test["score"]))
    assert figures["brier"]["value"] == pytest.approx(metrics.brier_score_loss(test["label"], test["score"]))
    assert model.report["base_rate"] == pytest.approx(test["label"].mean())


def test_a_lift_that_may_be_zero_is_said_first(model):
    lift = model.report["lift"]["hybrid"]["roc_auc"]
    assert lift["low"] <= 0 <= lift["high"]
    assert str(model.report).startswith("The lift is not distinguishable from zero")
    assert '"ledgerformer">\n<h1>The lift is not distinguishable from zero' in model.report._repr_html_()


def test_column_names_stay_text_in_the_page(tables):
    profile = tables["profile"].rename({"income": "<script>alert(1)</script>"})
    page = lf.train(task_of(tables | {"profile": profile})).report.html
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_without_test_rows_the_report_says_that_it_shows_validation(tables):
    examples = tables["examples"].with_columns(split=pl.lit("train"))
    report = lf.train(task_of(tables | {"examples": examples}, examples={"split": "split"})).report
    assert report["evaluated_on"] == "validation"
    assert "no labelled test rows" in report.html
