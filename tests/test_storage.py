"""Tables, stores, models and outputs on an S3 server of our own, on loopback."""

import sys

import numpy as np
import polars as pl
import pytest
from buckets import below
from tables import hybrid, task_of
from test_checkpoints import stop_at

import ledgerformer as lf
from ledgerformer.cli.commands import app
from ledgerformer.remote import Remote


@pytest.mark.slow
def test_a_run_on_s3_resumes_and_gives_the_local_model(
    storage, tables, scores, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    task = lf.Task.load("s3://bank/tables/task.yaml", ["train.prepared=../prepared"])
    with pytest.raises(KeyboardInterrupt):
        lf.train(task, "s3://bank/runs/model", progress=stop_at("Network", 0.2))
    assert "checkpoint.safetensors" in below(storage, "runs/model.checkpoints/")[0]
    prepared = {own.key: own.last_modified for own in storage.objects.filter(Prefix="prepared/")}
    lf.train(task, "s3://bank/runs/model")
    assert len(prepared) > 10
    assert {own.key: own.last_modified for own in storage.objects.filter(Prefix="prepared/")} == prepared
    assert {key.split("/")[1] for key in below(storage, "runs/")} == {"model", "model.out_of_fold.parquet"}

    line = "score s3://bank/runs/model s3://bank/tables/task.yaml --arm hybrid --out s3://bank/scores.parquet"
    app(line.split(), standalone_mode=False)
    assert "720 examples: s3://bank/scores.parquet" in capsys.readouterr().out
    written = pl.read_parquet(storage.Object("scores.parquet").get()["Body"].read())
    np.testing.assert_allclose(written["score"], scores, atol=1e-6)
    assert not list(tmp_path.iterdir())


def test_saving_on_s3_replaces_a_model_and_nothing_else(storage, model, tables, scores):
    for _ in range(2):
        model.save("s3://bank/saved/model")
    assert all(key.startswith("saved/model/") for key in below(storage, "saved/"))
    np.testing.assert_array_equal(hybrid(lf.Model.load("s3://bank/saved/model"), tables), scores)
    with pytest.raises(
        lf.InputError, match=r"s3://bank/tables holds 'examples.parquet', which would be lost"
    ):
        model.save("s3://bank/tables")
    for out, cause in (("examples.parquet", "would change it"), ("payments/a.parquet", "would change it")):
        with pytest.raises(lf.InputError, match=cause):
            model.score("s3://bank/tables/task.yaml", out=f"s3://bank/tables/{out}")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("s3://bank/gone.parquet", "s3://bank/gone.parquet: no Parquet or CSV file there"),
        ("s3://no-bank/a.parquet", "s3://no-bank/a.parquet"),
        ("gs://bank/a.parquet", "expected a local path, or s3://bucket/key"),
    ],
)
def test_a_wrong_address_is_named(storage, model, tables, path, message):
    with pytest.raises(lf.InputError, match=message):
        model.score(task_of(tables | {"payments": path}))


def test_a_missing_bucket_is_refused_before_training(storage, tables):
    with pytest.raises(lf.InputError, match="a bucket that exists"):
        lf.train(task_of(tables), "s3://no-bank/model", progress=lambda stage, done: sys.exit(stage))


def test_an_upload_that_was_cut_short_can_be_made_again(storage, model, tables, scores, monkeypatch):
    upload = Remote.upload

    def failing(self, draft):
        if draft.name == "model.json":
            raise KeyboardInterrupt
        upload(self, draft)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Remote, "upload", failing)
        model.save("s3://bank/cut/model")
    model.save("s3://bank/cut/model")
    assert not any("/." in key for key in below(storage, "cut/"))
    np.testing.assert_array_equal(hybrid(lf.Model.load("s3://bank/cut/model"), tables), scores)
