"""Streams with a counterparty: both ends, the walks against slow references, and what they must not see."""

from datetime import datetime, timedelta
from itertools import permutations, product

import numpy as np
import polars as pl
import pytest
from tables import QUICK, dataset

import ledgerformer as lf
from ledgerformer.features.graph import AROUND, OWN, Surroundings
from ledgerformer.simulate import simulate

START = datetime(2026, 1, 1, 9)


def task_of(rows, examples, **stream):
    return lf.Task(
        streams={"transfers": lf.Stream(rows, key="customer", time="time", counterparty="to", **stream)},
        examples=lf.Examples(examples, key="customer", time="as_of", label="label"),
        train=QUICK | {"epochs": 6},
    )


def transfers(*rows):
    table = pl.DataFrame(rows, ["customer", "to", "day", "amount"], orient="row")
    return table.with_columns(time=START + pl.duration(days="day")).drop("day")


def walked(rows, customers, day=50, **stream):
    data = dataset(
        task_of(rows, pl.DataFrame({"customer": customers, "as_of": START + timedelta(day)}), **stream)
    )
    own, around = Surroundings.of(data, "transfers", np.arange(len(data)))
    return (
        data,
        dict(zip(OWN, own.T, strict=True)),
        dict(zip(AROUND, np.moveaxis(around, -1, 0), strict=True)),
    )


@pytest.mark.parametrize("seed", range(4))
def test_cycles_and_fans_match_a_slow_reference(seed):
    rng = np.random.default_rng(seed)
    rows = [(*map(int, rng.choice(7, 2, replace=False)), int(rng.integers(60)), 5.5) for _ in range(20)]
    data, own, around = walked(transfers(*rows), range(5))  # two of the nodes have no example
    known = [row for row in rows if row[2] < 50]
    for node, size in product(range(5), range(2, 7)):
        count = 0
        for others in permutations(set(range(7)) - {node}, size - 1):
            ring = (node, *others, node)
            for days in product(*([r[2] for r in known if r[:2] == ring[at : at + 2]] for at in range(size))):
                count += (np.array(days) > np.roll(days, -1)).sum() <= 1
        assert own[f"cycles.{size}"][node] == count
        payers = {row[0] for row in known if row[1] == node}
        assert data.plans["transfers (in)"].count[node] == sum(row[1] == node for row in known)
        fans = [len({row[1] for row in known if row[0] == payer}) for payer in payers]
        assert sorted(around["sent.parties"][node, 1, : len(fans)]) == sorted(fans)


def test_pass_through_follows_the_money():
    _, own, _ = walked(transfers((9, 1, 0, 100.5), (1, 8, 3, 95.5), (2, 8, 0, 50.5), (9, 2, 1, 50.5)), [1, 2])
    assert own["passed.1d"].tolist() == [0, 0]
    assert own["passed.7d"] == pytest.approx([95.5 / 100.5, 0])
    assert (own["held_days"][0], own["passed_alike"][0]) == (3, 1)


def test_a_correction_moves_a_transfer_to_its_new_counterparty():
    rows = transfers((1, 2, 0, 5.5), (1, 3, 0, 5.5), (None, 3, 1, 7.5), (1, None, 1, 9.5))
    rows = rows.with_columns(
        ref=pl.Series([1, 1, 2, 3]), known=START + pl.duration(days=pl.Series([0, 10, 1, 1]))
    )
    for day, expected in ((5, [0, 1, 1]), (20, [0, 0, 2])):
        data, _, _ = walked(rows, [1, 2, 3], day, id="ref", known_at="known")
        assert data.plans["transfers (in)"].count.tolist() == expected
        assert data.plans["transfers"].count.tolist() == [2, 0, 0]


@pytest.fixture(scope="module")
def rings():
    bank = simulate(1_200, 8, every_task=True)
    examples = bank.examples.select("customer", "as_of", label="launders")
    rows = bank.streams["transfers"].rename({"recipient": "to"}).with_columns(pl.col("time").dt.date())
    return rows, examples, lf.train(task_of(rows, examples))


def scores(model, rows, examples):
    return model.score(task_of(rows, examples), arm="hybrid")["score"].to_numpy()


def test_both_arms_find_rings(rings):
    assert min(arm["pr_auc"]["value"] for arm in rings[2].report["arms"].values()) > 0.6


def test_other_examples_later_transfers_file_order_and_key_types_change_no_score(rings):
    rows, examples, model = rings
    expected, early = (
        scores(model, rows, examples),
        (examples["as_of"] == examples["as_of"].min()).arg_true()[::9],
    )
    changed = rows.filter(pl.col("time") < examples["as_of"].min()).reverse().cast({"to": pl.String})
    np.testing.assert_allclose(scores(model, changed, examples[early]), expected[early], atol=1e-6)
    assert np.isfinite(scores(model, rows.clear(), examples[:3])).all()


def test_a_walk_beside_a_hub_reads_only_its_latest_edges():
    spokes = pl.DataFrame({"customer": np.arange(1, 50_001), "to": 0, "amount": 5.5})
    data, _, around = walked(spokes.with_columns(time=START + pl.duration(seconds="customer")), range(6))
    assert data.plans["transfers (in)"].count[0] == 50_000
    assert around["received.count"][1:, 0, 0].tolist() == [32] * 5


@pytest.mark.parametrize("end", ["customer", "to"])
def test_a_name_at_either_end_stays_out_of_the_vocabulary(end):
    rows = transfers(*((a, b, a, 5.5) for a in range(20) for b in range(20)))
    rows = rows.with_columns(name=pl.format("person{}x", end), kind=pl.lit("wire"))
    data, _, _ = walked(rows, range(20))
    assert "wire" in repr(data.schema)
    assert "person" not in repr(data.schema)
