"""Each task through `train` and `score`, and the labels that do not fit it."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from sklearn import metrics
from tables import CUT_OFFS, inputs_of, lender, task_of

import ledgerformer as lf
from ledgerformer.data.tables import Tables

IS_TEST = pl.col("as_of") == CUT_OFFS[-1]


@pytest.fixture(scope="module")
def tables():
    """Labels of every kind, which follow `asked`."""
    tables, rng = lender(400), np.random.default_rng(1)
    size = tables["examples"]["asked"].to_numpy() / 2_500 - 1
    draw, treated = rng.random((4, len(size))), rng.integers(0, 2, len(size))
    time = np.exp(1.2 - 1.5 * size + 0.5 * rng.logistic(size=len(size)))
    watched = np.where(draw[3] < 0.3, rng.integers(1, 3, len(size)), 9)
    examples = tables["examples"].with_columns(
        plan=np.array(["Basic", "plus", "premium"])[np.digitize(size + 0.6 * draw[0], [0, 0.7])],
        big=pl.Series(size + draw[0] > 0.8).scatter(np.arange(0, len(size), 9), None),
        small=size + draw[1] < 0.2,
        spend=(draw[0] < 0.4 + 0.35 * size) * np.exp(4 + size + rng.standard_normal(len(size))),
        change=100 + 30 * size + 10 * rng.standard_normal(len(size)),
        treated=treated,
        bought=draw[2] < 0.15 + 0.7 * treated * (size > 0),
        failed=time <= watched,
        months=np.minimum(np.ceil(time), watched),
    )
    return tables | {"examples": examples}


def trained(tables, kind, model=None, **roles):
    task = task_of(tables, task=kind, examples=roles, model=model or {})
    model = lf.train(task)
    return model, task, model.score(task).hstack(tables["examples"].drop("customer", "as_of")).filter(IS_TEST)


def figure(model, metric):
    return model.report["arms"][model.shipped][metric]["value"]


def test_multiclass_gives_each_class_its_probability(tables):
    model, _, test = trained(tables, "multiclass", label="plan")
    scores = test.select("score_Basic", "score_plus", "score_premium").to_numpy()
    np.testing.assert_allclose(scores.sum(1), 1)
    assert figure(model, "log_loss") == pytest.approx(metrics.log_loss(test["plan"], scores))
    assert figure(model, "roc_auc") == pytest.approx(
        metrics.roc_auc_score(test["plan"], scores, multi_class="ovr")
    )
    assert figure(model, "accuracy") > 0.7


def test_a_multiclass_model_replaces_its_own_files_and_no_table_of_the_users(tables, tmp_path):
    task = task_of(tables, task="multiclass", examples={"label": "plan"}, train={"epochs": 1})
    for _ in range(2):
        model = lf.train(task, tmp_path / "model")
    pl.DataFrame({"customer": [1], "name": "x", "score_a": 1, "score_b": 2}).write_parquet(
        tmp_path / "mine.parquet"
    )
    with pytest.raises(lf.InputError, match="would be lost"):
        model.score(task, out=tmp_path / "mine.parquet")


def test_a_skewed_value_far_from_zero_is_not_taken_for_an_amount(tables):
    far = tables | {"examples": tables["examples"].with_columns(pl.col("spend") + 1e6)}
    assert inputs_of(task_of(far, task="regression", examples={"label": "spend"})).target.family == "squared"


def test_multilabel_recommends_the_likeliest_and_skips_null_labels(tables, tmp_path):
    model, task, test = trained(tables, "multilabel", label=["big", "small", "bought"])
    known = {name: test.drop_nulls(name) for name in ("big", "small", "bought")}
    each = [metrics.average_precision_score(own[name], own[f"score_{name}"]) for name, own in known.items()]
    assert figure(model, "map") == pytest.approx(np.mean(each))
    assert min(each[:2]) > 0.75
    best = test.select("score_big", "score_small", "score_bought").to_numpy().argmax(1)
    assert test["top_1"].to_list() == [list(known)[at] for at in best]
    for _ in range(2):  # earlier scores may be replaced
        model.score(task, out=tmp_path / "scores.csv")
    assert pl.read_csv(tmp_path / "scores.csv").columns[-3:] == ["top_1", "top_2", "top_3"]


@pytest.mark.parametrize(("label", "least"), [("spend", 0.3), ("change", 0.8)])
def test_regression_gives_the_expected_value(tables, label, least):
    model, _, test = trained(tables, "regression", label=label)
    assert figure(model, "mae") == pytest.approx(metrics.mean_absolute_error(test[label], test["score"]))
    assert figure(model, "spearman") == pytest.approx(
        test.select(pl.corr(label, "score", method="spearman")).item()
    )
    assert figure(model, "spearman") > least
    assert test["score"].mean() == pytest.approx(test[label].mean(), rel=0.25)
    assert test["score"].min() > 0


@pytest.mark.parametrize("fusion", ["stack", "late"])
def test_survival_gives_a_rising_curve_that_allows_for_censoring(tables, fusion, tmp_path):
    model, task, test = trained(tables, "survival", {"fusion": fusion}, label="failed", duration="months")
    curve = test.select("within_1mo", "within_2mo", "within_3mo").to_numpy()
    assert (np.diff(curve) > 0).all()
    np.testing.assert_allclose(curve[:, -1], test["score"])
    truth = [
        1 / (1 + np.exp((2.7 - 1.5 * test["asked"] / 2_500 - np.log(month)) / 0.5)) for month in (1, 2, 3)
    ]
    np.testing.assert_allclose(curve.mean(0), np.mean(truth, 1), atol=0.05)
    assert figure(model, "concordance") > 0.75
    model.save(tmp_path / "model")
    assert lf.Model.load(tmp_path / "model").score(task).equals(model.score(task))
    assert "Default curve" in (tmp_path / "model" / "report.html").read_text()


def test_survival_censors_at_the_horizon_and_when_the_labels_were_drawn(tables):
    rows = pl.DataFrame(
        {"failed": [1, 1, 1, 0, 1], "months": [2, 5, 1, 9, 3], "customer": range(5), "asked": 1}
    )
    rows = rows.with_columns(as_of=pl.Series([date(2026, month, 1) for month in (1, 1, 5, 5, 5)]))
    roles = {"label": "failed", "duration": "months", "labels_as_of": date(2026, 7, 20)}
    outcomes = Tables(
        task_of(tables | {"examples": rows}, task="survival", examples=roles)
    ).unchecked_outcomes
    assert outcomes.label.tolist() == [[1, 2], [0, 3], [1, 1], [0, 2], [0, 2]]


def test_survival_fits_durations_of_zero_and_of_a_million(tables):
    months = (
        (tables["examples"]["months"] - 0.3).scatter(range(0, 1_200, 7), 0).scatter(range(1, 1_200, 7), 1e6)
    )
    odd = tables | {"examples": tables["examples"].with_columns(months=months)}
    model, _, test = trained(odd, "survival", label="failed", duration="months")
    assert test["score"].is_finite().all()
    assert figure(model, "concordance") > 0.65


def test_uplift_finds_who_a_treatment_moves(tables):
    model, _, test = trained(tables, "uplift", label="bought", treatment="treated")
    np.testing.assert_allclose(test["score"], test["if_treated"] - test["if_control"])
    assert test.filter(pl.col("asked") > 3_000)["score"].mean() == pytest.approx(0.7, abs=0.15)
    assert test.filter(pl.col("asked") < 2_000)["score"].mean() == pytest.approx(0, abs=0.15)
    assert model.report["arms"][model.shipped]["qini"]["low"] > 0
    assert model.report["treatment"]["looks_random"]


def test_a_treatment_that_was_chosen_is_flagged(tables):
    chosen = tables["examples"].with_columns(
        treated=(pl.col("asked") > 2_000) | (pl.col("customer") % 5 == 0)
    )
    task = task_of(
        tables | {"examples": chosen}, task="uplift", examples={"label": "spend", "treatment": "treated"}
    )
    assert "The treatment does not look random" in str(lf.check(task))


def test_auxiliary_heads_learn_from_rows_whose_label_is_immature(tables):
    """`twin` is the label, known sooner. Only a few rows have the label itself."""
    examples = tables["examples"].with_columns(
        twin="small", label=pl.when(IS_TEST | (pl.col("customer") < 40)).then("small")
    )
    task = task_of(
        tables | {"examples": examples}, examples={"auxiliary": {"twin": "1mo"}}, train={"epochs": 4}
    )
    assert lf.train(task).report["auxiliary"]["twin"] > 0.8


def test_an_auxiliary_label_that_matures_in_the_test_period_is_not_learnt(tables):
    outcomes = Tables(task_of(tables, examples={"auxiliary": {"small": "5mo", "bought": "2y"}})).outcomes
    assert [(~np.isnan(own)).reshape(3, -1).mean(1).tolist() for own in outcomes.auxiliary.T] == [
        [1, 0, 1],
        [0, 0, 1],
    ]


def test_valid_rows_of_the_training_dates_do_not_let_an_auxiliary_label_through(tables):
    split = pl.when(IS_TEST).then(pl.lit("test")).when(pl.col("customer") < 40).then(pl.lit("valid"))
    examples = tables["examples"].with_columns(split=split.otherwise(pl.lit("train")))
    examples = examples.filter((pl.col("customer") > 300) == IS_TEST)
    task = task_of(tables | {"examples": examples}, examples={"split": "split", "auxiliary": {"small": "2y"}})
    assert "The head for small learns nothing" in str(lf.check(task))


def test_outcome_columns_are_never_inputs(tables):
    roles = {
        "label": "failed",
        "duration": "months",
        "auxiliary": {"big": "1mo"},
        "features": ["*e*", "b*", "*s*"],
    }
    inputs = inputs_of(task_of(tables, task="survival", examples=roles)).data.schema.request.tokeniser.fields
    assert not {"failed", "months", "big"} & {field.name for field in inputs}


def changed(column, rows, value):
    return lambda examples: examples.with_columns(examples[column].scatter(rows, value))


SURVIVAL, UPLIFT = {"label": "failed", "duration": "months"}, {"label": "bought", "treatment": "treated"}


@pytest.mark.parametrize(
    ("kind", "roles", "change", "message"),
    [
        ("survival", SURVIVAL, changed("months", [4, 8], -1), r"'months'.*'-1.0' in rows 5, 9\."),
        ("survival", SURVIVAL, changed("months", [4], None), r"'months'.*nothing in row 5\."),
        ("survival", SURVIVAL, changed("failed", range(1_200), False), "'failed'.*0 customers with an event"),
        ("survival", {"label": "failed"}, None, "examples.duration: task: survival needs"),
        (
            "uplift",
            UPLIFT,
            changed("treated", range(1_200), 1),
            "'treated'.*train rows.*0 customers with treatment 0",
        ),
        ("uplift", UPLIFT, changed("treated", [2], 2), r"'treated'.*'2' in row 3\."),
        ("uplift", UPLIFT, changed("treated", [2], None), r"'treated'.*nothing in row 3\."),
        ("multiclass", {"label": "plan"}, changed("plan", [6], "gold"), r"'plan'.*class 'gold' in row 7\."),
        ("multiclass", {"label": "plan"}, changed("plan", [1_100], "gold"), r"class 'gold' in row 1101\."),
        ("multiclass", {"label": "change"}, None, "1,200 classes"),
        ("multilabel", {"label": ["big", "plan"]}, None, r"'plan'.*in rows 1, 2, 3, 4, 5 and 1,195 more"),
        (
            "multilabel",
            {"label": ["big", "small"]},
            changed("small", range(800), False),
            "'small'.*one class only",
        ),
        ("multilabel", {"label": "big"}, None, "takes a list"),
        ("binary", {"label": ["big", "small"]}, None, "takes a list"),
        ("binary", UPLIFT, None, "this key is for task: uplift"),
        ("regression", {"label": "spend"}, changed("spend", [3], np.inf), r"'spend'.*'inf' in row 4\."),
        (
            "regression",
            {"label": "spend"},
            changed("spend", range(1_200), 5),
            "0 customers with another value",
        ),
        ("binary", {"auxiliary": {"plan": "1mo"}}, None, "'plan'.*Labels are 0, 1 or empty"),
    ],
)
def test_labels_that_do_not_fit_are_named(tables, kind, roles, change, message):
    examples = change(tables["examples"]) if change else tables["examples"]
    with pytest.raises(lf.InputError, match=message):
        lf.check(task_of(tables | {"examples": examples}, task=kind, examples=roles))
