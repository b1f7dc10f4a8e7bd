"""Credit reports in each form that bureaus send, their aggregates, and the `tradeline` encoder."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from tables import QUICK, dataset, inputs_of, seen

import ledgerformer as lf
from ledgerformer.spec.task import PretrainOptions

ENDS = [date(2026, month + 1, 1) - timedelta(1) for month in range(9, 0, -1)]  # newest first
AS_OF = date(2026, 10, 1)


def report(histories):
    """One row per account, from each customer's status strings."""
    rows = [
        (own, 10 * own + at, text) for own, texts in enumerate(histories) for at, text in enumerate(texts)
    ]
    return pl.DataFrame(rows, ["customer", "account", "months"], orient="row").with_columns(
        time=ENDS[0], limit=100.0 * pl.col("months").str.len_chars()
    )


def monthly(accounts):
    rows = [
        row | {"time": end, "status": status}
        for row in accounts.to_dicts()
        for end, status in zip(ENDS, row["months"], strict=False)
    ]
    return pl.DataFrame(rows).drop("months")


def task_of(rows, examples, model=None, **stream):
    return lf.Task(
        streams={
            "lines": lf.Stream(rows, **{"key": "customer", "time": "time", "account": "account"} | stream)
        },
        examples=lf.Examples(examples, key="customer", time="as_of", label="label", id="loan"),
        model=model or {"encoder": "tradeline"},
        train=QUICK | {"epochs": 6},
    )


def decisions(count, label=0):
    return pl.DataFrame({"customer": range(count), "as_of": AS_OF, "label": label}).with_columns(
        loan=pl.format("L{}", "customer")
    )


@pytest.fixture(scope="module")
def bureau():
    """The label is whether two accounts, and not one, were late."""
    rng = np.random.default_rng(0)
    histories = [
        [
            "".join(rng.choice(["C", "L"], rng.integers(4, 10), p=[0.9, 0.1]))
            for _ in range(rng.integers(1, 5))
        ]
        for _ in range(600)
    ]
    return report(histories), decisions(600, [sum("L" in text for text in own) > 1 for own in histories])


@pytest.fixture(scope="module")
def model(bureau):
    return lf.train(task_of(monthly(bureau[0]), bureau[1]))


def scores(model, *tables, **stream):
    return model.score(task_of(*tables, **stream), arm="hybrid")["score"].to_numpy()


def test_both_arms_learn_how_many_accounts_were_late(model):
    assert model.report["arms"]["trees"]["roc_auc"]["value"] > 0.99
    assert model.report["arms"]["network"]["roc_auc"]["value"] > 0.85


def letters(accounts):
    return pl.col("months").str.extract_all(".")


FORMS = {
    "string": lambda rows: (rows, {"history": {"status": "months"}}),
    "oldest first": lambda rows: (
        rows.with_columns(pl.col("months").str.reverse()),
        {"history": {"status": "months"}, "history_order": "oldest_first"},
    ),
    "separated": lambda rows: (
        rows.with_columns(letters(rows).list.join("|")),
        {"history": {"status": "months"}, "history_split": "|"},
    ),
    "padded": lambda rows: (
        rows.with_columns(pl.col("months").str.replace_all("(.)", "  $1")),
        {"history": {"status": "months"}, "history_split": 3},
    ),
    "wide": lambda rows: (
        rows.with_columns(
            letters(rows).list.get(at, null_on_oob=True).alias(f"M{at + 5}") for at in reversed(range(9))
        ).drop("months"),
        {"history": {"status": "m*"}},
    ),
    "reported twice": lambda rows: (
        pl.concat(
            [
                rows,
                rows.with_columns(time=ENDS[1], months=pl.col("months").str.slice(1).str.replace("C", "L")),
            ]
        ),
        {"history": {"status": "months"}},
    ),
    "pulled again": lambda rows: (
        pl.concat(
            rows.with_columns(pulled=day, months=text)
            for day, text in ((ENDS[2], pl.lit("LL")), (ENDS[0], "months"), (AS_OF, pl.lit("LLL")))
        ).with_columns(time="pulled"),
        {"history": {"status": "months"}, "snapshot": "pulled"},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_report_gives_the_same_scores(model, bureau, form):
    rows, keys = FORMS[form](bureau[0])
    expected = scores(model, monthly(bureau[0]), bureau[1])
    np.testing.assert_allclose(scores(model, rows, bureau[1], **keys), expected, atol=1e-6)


def test_the_months_in_a_status_string_are_not_known_before_its_row(model, bureau):
    early, keys = bureau[1].with_columns(as_of=ENDS[0]), {"history": {"status": "months"}}
    np.testing.assert_array_equal(
        *(scores(model, rows, early, **keys) for rows in (bureau[0], bureau[0].clear()))
    )


@pytest.mark.parametrize(
    ("months", "message"), [("C,L,C", "history_split"), (1001, "must be text"), ("C" * 601, "more than 600")]
)
def test_a_status_string_that_could_be_misread_is_refused(bureau, months, message):
    with pytest.raises(lf.InputError, match=message):
        lf.check(
            task_of(bureau[0].with_columns(months=pl.lit(months)), bureau[1], history={"status": "months"})
        )


def test_where_and_when_months_were_late_matters_and_the_order_of_accounts_does_not(model):
    clean = "C" * 9
    histories = [["CCCCCLLCC", clean], ["LCCCCCCCC"] * 2, [clean, "CCCCCLLCC"], ["CCCCCLCCC", "CCCCCCLCC"]]
    vectors = model.embed(task_of(monthly(report(histories)), decisions(4)))["embedding"].to_numpy()
    np.testing.assert_allclose(vectors[0], vectors[2], atol=1e-5)
    assert min(np.abs(vectors[0] - vectors[other]).max() for other in (1, 3)) > 1e-3


def test_renaming_accounts_changes_no_score(model, bureau):
    rows = monthly(bureau[0])
    renamed = rows.with_columns(pl.col("account").hash()).reverse()
    np.testing.assert_allclose(scores(model, renamed, bureau[1]), scores(model, rows, bureau[1]), atol=1e-6)


def test_account_aggregates_match_a_slow_reference(bureau):
    inputs = inputs_of(task_of(monthly(bureau[0]), bureau[1]))
    place = {feature.name.removeprefix("lines."): at for at, feature in enumerate(inputs.aggregates.features)}
    for (customer,), own in bureau[0].group_by("customer"):
        texts = own["months"].to_list()
        newest = "".join(text for text in texts if len(text) == min(map(len, texts)))
        expected = {
            "status=l.accounts.all": sum("L" in text for text in texts),
            "status=l.worst_account": max(text.count("L") for text in texts),
            "status=l.newest_account": newest.count("L") / len(newest),
            "status=l.count.last": sum(text[0] == "L" for text in texts),
            "limit.worst_account": 100 * max(map(len, texts)) ** 2,
        }
        assert {name: inputs.matrix[customer, place[name]] for name in expected} == pytest.approx(expected)


def test_attached_rows_are_seen_whole_and_by_their_own_example_only():
    examples = pl.DataFrame(
        {"customer": 1, "loan": ["a", "b", "c"], "as_of": [datetime(2026, 5, d, 9) for d in (1, 9, 20)]}
    )
    times = [
        datetime(2026, 5, 1, 9, 2),
        datetime(2026, 1, 1),
        datetime(2026, 5, 9, 9),
        datetime(2026, 5, 9, 10),
    ]
    rows = pl.DataFrame({"loan": list("aabb"), "time": times, "amount": [1.0, 2, 3, 4], "line": [1, 2, 1, 1]})
    keys = {"examples_keys": {"id": "loan"}, "key": "loan", "attached": True}
    assert seen(rows, examples, id="line", **keys) == [[2, 1], [4], []]
    assert list(map(sorted, seen(rows.drop("time"), examples, time=None, **keys))) == [[1, 2], [3, 4], []]
    with pytest.raises(lf.InputError, match=r"rows 1, 3\. Attached rows"):
        seen(rows, examples.with_columns(loan=pl.Series(list("aba"))), **keys)


@pytest.mark.parametrize("encoder", ["tradeline", "timeline", pytest.param("pragma", marks=pytest.mark.slow)])
def test_a_report_that_is_fetched_for_the_decision_is_flagged_until_it_is_attached(bureau, encoder):
    rows = bureau[0].with_columns(time=datetime(2026, 10, 1, 0, 3), loan=pl.format("L{}", "customer"))
    keys = {"history": {"status": "months"}, "model": {"encoder": encoder, "context": 16}}
    examples = bureau[1].with_columns(asked=pl.col("customer") % 7)
    plain = task_of(rows, examples, **keys)
    plain = plain.model_copy(update={"examples": plain.examples.model_copy(update={"features": ["asked"]})})
    assert "set streams.lines.attached" in str(lf.check(plain))
    report = lf.train(task_of(rows.drop("customer"), examples, key="loan", attached=True, **keys)).report
    assert "attached" not in str(report)
    assert report["arms"]["network"]["roc_auc"]["value"] > 0.7


def test_an_attached_row_that_is_restated_long_after_keeps_its_first_value():
    examples = pl.DataFrame({"customer": 1, "loan": ["a"], "as_of": datetime(2026, 5, 1, 9)})
    known = [datetime(2026, 5, 1, 10), datetime(2027, 2, 1, 10)]
    rows = pl.DataFrame({"loan": "a", "time": known[0], "amount": [1.5, 999.5], "line": 1, "known": known})
    keys = {"examples_keys": {"id": "loan"}, "key": "loan", "attached": True}
    assert seen(rows, examples, id="line", known_at="known", **keys) == [[1.5]]
    assert seen(rows, examples, snapshot="known", **keys) == [[1.5]]


def test_one_customers_many_applications_put_no_name_in_the_vocabulary():
    examples = decisions(160).with_columns(pl.col("customer") // 8)
    rows = examples.select("loan", time="as_of", account=1, name=pl.format("person{}x", "customer"))
    assert "person" not in repr(dataset(task_of(rows, examples, key="loan", attached=True)).schema)


def test_an_account_without_a_status_string_is_one_row_without_a_status(model, bureau):
    blank, keys = bureau[0].with_columns(months=pl.lit("")), {"history": {"status": "months"}}
    for empty in (pl.lit(None, pl.String), pl.lit(np.nan)):
        found = scores(model, blank.with_columns(months=empty), bureau[1], **keys)
        np.testing.assert_array_equal(found, scores(model, blank, bureau[1], **keys))


def test_the_streams_encoder_reads_a_report_that_came_within_its_lag(bureau):
    keys = {"history": {"status": "months"}, "model": {"encoder": "streams"}}
    base = lf.pretrain(
        task_of(monthly(bureau[0]), bureau[1], model=keys["model"]).model_copy(
            update={"examples": None, "pretrain": PretrainOptions(steps=2)}
        )
    )
    vectors = base.embed(task_of(report([["C" * 9], ["C" + "L" * 8]]), decisions(2), **keys))[
        "embedding"
    ].to_numpy()
    assert np.abs(vectors[0] - vectors[1]).max() > 0.01
