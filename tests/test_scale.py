"""Data in pieces gives what it gives whole, and a prepared store is reused only for the same inputs."""

import os
import sys
from datetime import date

import numpy as np
import polars as pl
import pytest
import xgboost as xgb
import yaml
from served import shop_task
from tables import dataset, hybrid, inputs_of, linked, task_of, write_task

import ledgerformer as lf
from ledgerformer.data.events import Reader
from ledgerformer.data.months import source_of
from ledgerformer.data.shards import over_shards, shard_of
from ledgerformer.data.tables import Tables
from ledgerformer.model.boosting import GROW, fit_trees
from ledgerformer.model.folds import Folds
from ledgerformer.progress import silent
from ledgerformer.simulate.crowd import write_crowd
from ledgerformer.spec import TrainOptions
from ledgerformer.training.objectives import Supervised


def events_of(data):
    """For each example and stream, the times and codes that it sees."""
    views = {name: (data.plans[name].store, data.view(name)) for name in data.plans}
    seen = [
        [(store, view.rows[view.starts[view.run[at]] : view.end[at]]) for store, view in views.values()]
        for at in range(len(data))
    ]
    return [[(s.time[rows].tolist(), s.block.codes[rows].tolist()) for s, rows in own] for own in seen]


def shared_key(tables):
    terminal = (pl.col("customer") % 17).alias("terminal")
    examples = tables["examples"].with_columns(pl.when(pl.col("customer") > 3).then(terminal))
    changed = {"examples": examples, "statements": tables["statements"].with_columns(terminal)}
    return task_of(tables | changed, statements={"key": "terminal"}, payments={"lookback": "2mo"})


@pytest.mark.parametrize("task", [task_of, shared_key, linked])
def test_a_shard_sees_what_its_examples_see_in_the_whole(tables, task):
    data, rows = dataset(task(tables)), np.array([700, 2, 242, 31, 9])
    whole, shard = events_of(data), shard_of(data, rows)
    assert events_of(shard) == [whole[row] for row in rows]
    assert shard.index.equals(data.index[rows])
    assert len(shard.plans["statements"].store.time) < len(data.plans["statements"].store.time) / 4


def test_scores_and_vectors_do_not_depend_on_the_shards(model, tables, scores, monkeypatch):
    vectors = model.embed(task_of(tables))["embedding"].to_numpy()
    monkeypatch.setattr("ledgerformer.data.shards.SHARD_EVENTS", 1_000)
    monkeypatch.setattr("ledgerformer.data.shards.SHARD_EXAMPLES", 500)
    shards = list(over_shards(TrainOptions(), dataset(task_of(tables)), lambda own: set(own.customers)))
    assert len(shards) > 4
    assert sum(len(customers) for _, customers in shards) == 240
    np.testing.assert_allclose(hybrid(model, tables), scores, atol=1e-6)
    np.testing.assert_allclose(model.embed(task_of(tables))["embedding"].to_numpy(), vectors, atol=1e-4)


def test_trees_from_pages_on_disk_equal_those_from_memory(tables, monkeypatch):
    inputs, paged, build = inputs_of(task := task_of(tables)), [], xgb.ExtMemQuantileDMatrix
    outcomes = Tables(task).outcomes
    folds = Folds.cut(inputs.rows, outcomes, inputs.target, inputs.data.customers, 2, 0)
    monkeypatch.setattr("ledgerformer.model.boosting.GROW", GROW | {"subsample": 1.0})
    _, whole = fit_trees(inputs, folds, silent)
    monkeypatch.setattr("ledgerformer.model.growth.PAGE_CELLS", 8_000)
    monkeypatch.setattr(
        xgb, "ExtMemQuantileDMatrix", lambda *own, **bins: paged.append(1) or build(*own, **bins)
    )
    np.testing.assert_allclose(fit_trees(inputs, folds, silent)[1], whole, atol=1e-5)
    assert len(paged) == 2


def test_a_giant_history_is_scored_and_fills_no_training_batch(tmp_path, monkeypatch):
    keys = write_crowd(tmp_path, 30_000, giant=20_000)
    (tmp_path / "task.yaml").write_text(yaml.safe_dump(keys | {"train": {"epochs": 1, "folds": 2}}))
    monkeypatch.setattr("ledgerformer.model.draws.LONG_COST", 10_000)
    monkeypatch.setattr("ledgerformer.model.batches.timeline.TimelineBatcher.step_budget", 4_000)
    forward, sizes = Supervised.forward, []

    def counted(self, batch, *others):
        sizes.append(len(batch[0].backbone.histories[0].instant))
        return forward(self, batch, *others)

    monkeypatch.setattr(Supervised, "forward", counted)
    model = lf.train(tmp_path / "task.yaml")
    assert max(sizes) < 10_000
    assert model.out_of_fold.filter(customer=0)["part"].item() == "train"
    assert model.out_of_fold["score"].is_finite().sum() == 120


def test_one_network_stands_in_for_the_folds_on_many_events(tables, monkeypatch):
    monkeypatch.setattr("ledgerformer.model.fitting.MANY_EVENTS", 1_000)
    model = lf.train(task_of(tables, train={"folds": None, "epochs": 1}))
    assert (len(model.predictor.networks.weights), len(model.predictor.trees.boosters)) == (1, 8)


def test_without_ray_the_error_says_what_to_install(model, tables, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(lf.InputError, match=r"pip install '\.\[ray\]'"):
        model.score(task_of(tables, train={"workers": 2}))


@pytest.fixture
def reads(monkeypatch):
    """The streams that have been read, once for each pass."""
    places, read = [], Reader._read

    def noted(self, inputs):
        places.extend([self.source.place] * self.source.place.startswith("streams."))
        return read(self, inputs)

    monkeypatch.setattr(Reader, "_read", noted)
    return places


@pytest.fixture
def kept(tables, tmp_path):
    """A task file whose payments are partitioned by type, with a prepared store."""
    write_task(tmp_path, tables, train={"prepared": "prepared"}, payments={"path": "parts"})
    tables["payments"].write_parquet(tmp_path / "payments", partition_by="type")
    for file in (tmp_path / "payments").rglob("*.parquet"):
        (folder := tmp_path / "parts" / file.parent.name).mkdir(parents=True)
        pl.read_parquet(file, hive_partitioning=False).drop("type").write_parquet(folder / "0.parquet")
    return tmp_path / "task.yaml"


def test_a_prepared_store_is_reused_and_private(model, scores, kept, reads):
    first = lf.check(kept)
    assert len(reads) == 4
    assert lf.check(kept) == first
    np.testing.assert_allclose(model.score(kept, arm="hybrid")["score"], scores, atol=1e-6)
    assert len(reads) == 4
    assert {own.stat().st_mode & 0o777 for own in (kept.parent / "prepared").iterdir()} == {0o700}


def edit_a_value(folder):
    """In a way that leaves the file's size and time as they were."""
    file = folder / "parts" / "type=cash" / "0.parquet"
    rows = pl.read_parquet(file, hive_partitioning=False)
    rows.write_parquet(file, compression="uncompressed", statistics=False)
    before = file.stat()
    yield
    rows.with_columns(pl.col("amount").reverse()).write_parquet(
        file, compression="uncompressed", statistics=False
    )
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_a_partition(folder):
    yield
    (folder / "parts" / "type=cash").rename(folder / "parts" / "type=cheque")


def rename_a_partition_of_links(folder):
    file = folder / "parts" / "type=cash" / "0.parquet"
    file.symlink_to(file.rename(folder / "elsewhere.parquet"))
    yield from rename_a_partition(folder)


def drop_a_customer(folder):
    yield
    pl.read_parquet(folder / "examples.parquet").filter(pl.col("customer") != 5).write_parquet(
        folder / "examples.parquet"
    )


def name_an_id(folder):
    yield
    keys = yaml.safe_load((folder / "task.yaml").read_text())
    keys["streams"]["payments"]["id"] = "merchant"
    keys["streams"]["payments"]["sequence"] = "amount"
    (folder / "task.yaml").write_text(yaml.safe_dump(keys))


def damage_the_store(folder):
    yield
    for file in (folder / "prepared").glob("*/time.bin"):
        file.write_bytes(file.read_bytes()[::-1])


@pytest.mark.parametrize(
    "change",
    [
        edit_a_value,
        rename_a_partition,
        rename_a_partition_of_links,
        drop_a_customer,
        name_an_id,
        damage_the_store,
    ],
)
def test_a_prepared_store_is_not_reused_after_a_change(model, kept, change):
    steps = change(kept.parent)
    next(steps)
    before = model.score(kept, arm="hybrid")
    next(steps, None)
    after, fresh = (
        model.score(lf.Task.load(kept, own), arm="hybrid") for own in ([], ["train.prepared=null"])
    )
    assert after.equals(fresh)
    assert after.equals(before) == (change is damage_the_store)
    if change in (edit_a_value, rename_a_partition):  # the old events are not left behind
        assert len(list((kept.parent / "prepared").iterdir())) == 2


def test_a_table_that_changes_while_it_is_read_is_not_kept(model, kept, monkeypatch):
    read = Reader._read

    def overtaken(self, inputs):
        os.utime(self.source.files[0])
        return read(self, inputs)

    monkeypatch.setattr(Reader, "_read", overtaken)
    with pytest.raises(lf.InputError, match="changed while it was being read"):
        model.score(kept)
    assert not (kept.parent / "prepared").exists()


def test_frames_whose_histories_differ_only_in_their_blank_months_hash_apart():
    def digest(statuses):
        frame = pl.DataFrame({"customer": 1, "day": date(2026, 3, 1), "account": 1, "statuses": [statuses]})
        roles = {"time": "day", "account": "account", "history": {"status": "statuses"}, "history_split": ","}
        return source_of(lf.Stream(frame, key="customer", **roles), "report").digest()

    assert digest("ok,late,,,") != digest("ok,,,,late")


def test_a_merchant_s_events_are_read_once_however_many_customers_share_them(shop_model, monkeypatch):
    monkeypatch.setattr("ledgerformer.data.shards.SHARD_EVENTS", 100)
    data = dataset(shop_task(shop_model[0]))
    assert [size for _, size in over_shards(TrainOptions(), data, len)] == [len(data)]
