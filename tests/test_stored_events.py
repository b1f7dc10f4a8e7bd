"""Posted events count once and are never lost, through refreshes and changes of model."""

import json
import shutil
from datetime import date, datetime
from pathlib import Path

import polars as pl
import pytest
from served import shipping
from tables import lender, task_of

import ledgerformer as lf
from ledgerformer.serving.values import Refusal

TABLES = lender(60)
ROW = {
    "customer": 900,
    "time": datetime(2026, 3, 1, 9),
    "amount": 5.0,
    "type": "cash",
    "merchant": "book nook",
}


def having(*rows, **changes):
    payments = pl.concat([TABLES["payments"], *(pl.DataFrame([row]) for row in rows)], how="diagonal_relaxed")
    return task_of(TABLES | {"payments": payments}, **changes)


def count(scorer, stream="payments"):
    return scorer.score(900, features={"asked": 1})["history"][stream]


@pytest.fixture(scope="module")
def new():
    return shipping(lf.train(having()), "trees")


@pytest.fixture(scope="module")
def old():
    """It reads neither the amount nor the type."""
    return shipping(lf.train(having(payments={"ignore": ["amount", "type"]})), "trees")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("ignored", [[], ["amount", "type"]])
def test_a_model_that_reads_more_finds_the_posted_events_in_the_tables(old, new, store, ignored):
    lf.refresh(old, having(payments={"ignore": ignored}), store)
    rows = [ROW, ROW | {"type": "card"}, ROW | {"time": datetime(2026, 3, 2, 9)}]
    lf.Scorer(old, store).add({"payments": rows})
    for _ in range(3):
        lf.refresh(new, having(*rows[:2]), store)
        assert count(lf.Scorer(new, store)) == 3


def test_a_value_that_only_the_old_model_could_take_blocks_nothing(old, new, store):
    lf.refresh(old, having(), store)
    running = lf.Scorer(old, store)
    running.add({"payments": [ROW | {"amount": "5.0"}, ROW | {"amount": "unknown"}]})
    assert lf.refresh(new, having(ROW), store).absorbed == 1
    running.add({"payments": [ROW | {"amount": "unknown"}]})
    assert count(lf.Scorer(new, store)) == 3


def test_a_refresh_that_would_lose_events_is_refused(new, store):
    lf.refresh(new, having(), store, "2026-02-01")
    scorer = lf.Scorer(new, store)
    scorer.add({"payments": [ROW]})
    assert lf.refresh(new, having(ROW), store, "2026-04-01").absorbed == 1
    with pytest.raises(lf.InputError, match="an earlier --as-of would lose them"):
        lf.refresh(new, having(ROW), store, "2026-02-01")
    with pytest.raises(lf.InputError, match="has no rows, and had some"):
        lf.refresh(new, task_of(TABLES | {"payments": TABLES["payments"].clear()}), store)
    assert count(scorer) == 1


def test_an_erasure_holds_from_the_start_of_a_refresh(new, store):
    lf.refresh(new, having(ROW), store)
    scorer = lf.Scorer(new, store)
    lf.refresh(new, having(ROW), store, progress=lambda stage, done: stage == "Reading" and scorer.erase(900))
    assert count(scorer) == 0


def test_ids_are_read_as_the_table_spells_them(store):
    statements = TABLES["statements"].with_columns(id=pl.int_range(pl.len()).cast(pl.String).str.zfill(6))
    statements = statements.with_columns(known=pl.lit(None, pl.Datetime("us")), line=1)
    roles = {"id": "id", "known_at": "known", "sequence": "line"}
    task = task_of(TABLES | {"statements": statements}, statements=roles)
    model, row = (
        shipping(lf.train(task), "trees"),
        {"customer": 900, "day": date(2026, 3, 31), "status": "late"},
    )
    lf.refresh(model, task, store)
    scorer = lf.Scorer(model, store)
    scorer.add({"statements": [row | {"id": "000007"}]})
    for changes, status, field in [
        ({"idd": "000007"}, 422, ".id"),
        ({"id": 7}, 422, ".id"),
        ({"id": "a", "line": "3"}, 422, ".line"),
        ({"id": "a", "day": "2026-03-31+09:00"}, 422, ".day"),
        ({"id": "000007", "known": "2026-03-31T00:00:00", "status": "current"}, 409, ""),
    ]:
        with pytest.raises(Refusal) as refusal:
            scorer.add({"statements": [row | changes]})
        assert (refusal.value.status, refusal.value.field) == (status, f"events.statements[0]{field}")
    assert count(scorer, "statements") == 1


@pytest.mark.parametrize(("keys", "cause"), [(["A", "a"], "letter case"), (["07", "7"], "leading zeros")])
def test_keys_that_the_service_could_mistake_are_refused(new, store, keys, cause):
    payments = pl.DataFrame([ROW | {"customer": key} for key in keys[: 1 + (cause == "leading zeros")]])
    profile = TABLES["profile"].head(1).with_columns(customer=pl.lit(keys[1]))
    with pytest.raises(lf.InputError, match=cause):
        lf.refresh(new, task_of(TABLES | {"payments": payments, "profile": profile}), store)


def test_a_store_of_format_1_opens_whole(store):
    stored = Path(__file__).parent / "stored"
    shutil.copytree(stored / "store-1", store)
    model, expected = (
        shipping(lf.Model.load(stored / "model-1")),
        json.loads((stored / "expected.json").read_text()),
    )
    scorer = lf.Scorer(model, store)
    assert scorer.add({"payments": [ROW | {"id": "a"}]}) == {"stored": 0, "repeated": 1}
    scores = [scorer.score(key, "2026-11-01", features={"asked": 900})["score"] for key in (0, 1, 900)]
    assert scores == pytest.approx(expected["store"], abs=1e-5)
    assert lf.refresh(model, having(), store).kept == 1
