"""Two real workers on one private Ray. A group of them takes long to start."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import psutil
import pytest
import ray
from served import asking, shop_task
from tables import hybrid, inputs_of, task_of, write_task

import ledgerformer as lf
from ledgerformer.cluster import each, joined, session
from ledgerformer.data.tables import Tables
from ledgerformer.model.boosting import GROW, fit_trees
from ledgerformer.model.folds import Folds
from ledgerformer.progress import silent
from ledgerformer.spec import TrainOptions
from ledgerformer.training.team import Team

TWO = TrainOptions(workers=2, device="cpu")


def test_a_cluster_that_does_not_answer_is_named(model, tables):
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # and it does not listen
        address = f"127.0.0.1:{ours.getsockname()[1]}"
        with pytest.raises(lf.InputError, match=f"no Ray cluster answers at {address}"):
            model.score(task_of(tables, train={"workers": 2, "address": address}))


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        patch.setenv("RAY_AUTH_TOKEN", "test")  # or Ray keeps one in the home folder
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        with joined(TWO) as own:
            yield own


def processes(title=""):
    """This process's descendants, whose command line has this title."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if title in " ".join(process.cmdline()):
                yield process


def listening():
    found = set()
    for process in [psutil.Process(), *processes()]:
        with suppress(psutil.Error):
            found |= {own.laddr.ip for own in process.net_connections() if own.status == "LISTEN"}
    return {address.removeprefix("::ffff:") for address in found}


class Killer:
    """A progress callback that kills a worker once a stage is so far along, and notes what follows."""

    def __init__(self, stage, share):
        self.stage, self.share, self.killed, self.later = stage, share, None, []

    def __call__(self, stage, done):
        if stage == self.stage and self.killed:
            self.later.append((done, {own.pid for own in processes("ray::RayTrainWorker")}))
        elif stage == self.stage and done >= self.share:
            self.listening, self.killed = listening(), list(processes("ray::RayTrainWorker"))
            self.killed[-1].kill()

    def require_resumed(self):
        """Other workers went on, and not from the start."""
        resumed = [done for done, pids in self.later if pids - {own.pid for own in self.killed}]
        assert len(self.killed) == 2
        assert 0.75 * self.share < min(resumed) < 1


def uneven(tables):
    """One worker's customers have a sixth as many examples."""
    fewer = (pl.col("customer") % 2 == 0) | (
        (pl.col("customer") % 4 == 1) & (pl.col("as_of").dt.month() == 4)
    )
    return tables | {"examples": tables["examples"].filter(fewer)}


@pytest.mark.slow
def test_two_workers_of_which_one_is_killed_give_the_model_of_one_process(cluster, tables, tmp_path):
    tables, killer = uneven(tables), Killer("Network", 0.6)
    task = task_of(tables, train={"workers": 2, "epochs": 4})
    spread = lf.train(task, tmp_path / "model", progress=killer)
    killer.require_resumed()
    assert killer.listening <= {"127.0.0.1", "::1"}
    assert not list(processes("dashboard.py"))

    alone = lf.train(task_of(tables, train={"accumulate": 2, "epochs": 4}))
    for name, log in alone.record["logs"].items():
        assert spread.record["logs"][name] == [pytest.approx(entry, abs=1e-5) for entry in log]
    np.testing.assert_allclose(spread.out_of_fold["score"], alone.out_of_fold["score"], atol=1e-5)
    np.testing.assert_allclose(hybrid(spread, tables), hybrid(alone, tables), atol=1e-5)


@pytest.mark.slow
def test_distributed_scores_and_vectors_equal_local_ones(cluster, model, tables, scores, monkeypatch):
    monkeypatch.setattr("ledgerformer.data.source.BATCH_ROWS", 1_000)
    monkeypatch.setattr("ledgerformer.data.sorting.CHUNK_ROWS", 1_000)
    monkeypatch.setattr("ledgerformer.cluster.parcels.PIECE", 4_096)
    monkeypatch.setattr("ledgerformer.cluster.parcels.SMALL", 1_024)
    np.testing.assert_allclose(hybrid(model, tables, train={"workers": 2}), scores, atol=1e-6)
    spread, local = (model.embed(task_of(tables, train=own)) for own in ({"workers": 2}, {}))
    assert spread.drop("embedding").equals(local.drop("embedding"))
    np.testing.assert_allclose(spread["embedding"].to_numpy(), local["embedding"].to_numpy(), atol=1e-4)


@pytest.mark.slow
def test_bad_input_on_a_worker_gets_the_same_message(cluster, model, tables):
    bad, messages = tables | {"payments": tables["payments"].with_columns(amount=pl.lit("lots"))}, []
    for options in ({}, {"workers": 2}):
        with pytest.raises(lf.InputError, match="'lots' is not a number") as error:
            hybrid(model, bad, train=options)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.slow
def test_a_shard_whose_worker_dies_is_done_again(cluster, tmp_path):
    def job(item):
        if item == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return item, os.getpid()

    items, pids = zip(*each(TWO, job, range(5)), strict=True)
    assert (items, (tmp_path / "died").exists(), os.getpid() in pids) == ((0, 1, 2, 3, 4), True, False)


@pytest.mark.slow
def test_two_workers_give_the_gradient_of_one_for_uneven_shards(cluster, tables):
    from test_steps import UNEVEN, WithoutDropout, feeder_of, gradient, seat_of

    from ledgerformer.cluster.groups import together, torch_group

    feeder, cases = feeder_of(tables), ([UNEVEN], [UNEVEN[:60]])  # the second leaves a worker with nothing

    def shard(rank):
        return feeder.only((seat := seat_of(feeder, 2, Team(rank, 2))).rows), seat

    def job(own, member):
        return [gradient(*own, steps, WithoutDropout) for steps in cases]

    found = together(cluster, torch_group(cluster), job, shard, {}, print)
    for steps, own in zip(cases, found, strict=True):
        np.testing.assert_allclose(own, gradient(feeder, seat_of(feeder), steps, WithoutDropout), atol=1e-6)


@pytest.mark.slow
def test_pretraining_that_one_process_began_ends_alike_on_two_workers(cluster, tables, tmp_path):
    from test_checkpoints import stop_at

    task = partial(task_of, tables, model={"encoder": "pragma"}, pretrain={"steps": 10})
    with pytest.raises(KeyboardInterrupt):
        lf.pretrain(task(train={"accumulate": 2}), tmp_path / "base", progress=stop_at("Pretraining", 0.5))
    shares = []
    spread = lf.pretrain(
        task(train={"workers": 2}), tmp_path / "base", progress=lambda *own: shares.append(own)
    )
    assert min(done for stage, done in shares if stage == "Pretraining") > 0.5
    alone = lf.pretrain(task(train={"accumulate": 2}))
    np.testing.assert_allclose(
        *(own.embed(task())["embedding"].to_numpy() for own in (spread, alone)), atol=1e-3
    )


@pytest.mark.slow
def test_distributed_trees_survive_a_worker_and_equal_local_ones(cluster, tables, monkeypatch):
    inputs, killer = inputs_of(task := task_of(tables)), Killer("Trees", 0.36)
    exact = {"subsample": 1.0, "colsample_bytree": 1.0, "eta": 0.005}  # workers would draw other samples
    folds = Folds.cut(inputs.rows, Tables(task).outcomes, inputs.target, inputs.data.customers, 2, 0)
    monkeypatch.setattr("ledgerformer.model.boosting.GROW", GROW | exact)
    monkeypatch.setattr(session, "_open", [replace(cluster, private=False)])
    spread = fit_trees(inputs, folds, killer, TWO)[1]
    killer.require_resumed()
    np.testing.assert_allclose(spread, fit_trees(inputs, folds, silent)[1], atol=1e-3)


@pytest.mark.slow
def test_a_command_joins_the_cluster_at_an_address(cluster, model, tables, scores, tmp_path):
    model.save(tmp_path / "model")
    task = write_task(
        tmp_path, tables, train={"workers": 2, "address": ray.get_runtime_context().gcs_address}
    )
    line = ["score", tmp_path / "model", task, "--arm", "hybrid", "--out", tmp_path / "scores.parquet"]
    on_loopback = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    subprocess.run([sys.executable, "-m", "ledgerformer", *line], env=on_loopback, check=True)
    np.testing.assert_allclose(pl.read_parquet(tmp_path / "scores.parquet")["score"], scores, atol=1e-6)
    assert len(ray._private.state.jobs()) == 2


@pytest.mark.slow
def test_a_refresh_on_workers_writes_the_states_of_a_local_one(cluster, shop_model, store, monkeypatch):
    monkeypatch.setattr("ledgerformer.serving.refresh.SHARD_EVENTS", 5_000)
    (tables, folder, _), scorer = shop_model, lf.Scorer(shop_model[1], store)
    requests = [asking(example) for example in tables["examples"].head(80).to_dicts()]
    expected = [scorer.score(**request) for request in requests]
    assert lf.refresh(folder, shop_task(tables, train=TWO), store, "2026-04-01").owners == 86
    assert [scorer.score(**request) for request in requests] == expected


@pytest.mark.slow
def test_a_worker_s_warning_reaches_the_user(cluster, model, tables, caplog):
    recoded = tables["payments"].with_columns(pl.col("type") + "!")
    hybrid(model, tables | {"payments": recoded}, train={"workers": 2})
    assert "Was it recoded?" in caplog.text
