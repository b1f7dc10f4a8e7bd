import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from tables import hybrid, task_of, write_task
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import ledgerformer as lf
from ledgerformer.training.objectives import Next


def stop_at(wanted, share):
    def progress(stage, done):
        if stage == wanted and done > share:
            raise KeyboardInterrupt

    return progress


@pytest.mark.slow
def test_a_killed_pretraining_resumes_to_the_same_weights(tables, tmp_path):
    task = write_task(tmp_path, tables, pretrain={"steps": 120, "objective": "future"})
    process = subprocess.Popen(
        [sys.executable, "-m", "ledgerformer", "pretrain", task, "--out", tmp_path / "base"]
    )
    while process.poll() is None and not list(tmp_path.glob("base.checkpoints/*/base/events*")):
        time.sleep(0.02)
    process.kill()
    assert process.wait() != 0
    shares = []
    resumed = lf.pretrain(task, tmp_path / "base", progress=lambda stage, done: shares.append((stage, done)))
    assert next(done for stage, done in shares if stage == "Pretraining") > 0
    whole = lf.pretrain(task)
    np.testing.assert_equal(resumed.backbone.weights, whole.backbone.weights)
    assert resumed.record["logs"] == whole.record["logs"]
    assert not (tmp_path / "base.checkpoints").exists()

    logged = EventAccumulator(str(tmp_path / "base")).Reload().Scalars("base/held_out_loss")
    assert [event.step for event in logged] == list(range(12, 121, 12))
    assert logged[-1].value == pytest.approx(whole.record["logs"]["base"][-1]["held_out_loss"])


@pytest.mark.parametrize("encoder", ["timeline", pytest.param("pragma", marks=pytest.mark.slow)])
def test_an_interrupted_training_resumes_to_the_same_model(tables, tmp_path, encoder):
    task = task_of(tables, model={"encoder": encoder}, train={"epochs": 4})
    with pytest.raises(KeyboardInterrupt):
        lf.train(task, tmp_path / "model", progress=stop_at("Network", 0.4))
    assert [path.name for path in tmp_path.iterdir()] == ["model.checkpoints"]
    resumed, whole = lf.train(task, tmp_path / "model"), lf.train(task)
    np.testing.assert_array_equal(hybrid(resumed, tables), hybrid(whole, tables))
    assert resumed.record == whole.record


def test_a_checkpoint_of_other_data_is_not_resumed(tables, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        lf.pretrain(
            task_of(tables, pretrain={"steps": 10}), tmp_path / "base", progress=stop_at("Pretraining", 0.5)
        )
    task = task_of(tables | {"payments": tables["payments"][1:]}, pretrain={"steps": 10})
    np.testing.assert_equal(
        lf.pretrain(task, tmp_path / "base").backbone.weights, lf.pretrain(task).backbone.weights
    )


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tables, tmp_path, monkeypatch):
    task, forward, calls = task_of(tables, pretrain={"steps": 20, "objective": "next"}), Next.forward, []

    def failing(self, *arguments):
        calls.extend([1] * self.training)
        return forward(self, *arguments) * (torch.nan if len(calls) > 12 else 1)  # a step has two halves

    with monkeypatch.context() as patch:
        patch.setattr(Next, "forward", failing)
        with pytest.raises(lf.InputError, match=r"NaN by step 8.*last good checkpoint stays"):
            lf.pretrain(task, tmp_path / "base")
    assert not (tmp_path / "base").exists()
    np.testing.assert_equal(
        lf.pretrain(task, tmp_path / "base").backbone.weights, lf.pretrain(task).backbone.weights
    )


def test_a_rate_that_diverges_is_named_and_a_lower_one_goes_on(tables, tmp_path):
    with pytest.raises(lf.InputError, match=r"exploded.*Lower pretrain.rate"):
        lf.pretrain(
            task_of(tables, pretrain={"objective": "next", "steps": 30, "rate": 300}), tmp_path / "base"
        )
    assert (
        lf.pretrain(task_of(tables, pretrain={"objective": "next", "steps": 30}), tmp_path / "base").record[
            "logs"
        ]["base"][-1]["loss"]
        < 9
    )
    with pytest.raises(lf.InputError, match=r"NaN.*Lower train.rate"):
        lf.train(task_of(tables, train={"rate": 1e20}))
