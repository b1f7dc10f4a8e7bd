"""The validator's sections of the report, against figures worked out from the scores that users get."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score
from tables import CUT_OFFS, task_of

import ledgerformer as lf
from ledgerformer.evaluate.policy import Lending
from ledgerformer.evaluate.stability import periods_of, psi


@pytest.fixture(scope="module")
def judged(validated):
    model, task, examples, profile = validated
    rows = examples.with_columns(model.score(task)["score"]).join(profile, on="customer")
    return model.report, rows.filter(as_of=CUT_OFFS[-1])


def test_the_champion_stands_beside_the_arms(judged):
    report, test = judged[0], judged[1].drop_nulls("label")
    auc = roc_auc_score(test["label"], -test["bureau"].fill_null(0))
    assert report["arms"]["champion"]["roc_auc"]["value"] == pytest.approx(auc)
    assert report["arms"]["champion"]["brier"]["value"] is None
    assert report["champion"]["lift"]["roc_auc"]["value"] == pytest.approx(
        roc_auc_score(test["label"], test["score"]) - auc
    )
    assert report["champion"]["unscored"] == test["bureau"].null_count()
    assert "champion" in report["summary"][0]


def test_an_older_model_can_be_the_champion(model, tables, tmp_path):
    model.save(tmp_path / "old")
    report = lf.train(task_of(tables, examples={"champion": tmp_path / "old"}, train={"seed": 1})).report
    for metric in ("roc_auc", "brier"):
        assert report["arms"]["champion"][metric]["value"] == pytest.approx(
            model.report["arms"][model.shipped][metric]["value"]
        )


def test_segments_and_protected_groups_match_their_own_rows(judged):
    report, test = judged[0], judged[1].drop_nulls("label")
    for section, column in (("segments", "channel"), ("fairness", "sex")):
        for (name,), own in test.group_by(column):
            found = report[section][column][name.lower()]
            assert found["arms"][report["shipped"]]["value"] == pytest.approx(
                roc_auc_score(own["label"], own["score"])
            )
            assert (found["base_rate"], found["mean_score"]) == pytest.approx(
                (own["label"].mean(), own["score"].mean())
            )
    assert len(report["segments"]["income"]) == 5
    assert (
        report["vintages"][-1]["arms"][report["shipped"]]["value"]
        == report["arms"][report["shipped"]]["roc_auc"]["value"]
    )


def test_approval_ratios_count_the_unlabelled_too(judged):
    report, test = judged
    rates = dict(
        test.with_columns(yes=pl.col("score").rank() <= 0.7 * len(test))
        .group_by("sex")
        .agg(pl.mean("yes"))
        .rows()
    )
    found = {name: own["approval_ratio"] for name, own in report["fairness"]["sex"].items()}
    assert found == pytest.approx(
        {name: rate / max(rates.values()) for name, rate in rates.items()}, abs=0.01
    )


def test_declined_applicants_are_shown_to_lie_outside(judged):
    unseen = judged[0]["unseen"]
    assert unseen["declined"]
    assert unseen["roc_auc"]["value"] > 0.95
    assert unseen["unlike_share"] > 0.7


def test_thin_files_are_the_shortest_fifth_of_the_judged(model):
    assert 240 / 5 <= model.report["segments"]["(file)"]["thin"]["rows"] < 240 / 3  # with those that tie


def test_a_group_that_is_mostly_declined_keeps_its_approval_ratio(tables):
    poor = tables["profile"]["income"] < tables["profile"]["income"].quantile(0.12)
    profile = tables["profile"].with_columns(sex=np.where(poor, "x", "y"))
    declined = pl.col("customer").is_in(poor.arg_true()[5:].to_list()) & (pl.col("as_of") == CUT_OFFS[-1])
    examples = tables["examples"].with_columns(label=pl.when(~declined).then("label"))
    report = lf.train(task_of(tables | {"profile": profile, "examples": examples})).report
    assert report["fairness"]["sex"]["x"]["approval_ratio"] < 0.8
    assert "under four fifths" in str(report)
    assert "Too few have a label" in report.html


def test_lending_figures_match_a_worked_example():
    label, exposure = np.array([0, 0, 1, 0, 1, 1.0]), np.array([10, 10, 30, 10, 10, 10.0])
    risks = {"new": np.array([1, 2, 5, 3, 4, 6]), "old": np.array([1, 2, 3, 6, 4, 4])}
    found = Lending(label, np.ones(6), exposure, np.arange(6), risks).figures(0.5, "new", "old", 0)
    assert [found["arms"]["old"][name]["value"] for name in ("bad_rate", "loss_rate")] == pytest.approx(
        [1 / 3, 0.6]
    )
    swaps = {name: (own["share"] * 6, own["bad_rate"]) for name, own in found["swap_sets"].items()}
    assert swaps == {"both": (2, 0), "swapped_in": (1, 0), "swapped_out": (1, 1), "neither": (2, 1)}
    look = found["second_look"][-1]  # half of three declines: the good one, and half of a bad one
    assert (look["book"]["share"], look["book"]["bad_rate"]) == pytest.approx((0.75, 1.5 / 4.5))
    assert (look["added"]["bad_rate"], look["incumbent_added"]["bad_rate"]) == pytest.approx((1 / 3, 1))


def test_psi_and_periods_match_worked_examples():
    assert psi(np.array([50, 50, 0]), np.array([20, 80, 0])) == pytest.approx(0.3 * np.log(4))
    time = np.array(["2026-03-31T20:00"], "M8[us]").astype(np.int64)
    names = [
        periods_of(time, "Asia/Seoul", every)[0][0] for every in ("day", "week", "month", "quarter", "year")
    ]
    assert names == ["2026-04-01", "2026-03-30", "2026-04", "2026-Q2", "2026"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"segments": "incom"}, "Did you mean 'income'"),
        ({"champion": {"column": "asked"}}, "higher: safer or riskier"),
        ({"champion": {"column": "sex", "higher": "safer"}}, "is not a number"),
        ({"approved": "asked", "features": []}, "It is 0, 1 or empty"),
    ],
)
def test_a_column_for_the_report_is_checked_before_training(tables, keys, message):
    with pytest.raises(lf.InputError, match=message):
        lf.check(task_of(tables, examples=keys))
