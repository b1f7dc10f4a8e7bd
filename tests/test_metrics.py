"""Each metric against scikit-learn, SciPy, or a slow and obvious version."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from ledgerformer.evaluate.metrics import compare
from ledgerformer.evaluate.tasks import JUDGES
from ledgerformer.model.survival import at_horizon, event_chance
from ledgerformer.model.targets import Target
from ledgerformer.spec.task import Policy


def measure(task, label, score, **target):
    label, score = (np.asarray(own, float).reshape(len(own), -1) for own in (label, score))
    judge = JUDGES[task](
        Target(task, **target), Policy(precision=0.7, alert_rate=0.2), label, np.ones(len(label))
    )
    return judge.measure(score)


@pytest.mark.parametrize("seed", range(5))
def test_binary_metrics_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    score, weight = rng.random(300).round(1 + seed), rng.integers(0, 4, 300).astype(float)
    label = (rng.random(300) < score).astype(float)
    alarms, recall, _ = metrics.roc_curve(label, score, sample_weight=weight)
    precisions, recalls, _ = metrics.precision_recall_curve(label, score, sample_weight=weight)
    flagged = alarms * (weight @ (1 - label)) + recall * (weight @ label)
    expected = [
        metrics.roc_auc_score(label, score, sample_weight=weight),
        metrics.average_precision_score(label, score, sample_weight=weight),
        np.abs(recall - alarms).max(),
        metrics.brier_score_loss(label, score, sample_weight=weight),
        recalls[precisions >= 0.7].max(),
        *np.interp([0.2 * weight.sum(), 0.1 * weight.sum()], flagged, recall),
    ]
    assert list(measure("binary", label, score)(weight).values()) == pytest.approx(expected)


def test_intervals_are_paired_and_count_a_customer_once():
    rng = np.random.default_rng(0)
    score = rng.random(200)
    label = (rng.random(200) < score).astype(float)

    def figures(copies):
        rows = np.repeat(np.arange(200), copies)
        measures = {
            arm: measure("binary", label[rows], score[rows] ** power) for arm, power in (("a", 1), ("b", 2))
        }
        return compare(measures, np.ones(len(rows)), rows, "a", 0)

    assert figures(10)["arms"]["a"]["roc_auc"] == pytest.approx(figures(1)["arms"]["a"]["roc_auc"])
    assert figures(1)["lift"]["b"]["roc_auc"] == pytest.approx({"value": 0, "low": 0, "high": 0})


def test_a_weight_counts_as_copies_in_spearman():
    rng = np.random.default_rng(0)
    (label, noise), copies = rng.integers(0, 6, (2, 80)), rng.integers(0, 3, 80)
    expected = stats.spearmanr(np.repeat(label, copies), np.repeat(label + noise, copies)).statistic
    assert measure("regression", label, label + noise)(copies * 1.0)["spearman"] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(3))
def test_survival_metrics_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    event, duration, score = rng.integers(0, 2, 90), rng.integers(1, 7, 90), rng.integers(1, 9, 90) / 10
    first = (event[:, None] == 1) & (
        (duration[:, None] < duration) | ((duration[:, None] == duration) & (event == 0))
    )
    expected = ((score[:, None] > score) + (score[:, None] == score) / 2)[first].mean()
    found = measure("survival", np.column_stack([event, duration]), score, horizon="6mo")(np.ones(90))
    assert found["concordance"] == pytest.approx(expected)
    curve = stats.ecdf(stats.CensoredData.right_censored(duration, event == 0)).cdf.evaluate(range(8))
    assert event_chance(event, duration, np.ones(90), np.arange(8)) == pytest.approx(curve)
    assert np.average(event, weights=at_horizon(event, duration, np.ones(90), 6)) == pytest.approx(curve[6])


def test_uplift_metrics_match_a_worked_example():
    """The better half gains 1 from the treatment, and the rest nothing."""
    label = [[np.nan, 1], [0, np.nan], [np.nan, 1], [1, np.nan]]
    found = measure("uplift", label, [[0, 0.9], [0, 0.9], [0.5, 0.5], [0.5, 0.5]])(np.ones(4))
    assert found == pytest.approx({"qini": 0.375 - 0.25, "auuc": 0.375, "uplift_at_30": 1, "effect": 0.5})


def test_precision_and_recall_at_k_leave_out_unknown_labels():
    label, score = [[1, 0, 1], [0, np.nan, 1]], [[0.9, 0.8, 0.1], [0.1, 0.9, 0.5]]
    found = measure("multilabel", label, score, top_k=2)(np.ones(2))
    assert (found["precision_at_k"], found["recall_at_k"]) == pytest.approx((2 / 3, 2 / 3))
