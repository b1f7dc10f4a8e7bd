import polars as pl
import pytest
from sklearn import metrics
from tables import CUT_OFFS, task_of

import ledgerformer as lf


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
