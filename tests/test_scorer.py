"""Served scores against batch scores, whatever the order of events, refreshes and requests."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from served import BUSY, END, asking, free_port, redis_server, shipping, shop, shop_task
from tables import QUICK, lender, linked

import ledgerformer as lf
from ledgerformer.model.batches.timeline import TimelineBatcher
from ledgerformer.serving import states
from ledgerformer.serving.generations import Building
from ledgerformer.serving.values import Refusal

STREAMS = {"payments": "known", "statements": "day", "verdicts": "time"}  # with when their rows arrive
APRIL = datetime(2026, 4, 1)
PAYMENT = {
    "customer": 0,
    "time": "2026-03-30T10:00:00",
    "amount": 9e3,
    "type": "cash",
    "merchant": "fuel stop",
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(states, "BLOCK_EVENTS", 8)


def before(tables, moment):
    return tables | {name: tables[name].filter(pl.col(own) < moment) for name, own in STREAMS.items()}


def examples_of(customers, moments):
    examples = pl.DataFrame({"customer": customers, "as_of": moments})
    return examples.with_columns(asked=pl.col("customer") * 40 + 100, terminal=pl.col("customer") % 7)


def assert_agree(model, scorer, tables, examples, /, **keys):
    batch = model.score(shop_task(tables | {"examples": examples}, **keys))["score"]
    served = [scorer.score(**asking(example))["score"] for example in examples.to_dicts()]
    np.testing.assert_allclose(served, batch, rtol=0, atol=1e-5)


def interleave(model, tables, store, seed, /, steps=30, **keys):
    """Rows are posted out of order, and the tables catch up now and then with most of them."""
    rng, scorer = np.random.default_rng(seed), lf.Scorer(model, store)
    jitter = {name: rng.choice([0, 0, 0, 0, 0, 0, 3, 40], len(tables[name])) for name in STREAMS}
    sent = {
        name: tables[name][own].cast(pl.Datetime("us")).to_numpy() + jitter[name] * np.timedelta64(1, "D")
        for name, own in STREAMS.items()
    }
    held = {name: (tables[name][own] < APRIL).to_numpy(writable=True) for name, own in STREAMS.items()}
    warehoused = {name: own | (rng.random(len(own)) < 0.9) for name, own in held.items()}
    since = APRIL
    for now in pl.datetime_range(APRIL, END, (END - APRIL) / steps, closed="right", eager=True):
        for name in STREAMS:
            due = ~held[name] & (sent[name] < np.datetime64(now))
            for rows in np.array_split(rng.permutation(np.flatnonzero(due)), 3):
                assert scorer.add({name: tables[name][rows].to_dicts()})["stored"] == len(rows)
            held[name] |= due
        if rng.random() < 0.15:
            files = {name: tables[name].filter(held[name] & warehoused[name]) for name in STREAMS}
            lf.refresh(model, shop_task(tables | files, **keys), store, since := now + timedelta(1))
        if rng.random() < 0.4:
            customers = [*range(BUSY), *rng.integers(85, size=4).tolist()]
            moments = [
                now + timedelta(hours=int(own)) for own in rng.choice([0, 1, 30, -500], len(customers))
            ]
            known = {name: tables[name].filter(held[name]) for name in STREAMS}
            known["profile"] = tables["profile"].filter(pl.col("updated") < since.date())
            assert_agree(model, scorer, tables | known, examples_of(customers, moments), **keys)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_served_scores_equal_batch_scores_in_any_interleaving(shop_model, store, seed):
    interleave(lf.Model.load(shop_model[1]), shop_model[0], store, seed)


@pytest.mark.slow
def test_redis_gives_the_same_scores_and_loses_no_concurrent_event(shop_model, tmp_path):
    tables, model = shop_model[0], lf.Model.load(shop_model[1])
    with redis_server(tmp_path, free_port()) as url:
        lf.refresh(model, shop_task(tables), url, APRIL)
        interleave(model, tables, url, 3, steps=10)
        post_together(model, tables, url)


def post_together(model, tables, store):
    scorers = [lf.Scorer(model, store) for _ in range(4)]
    rows = tables["payments"].filter(customer=0).head(60).with_columns(customer=500)
    with ThreadPoolExecutor(4) as pool:
        twice = rows.to_dicts() * 2
        answers = list(pool.map(lambda at: scorers[at % 4].add({"payments": [twice[at]]}), range(len(twice))))
    assert sum(answer["stored"] for answer in answers) == len(rows)
    own = tables | {"payments": rows}
    assert_agree(model, scorers[0], own, examples_of([500], [END]).with_columns(terminal=99))


def test_concurrent_and_repeated_events_count_once(shop_model, store):
    post_together(lf.Model.load(shop_model[1]), shop_model[0], store)


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "streams"},
        {"encoder": "pragma", "fusion": "late"},
        {"encoder": "nuformer", "fusion": "joint"},
    ],
    ids=lambda options: options["encoder"],
)
@pytest.mark.slow
def test_other_encoders_and_fusions_agree_too(options, tmp_path):
    tables, keys = shop(), {"model": options, "payments": {"max_events": 150}}
    model = lf.train(shop_task(tables, **keys, train={"epochs": 1, "folds": 2}))
    model = shipping(model) if options["encoder"] == "streams" else model
    lf.refresh(model, shop_task(tables, **keys), tmp_path / "store", APRIL)
    scorer, days = (
        lf.Scorer(model, tmp_path / "store"),
        [APRIL + timedelta(hours=23), APRIL + timedelta(1.5)] * 4,
    )
    if options["encoder"] == "streams":
        scorer.states.engine.ahead = None  # the day's vectors are in the store
    assert_agree(model, scorer, before(tables, APRIL), examples_of(range(8), days), **keys)
    interleave(model, tables, tmp_path / "store", 0, steps=8, **keys)


@pytest.mark.slow
def test_a_graph_is_read_as_of_the_refresh_with_the_posted_transfers(tmp_path):
    tables = lender(100)
    task, cut_off = linked(tables), date(2026, 10, 1)
    model, payments = shipping(lf.train(task)), task.streams["payments"]

    def having(rows):
        return task.model_copy(
            update={"streams": task.streams | {"payments": payments.model_copy(update={"path": rows})}}
        )

    lf.refresh(model, having(payments.path[200:]), tmp_path / "store", cut_off)
    scorer = lf.Scorer(model, tmp_path / "store")
    scorer.add({"payments": payments.path[:200].to_dicts()})
    posted = scorer.score(7, cut_off, features={"asked": 1})["history"]
    found = lf.refresh(
        model, having(payments.path[100:].filter(pl.col("time") < cut_off)), tmp_path / "store", cut_off
    )
    assert found.kept + found.absorbed == 200 and 70 < found.absorbed <= 100
    assert scorer.score(7, cut_off, features={"asked": 1})["history"] == posted
    examples = task.examples.path.filter(pl.col("as_of") == cut_off)
    examples = pl.concat([examples, examples.head(1).with_columns(customer=pl.lit(9_999, pl.Int64))])
    asked = task.model_copy(update={"examples": task.examples.model_copy(update={"path": examples})})
    batch = model.score(asked)
    for example, expected in zip(
        examples.to_dicts(), batch.drop("customer", "as_of").to_dicts(), strict=True
    ):
        answer = scorer.score(example["customer"], cut_off, features=example)
        assert {name: answer[name] for name in expected} == pytest.approx(expected, abs=1e-5), example
    for key, reasons in model.explain(asked)["customer", "reasons"][::25].rows():
        found = scorer.score(
            key, cut_off, features=examples.filter(customer=key).row(0, named=True), reasons=True
        )
        assert [own["text"] for own in found["reasons"]] == [own["text"] for own in reasons]


def test_a_credit_report_in_the_request_is_read_as_in_batch(tmp_path):
    rng, examples = np.random.default_rng(0), lender(60)["examples"].with_row_index("application")
    report = pl.concat([examples] * 2).select("application", pulled="as_of")
    report = report.with_columns(
        account=rng.integers(10**6, size=len(report)),
        limit=rng.integers(1, 90, len(report)) * 100.0,
        statuses=pl.Series(["".join(rng.choice(list("0012"), 6)) for _ in range(len(report))]),
    )
    roles = {"key": "application", "time": "pulled", "account": "account", "history": {"status": "statuses"}}
    task = lf.Task(
        streams={"report": lf.Stream(report, attached=True, **roles)},
        examples=lf.Examples(examples, key="customer", time="as_of", label="label", id="application"),
        train=QUICK,
    )
    model = shipping(lf.train(task), "trees")
    lf.refresh(model, task, tmp_path / "store")
    scorer = lf.Scorer(model, tmp_path / "store")
    for application, key, as_of, score in model.score(task).head(10).iter_rows():
        rows = report.filter(application=application).to_dicts()
        assert scorer.score(key, as_of, events={"report": rows})["score"] == pytest.approx(score, abs=1e-5)
    with pytest.raises(Refusal, match=r"events\.report\.statuses") as refusal:
        scorer.score(1, events={"report": [rows[0] | {"statuses": "secret,1"}]})
    assert "secret" not in str(refusal.value)
    with pytest.raises(Refusal, match="attached rows belong to one decision"):
        scorer.add({"report": rows})


def test_a_newer_pull_replaces_the_one_before(tables, tmp_path):
    pulls = [
        tables["statements"].filter(pl.col("day") < day).with_columns(pull=day)
        for day in (date(2026, 3, 5), date(2026, 6, 5), date(2026, 9, 5))
    ]

    def task_with(rows):
        stream = lf.Stream(pl.concat(rows), key="customer", time="day", snapshot="pull")
        examples = lf.Examples(tables["examples"], key="customer", time="as_of", label="label")
        return lf.Task(streams={"statements": stream}, examples=examples, train=QUICK)

    model = shipping(lf.train(task_with(pulls)), "trees")
    lf.refresh(model, task_with(pulls[1:2]), tmp_path / "store")
    scorer = lf.Scorer(model, tmp_path / "store")
    for pull in (pulls[2], pulls[0]):
        scorer.add({"statements": pull.to_dicts()})
    for key, as_of, score in model.score(task_with(pulls))[::20].iter_rows():
        assert scorer.score(key, as_of)["score"] == pytest.approx(score, abs=1e-5)


def test_an_unknown_customer_is_scored_from_the_request_which_stores_nothing(shop_model, store):
    (tables, folder, _), example = shop_model, examples_of([1], [END])
    scorer, request = (
        lf.Scorer(folder, store),
        asking(example.row(0, named=True)) | {"key": "new", "keys": {"terminal": None}},
    )
    events = {
        name: tables[name].filter(customer=1).drop("customer").to_dicts()
        for name in ("payments", "statements")
    }
    profile = tables["profile"].filter(customer=1).row(-1, named=True)
    batch = lf.Model.load(folder).score(shop_task(tables | {"examples": example.with_columns(terminal=99)}))
    assert scorer.score(**request, events=events, profile=profile)["score"] == pytest.approx(
        batch["score"][0], abs=1e-5
    )
    assert set(scorer.score(**request)["history"].values()) == {0}


def test_reasons_are_those_of_explain(shop_model, store):
    (tables, folder, _), examples = shop_model, examples_of([0, 9, 30, 999], [APRIL] * 4)
    scorer = lf.Scorer(folder, store)
    batch = lf.Model.load(folder).explain(shop_task(tables | {"examples": examples}))
    assert batch["reasons"].list.len().sum() > 4
    for example, expected in zip(examples.to_dicts(), batch["reasons"].to_list(), strict=True):
        found = scorer.score(**asking(example), reasons=True)["reasons"]
        assert found == [
            own | {"contribution": pytest.approx(own["contribution"], abs=1e-5)} for own in expected
        ]


def test_an_event_in_order_is_read_from_the_checkpoints_and_a_late_one_replays(
    shop_model, store, monkeypatch
):
    tables, model = shop_model[0], lf.Model.load(shop_model[1])
    lf.refresh(model, shop_task(tables), store, END + timedelta(99))
    scorer, read, plain = lf.Scorer(model, store), [], TimelineBatcher.histories
    monkeypatch.setattr(TimelineBatcher, "histories", lambda *given: read.append(plain(*given)) or read[-1])
    monkeypatch.setattr(
        scorer, "_answer", lambda data, _: (scorer.predictor.blended(data, "hybrid", "cpu"), data)[1]
    )

    def cost(time):
        read.clear()
        data = scorer.score(
            0,
            "2027-03-01",
            features={"asked": 1},
            keys={"terminal": 1},
            events={"payments": [PAYMENT | {"time": time}]},
        )
        return len(read[0][1]), data.plans["payments"].pyramid is not None

    assert cost("2027-02-01T10:00:00") == (34, True)
    instants, resumed = cost("2026-01-05T10:00:00")
    assert instants > 200 and not resumed


def test_events_and_erasures_during_a_refresh_hold(shop_model, store, monkeypatch):
    (tables, folder, _), plain = shop_model, Building.read_log
    scorer, request = lf.Scorer(folder, store), asking(examples_of([0], [APRIL]).row(0, named=True))
    count = scorer.score(**request)["history"]["payments"]
    scorer.add({"payments": [PAYMENT, PAYMENT | {"customer": 1}]})

    def meanwhile(backend):
        found = plain(backend)
        scorer.add({"payments": [PAYMENT]})
        assert scorer.erase(1) == {"deleted": True}
        scorer.add({"payments": [PAYMENT | {"customer": 1}]})
        return found

    monkeypatch.setattr(Building, "read_log", meanwhile)
    lf.refresh(folder, shop_task(tables), store, APRIL)
    assert scorer.score(**request)["history"]["payments"] == count + 2
    assert scorer.score(**request | {"key": 1})["history"]["payments"] == 1
    assert scorer.erase("0001") == {"deleted": True} != scorer.erase(1)
    assert scorer.score(**request | {"key": 1})["history"]["payments"] == 0


def test_a_new_model_needs_a_refresh_which_keeps_the_events_and_the_old_service(shop_model, store):
    tables, old = shop_model[0], lf.Model.load(shop_model[1])
    new, running = shipping(old, "trees"), lf.Scorer(old, store)
    running.add({"payments": [PAYMENT | {"id": "a"}]})
    with pytest.raises(lf.InputError, match="was built for model"):
        lf.Scorer(new, store)
    assert lf.refresh(new, shop_task(tables), store, APRIL).kept == 1
    with pytest.raises(lf.InputError, match="was built for model"):
        lf.Scorer(old, store)
    running.add({"payments": [PAYMENT | {"id": "b"}]})
    lf.Scorer(new, store).add({"payments": [PAYMENT | {"id": "c"}]})
    posted = pl.DataFrame(
        [PAYMENT | {"id": 10**6 + at, "time": datetime(2026, 3, 30, 10)} for at in range(3)]
    )
    whole = tables | {"payments": pl.concat([tables["payments"], posted], how="diagonal_relaxed")}
    for model, scorer in ((old, running), (new, lf.Scorer(new, store))):
        assert_agree(model, scorer, whole, examples_of([0], [APRIL]))


def test_a_refresh_that_fails_leaves_the_store_as_it_was(shop_model, store):
    tables, folder, _ = shop_model
    scorer, request = lf.Scorer(folder, store), asking(examples_of([0], [END]).row(0, named=True))
    answer, keys = scorer.score(**request), list(scorer.backend.scan(b""))
    with pytest.raises(lf.InputError, match="outcome"):
        lf.refresh(folder, shop_task(tables | {"verdicts": tables["verdicts"].drop("outcome")}), store)
    assert (scorer.score(**request), list(scorer.backend.scan(b""))) == (answer, keys)


def test_a_refused_row_stores_none_and_a_protected_column_is_not_stored(shop_model, store):
    scorer = lf.Scorer(shop_model[1], store)
    assert scorer.add({"Payments": [PAYMENT | {"ID": 10**7, "known": None, "sex": "unusual"}] * 2}) == {
        "stored": 1,
        "repeated": 1,
    }
    assert b"unusual" not in (store / "data.mdb").read_bytes()
    with pytest.raises(Refusal, match=r"events\.payments\[1\]: another row has this id"):
        scorer.add({"payments": [PAYMENT | {"customer": "new"}, PAYMENT | {"id": 10**7, "amount": 1}]})
    assert scorer.erase("new") == {"deleted": False}


def test_a_store_is_private_and_replaces_nothing(shop_model, tmp_path):
    tables, folder, store = shop_model
    assert not any(path.stat().st_mode & 0o077 for path in (store, *store.iterdir()))
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(lf.InputError, match=r"notes\.txt"):
        lf.refresh(folder, shop_task(tables), tmp_path)
    with pytest.raises(lf.InputError, match="there is no store"):
        lf.Scorer(folder, tmp_path / "absent")


def test_scoring_and_reasons_do_not_import_torch(shop_model, store):
    code = (
        "import sys, ledgerformer as lf; scorer = lf.Scorer(*sys.argv[1:]);"
        f"scorer.add({{'payments': [{PAYMENT}]}});"
        "assert scorer.score(0, features={'asked': 4900}, keys={'terminal': 1}, reasons=True)['reasons'];"
        "assert scorer.states.engine and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, shop_model[1], store], check=True)
