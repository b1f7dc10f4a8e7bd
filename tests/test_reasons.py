"""Reasons: that they add up, name the cause, and are the same every time, for any model."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from tables import QUICK, lender, task_of

import ledgerformer as lf
from ledgerformer.simulate import simulate


def few(tables, count=12, **changes):
    return task_of(tables | {"examples": tables["examples"][:: 720 // count]}, **changes)


def require_sums(model, task):
    frame = model.explain(task)
    total = frame["contributions"].list.eval(pl.element().struct["contribution"]).list.sum()
    np.testing.assert_allclose(total, frame["score"] - frame["reference"], atol=1e-6)
    for reasons in frame["reasons"].to_list():
        shares = [reason["contribution"] for reason in reasons]
        assert len({reason["code"] for reason in reasons}) == len(reasons) <= 4
        assert shares == sorted(shares, reverse=True)
        assert all(share > 0 for share in shares)
    return frame


def top(frame, part="code"):
    return frame["reasons"].list.first().struct[part]


@pytest.mark.parametrize(
    "options",
    [
        {"fusion": "none"},
        pytest.param({"encoder": "pragma", "fusion": "joint", "context": 16}, marks=pytest.mark.slow),
        pytest.param({"encoder": "nuformer", "fusion": "late", "context": 48}, marks=pytest.mark.slow),
        {"encoder": "streams", "fusion": "none"},
        {"encoder": "tradeline", "fusion": "none"},
    ],
    ids=str,
)
def test_contributions_and_event_attributions_add_up_for_any_model(tables, options):
    from ledgerformer.explain.events import attribution

    model = lf.train(task_of(tables, model=options))
    frame = require_sums(model, few(tables))
    np.testing.assert_allclose(frame["score"], model.score(few(tables))["score"], atol=1e-5)
    assert frame["reasons"].list.len().max() > 1
    found = attribution(model.predictor, model._encoded(few(tables, 1)), 0)
    shares = np.concatenate(list(found.shares.values()))
    assert shares.sum() == pytest.approx(found.change, abs=0.06 * np.abs(shares).sum())
    assert np.count_nonzero(shares) > 3


@pytest.mark.parametrize(
    ("kind", "roles"),
    [
        ("multiclass", {"label": "band"}),
        ("regression", {"label": "value"}),
        ("uplift", {"treatment": "odd"}),
        ("survival", {"duration": "band"}),
    ],
)
def test_every_task_is_explained_and_monitored(tables, kind, roles):
    columns = {
        "band": pl.col("asked") // 2_000 + 1,
        "value": pl.col("asked") ** 2,
        "odd": pl.col("customer") % 2,
    }
    tables = tables | {"examples": tables["examples"].with_columns(**columns)}
    model = lf.train(task := task_of(tables, task=kind, examples=roles))
    frame = require_sums(model, few(tables, task=kind, examples=roles))
    assert "examples.asked" in frame["reasons"].explode().struct["code"]
    assert model.monitor(task)["matured_rows"] == 720
    assert "Stability by vintage" in model.report.html


def test_a_graph_is_a_reason():
    keys = simulate(900, 8, every_task=True).task_keys("laundering")
    keys["streams"] = {"transfers": keys["streams"]["transfers"]}
    model = lf.train(lf.Task(**keys, train=QUICK))
    keys["examples"]["path"] = keys["examples"]["path"].filter(launders=1)
    frame = require_sums(model, lf.Task(**keys))
    assert top(frame).mode()[0] == "transfers.counterparties"
    assert "come back through other accounts" in top(frame, "text").str.join().item()


@pytest.fixture(scope="module")
def planted():
    """Three causes, each enough for the label: a kind of home, late months, and no pay for two months."""
    rng, own = np.random.default_rng(0), np.arange(900)
    home, cause = rng.choice(["=SUM(A1)", "owns", "rents"], 900, p=[0.1, 0.45, 0.45]), rng.integers(0, 8, 900)
    ends = [date(2026, month + 1, 1) - timedelta(1) for month in range(1, 7)]
    lines = [
        (c, 2 * c + a, end, "late" if cause[c] == a == 0 and end.month in (2, 3) else "paid")
        for c in own
        for a in (0, 1)
        for end in ends
    ]
    pay = [
        (c, datetime(2026, 1, 2, 9) + timedelta(14 * at), rng.normal(900, 90))
        for c in own
        for at in range(9 if cause[c] == 1 else 13)
    ]
    examples = pl.DataFrame({"customer": own, "as_of": date(2026, 7, 1), "home": home, "cause": cause})
    examples = examples.with_columns(label=((home == "=SUM(A1)") | (cause < 2)) ^ (rng.random(900) < 0.03))
    roles = {"key": "customer", "time": "time"}
    streams = {
        "statements": lf.Stream(
            pl.DataFrame(lines, ["customer", "account", "time", "status"], orient="row"),
            **roles,
            account="account",
        ),
        "deposits": lf.Stream(pl.DataFrame(pay, ["customer", "time", "amount"], orient="row"), **roles),
    }

    def task(*conditions):
        rows = examples.filter(True, *conditions)
        return lf.Task(
            streams=streams,
            examples=lf.Examples(rows, key="customer", time="as_of", label="label", features="home"),
            train=QUICK,
        )

    return lf.train(task()), task


ORDINARY = pl.col("home") != "=SUM(A1)"
LATE, UNPAID, HOME = (
    (ORDINARY, pl.col("cause") == 0),
    (ORDINARY, pl.col("cause") == 1),
    (~ORDINARY, pl.col("cause") > 1),
)


@pytest.mark.parametrize(
    ("who", "code", "text"),
    [
        (
            LATE,
            "statements.status",
            "Status “late” in 2 of 12 statements, on one account, latest March 2026.",
        ),
        (UNPAID, "deposits.absence", "No deposits for 67 days, where 11 days is typical."),
        (HOME, "examples.home", "Home is =sum(a1), where "),
    ],
)
def test_a_planted_cause_is_the_top_reason_with_its_evidence(planted, who, code, text):
    frame = planted[0].explain(planted[1](*who))
    assert (top(frame) == code).all()
    assert top(frame, "text").str.starts_with(text).all()


def test_a_cause_that_only_the_network_sees_is_the_top_reason():
    rng, own = np.random.default_rng(0), np.arange(1_000)
    label, hours = rng.random(1_000) < 0.3, rng.integers(200, 2_000, 1_000)

    def stream(hours):
        rows = pl.DataFrame({"customer": own, "amount": rng.lognormal(3, 1, 1_000)})
        return lf.Stream(
            rows.with_columns(time=datetime(2026, 1, 1) + pl.duration(minutes=pl.Series(60 * hours))),
            key="customer",
            time="time",
        )

    examples = pl.DataFrame(
        {"customer": own, "as_of": date(2026, 7, 1), "label": label, "asked": rng.random(1_000)}
    )
    task = lf.Task(
        streams={
            "pay": stream(hours),
            "cash": stream(hours + np.where(label, 1, 400 * rng.choice([-1, 1], 1_000))),
        },
        examples=lf.Examples(examples, key="customer", time="as_of", label="label", features="asked"),
        model={"fusion": "none"},
        train={"epochs": 8, "folds": 2},
    )
    frame = lf.train(task).explain(task).filter(label)
    assert (top(frame, "field") == "(timing)").mean() > 0.95


def test_the_same_input_gives_the_same_reasons(model, tables, tmp_path):
    model.save(tmp_path / "model")
    expected = model.explain(few(tables, 24))["reasons"][5].struct.unnest()
    alone = {name: rows.reverse() for name, rows in tables.items()} | {
        "examples": tables["examples"][150:151].to_pandas()
    }
    found = pl.DataFrame(list(lf.Model.load(tmp_path / "model").explain(task_of(alone))["reasons"].iloc[0]))
    assert found.drop("contribution").equals(expected.drop("contribution"))
    np.testing.assert_allclose(found["contribution"], expected["contribution"], atol=1e-5)


def test_a_new_customer_empty_streams_and_no_examples_are_explained(model, tables):
    new = tables | {
        "examples": tables["examples"][:2].with_columns(customer=pl.Series([9_000, 3]), asked=4_900)
    }
    for changed in (new, new | {"payments": tables["payments"].clear()}):
        assert require_sums(model, task_of(changed))["reasons"].list.len().min() > 0
        assert model.page(task_of(changed), 0).html.count("<svg") == 0
    assert model.explain(task_of(tables | {"examples": tables["examples"].clear()})).columns[2:4] == [
        "score",
        "reasons",
    ]


def test_the_reference_can_be_those_near_the_cut_off(model, tables):
    near = lf.train(task_of(tables, policy={"reference": "cut_off", "approval_rate": 0.9}))
    assert (
        near.explain(few(tables))["reference"].mean() > model.explain(few(tables))["reference"].mean() + 0.1
    )


def test_the_reference_holds_no_figure_of_a_customer():
    tables = lender(60)
    stored = repr(lf.train(task_of(tables)).record["reference"])
    assert not any(
        f" {value}," in stored
        for value in [*tables["payments"]["amount"].drop_nulls(), *tables["profile"]["income"]]
        if value % 1 and value > 100
    )


def test_a_catalogue_gives_the_lenders_codes_and_words(planted, tmp_path):
    (path := tmp_path / "reasons.yaml").write_text(
        "language: ko\nnames: {statements: 명세서, statements.status: 상태, statements.status=late: 연체}\n"
        "reasons:\n  statements.status: {code: '14'}\n"
        "  deposits: {code: R2, text: '소득 불안정. {evidence}'}\n",
        encoding="utf-8",
    )
    late, unpaid = (planted[0].explain(planted[1](*who), catalogue=path) for who in (LATE, UNPAID))
    assert top(late)[0] == "14"
    assert top(late, "text")[0] == "명세서 12건 중 2건의 상태 값이 ‘연체’입니다(계좌 1개, 최근: 2026년 3월)."  # noqa: RUF001
    assert top(unpaid, "text")[0].startswith("소득 불안정. 67일 동안")
    parts = unpaid["contributions"][0].struct.unnest().filter(stream="deposits")
    assert top(unpaid, "contribution")[0] == pytest.approx(parts["contribution"].sum())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("reasons: {statments.status: {code: A}}", "Did you mean 'statements.status'"),
        ("sentences: {absence: 'No pay for {weeks}'}", "nothing fills {weeks}"),
        ("reasons: {deposits: {code: 014}}", "in quotes"),
        ("names: {statements.status=laet: x}", "Did you mean 'late'"),
        ("months: [one]", "months"),
        ("- a list", "expected keys"),
    ],
)
def test_a_mistake_in_a_catalogue_is_named(planted, tmp_path, text, message):
    (tmp_path / "reasons.yaml").write_text(text)
    with pytest.raises(lf.InputError, match=message):
        planted[0].explain(planted[1](), catalogue=tmp_path / "reasons.yaml")


def test_a_value_that_looks_like_a_formula_stays_text_in_a_csv(planted, tmp_path):
    (tmp_path / "reasons.yaml").write_text("sentences: {value: '{value}'}")
    planted[0].explain(planted[1](*HOME), catalogue=tmp_path / "reasons.yaml", out=tmp_path / "reasons.csv")
    assert pl.read_csv(tmp_path / "reasons.csv")["reason_1_text"].unique().to_list() == ["'=sum(a1)"]


def test_permutation_importance_finds_the_three_causes(planted):
    table = planted[0].importance(planted[1]())
    clear = {
        (stream, field)
        for stream, field in table.filter(pl.col("importance") > 0.04).select("stream", "field").rows()
    }
    assert clear == {("statements", None), ("statements", "status"), ("deposits", None), ("examples", "home")}


def test_a_special_code_and_a_look_back_are_named_in_the_evidence(tables):
    coded = pl.col("customer") % 4 == 0
    payments = tables["payments"].with_columns(amount=pl.when(coded).then(-99).otherwise("amount"))
    changed = tables | {"payments": payments, "examples": tables["examples"].with_columns(label=coded)}
    task = task_of(changed, payments={"special": {"amount": [-99]}, "lookback": "26w"})
    texts = top(lf.train(task).explain(task).filter(coded), "text")
    assert texts.str.contains(r"^Amount “-99” in \d+ of .* Only the last 182 days count\.$").mean() > 0.9
