import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from tables import hybrid, linked, task_of

import ledgerformer as lf


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    model.save(folder := tmp_path_factory.mktemp("saved") / "model")
    return folder


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def test_a_loaded_model_gives_the_same_scores_and_report(model, tables, scores, saved):
    loaded = lf.Model.load(saved)
    np.testing.assert_array_equal(hybrid(loaded, tables), scores)
    assert loaded.report == model.report == json.loads((saved / "report.json").read_text())


def test_the_folder_records_how_it_was_made(saved):
    assert {path.suffix for path in saved.iterdir()} == {
        ".json",
        ".html",
        ".safetensors",
        ".ubj",
        ".ledgerformer",
    }
    record = json.loads((saved / "model.json").read_text())["record"]
    assert record["task"]["examples"]["horizon"] == "3mo"
    assert set(record["data"]) == {"examples", "profile", "streams.payments", "streams.statements"}
    assert record["seed"] == 0
    assert record["versions"]["polars"] == pl.__version__


def test_folders_of_format_version_1_give_what_they_gave(tables):
    stored = Path(__file__).parent / "stored"
    expected = json.loads((stored / "expected.json").read_text())
    scores = hybrid(lf.Model.load(stored / "model-1"), tables)
    np.testing.assert_allclose(scores[::24], expected["scores"], atol=1e-5)
    vectors = lf.Base.load(stored / "base-1").embed(task_of(tables))["embedding"]
    np.testing.assert_allclose(vectors[700], expected["vector"], atol=1e-4)


def test_a_stored_survival_model_gives_its_curve_reasons_and_report(tables):
    stored, task = Path(__file__).parent / "stored", linked(tables)
    expected = json.loads((stored / "expected.json").read_text())["survival"]
    model = lf.Model.load(stored / "survival-1")
    np.testing.assert_allclose(
        model.score(task, arm="hybrid")["within_2mo"][::120], expected["curve"], atol=1e-5
    )
    found = model.explain(task)[::120]
    np.testing.assert_allclose(found["reference"], expected["reference"], atol=1e-5)
    assert [[own["code"] for own in reasons] for reasons in found["reasons"].to_list()] == expected["codes"]
    assert "Default curve" in model.report.html
    assert model.monitor(task)["matured_rows"] == 720


@pytest.mark.parametrize("name", ["model.json", "trees-1.ubj", "network-0.safetensors"])
@pytest.mark.parametrize(
    "damage", [lambda content: content[:-40], lambda content: content.replace(b"1", b"2", 9), None]
)
def test_a_damaged_file_is_named(folder, name, damage):
    path = folder / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(lf.InputError, match=name):
        lf.Model.load(folder)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "model.json").write_text('{"format": "ledgerformer-model", "version": 99}')
    with pytest.raises(lf.InputError, match=r"version 99.*Upgrade"):
        lf.Model.load(folder)


def test_saving_replaces_a_model_and_nothing_else(model, folder):
    model.save(folder)
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(lf.InputError, match=r"notes\.txt"):
        model.save(folder)
    with pytest.raises(lf.InputError, match="is a file"):
        model.save(folder / "notes.txt")
    assert (folder / "notes.txt").read_text() == "mine"
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


def test_a_failed_save_keeps_the_earlier_model(model, folder, monkeypatch):
    def full(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(lf.InputError, match="No space left"):
        model.save(folder)
    assert lf.Model.load(folder).shipped == model.shipped
    assert [path.name for path in folder.parent.iterdir()] == ["model"]


def test_out_of_fold_scores_replace_no_other_file(tables, tmp_path):
    tables["profile"].write_parquet(tmp_path / "model.out_of_fold.parquet")
    with pytest.raises(lf.InputError, match="would be lost"):
        lf.train(task_of(tables), tmp_path / "model")
    assert pl.read_parquet(tmp_path / "model.out_of_fold.parquet").equals(tables["profile"])
