"""The command line, in this process where that is enough, since each start imports torch."""

import signal
import subprocess
import sys
from functools import partial

import polars as pl
import pytest
import yaml
from tables import task_of, write_task

import ledgerformer as lf
from ledgerformer.cli import main
from ledgerformer.simulate import simulate


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    before = signal.getsignal(signal.SIGTERM)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ledgerformer", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    yield run
    signal.signal(signal.SIGTERM, before)


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ledgerformer", "--help"], capture_output=True
    )
    assert b"train" in done.stdout
    assert not any(name in done.stderr for name in (b"torch", b"polars", b"numpy", b"pydantic"))


def test_init_check_train_and_score(run, tables, model, tmp_path):
    write_task(tmp_path, tables).unlink()
    files = [f"{name}.parquet" for name in tables]
    assert run("init", *files, "--out", "task.yaml", "--set", "examples.horizon=3mo")[0] == 0
    drafted = yaml.safe_load((tmp_path / "task.yaml").read_text())
    assert drafted["streams"]["statements"] == {
        "path": "statements.parquet",
        "key": "customer",
        "time": "day",
    }
    assert (drafted["profile"]["path"], drafted["protected"]) == ("profile.parquet", ["sex"])
    assert run("init", *files, "--out", "task.yaml")[0] == 2

    code, out, _ = run("check", "task.yaml")
    assert code == 0
    assert "text: merchant" in out

    settings = ["--set", "train.epochs=2", "--set", "train.folds=2", "--set", "examples.features=[asked]"]
    for _ in range(2):
        code, out, _ = run("train", "task.yaml", "--out", "model", *settings)
        assert code == 0
    assert out.startswith(str(model.report))
    assert pl.read_parquet("model.out_of_fold.parquet").equals(model.out_of_fold)

    assert run("score", "model", "task.yaml", "--out", "scores.parquet")[0] == 0
    assert pl.read_parquet("scores.parquet").equals(model.score(task_of(tables)))
    assert "would change it" in run("score", "model", "task.yaml", "--out", "examples.parquet")[2]
    assert pl.read_parquet("examples.parquet").equals(tables["examples"])


def test_init_names_both_tables_when_it_reads_no_date_in_two(run, tables, tmp_path):
    unread = tables["payments"].with_columns(pl.col("time").dt.to_string("week %V of %Y"))
    write_task(tmp_path, tables | {"payments": unread}).unlink()
    code, _, error = run("init", *(f"{name}.parquet" for name in tables), "--out", "task.yaml")
    assert code == 2
    assert all(
        words in " ".join(error.split()) for words in ("payments.parquet", "profile.parquet", "readable date")
    )


def test_pretrain_train_and_embed(run, tables, tmp_path):
    write_task(tmp_path, tables)
    code, out, _ = run("pretrain", "task.yaml", "--out", "base", "--set", "pretrain.steps=2")
    assert (code, "up to 2026-09-30" in out) == (0, True)
    assert run("train", "task.yaml", "--base", "base", "--out", "model", "--set", "model.adapt=probe")[0] == 0
    for source in ("base", "model"):
        assert run("embed", source, "task.yaml", "--out", f"{source}.parquet")[0] == 0
    assert pl.read_parquet("base.parquet")["embedding"].equals(pl.read_parquet("model.parquet")["embedding"])
    assert "not a model folder" in run("score", "base", "task.yaml", "--out", "scores.parquet")[2]
    assert "would be lost" in run("train", "task.yaml", "--out", "base")[2]


def test_the_demo_writes_a_task_that_scores_and_replaces_only_itself(run, monkeypatch, tmp_path):
    monkeypatch.setattr("ledgerformer.api.demonstration.simulate", partial(simulate, 200))
    demo = ("demo", "--out", "demo", "--set", "train.epochs=1", "--set", "train.folds=2")
    assert run(*demo)[0] == 0
    code, out, _ = run(*demo)
    assert code == 0
    assert "Simulated data" in out
    assert "ceiling" in out
    assert lf.Model.load("demo/model").score("demo/task.yaml")["score"].is_finite().all()
    (tmp_path / "demo" / "notes.txt").touch()
    assert "notes.txt" in run(*demo)[2]


@pytest.mark.parametrize(
    ("change", "setting", "words"),
    [
        ({}, "examples.label=lable", ["examples.parquet", "'lable'", "Did you mean 'label'?"]),
        ({}, "streams.payments.lookbak=3d", ["task.yaml", "streams.payments", "Did you mean 'lookback'?"]),
        ({}, "examples.horizon=soon", ["examples.horizon", "as in 6mo"]),
        ({}, "profile.path=gone.csv", ["gone.csv", "relative to the task file"]),
        ({}, "protected=[sx]", ["protected", "Did you mean 'sex'?"]),
        ({}, "examples.features=[label]", ["label cannot be an input"]),
        ({}, "model.monotone={type: 1}", ["'type' is not a numeric input"]),
        ({}, "nonsense", ["expected a.b=value"]),
        ({"examples": pl.lit(0).alias("label")}, None, ["examples.parquet", "'label'", "one class only"]),
        ({"examples": pl.col("label") * 2}, None, ["'label'", "found '2'"]),
        (
            {"payments": pl.col("customer") + 999},
            None,
            ["payments.parquet", "examples.parquet", "none of its keys"],
        ),
        (
            {"statements": pl.lit("soon").alias("day")},
            None,
            ["statements.parquet", "'day'", "'soon' is not a date"],
        ),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_output(run, tables, tmp_path, change, setting, words):
    write_task(
        tmp_path, tables | {name: tables[name].with_columns(column) for name, column in change.items()}
    )
    before = set(tmp_path.iterdir())
    code, out, error = run("train", "task.yaml", "--out", "model", *(["--set", setting] if setting else []))
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert [word for word in words if word not in error] == []
    assert set(tmp_path.iterdir()) == before


def test_explain_writes_reasons_a_page_and_importances(run, model, tables, tmp_path):
    model.save(tmp_path / "model")
    task = write_task(tmp_path, tables | {"examples": tables["examples"][::12]})

    def explain(out, *options):
        assert run("explain", "model", task, "--out", out, *options)[0] == 0
        return tmp_path / out

    for _ in range(2):  # an earlier output may be replaced
        reasons = pl.read_parquet(explain("reasons.parquet", "--catalogue", "ko"))
        assert "Principal reasons" in explain("page.html", "--row", 3).read_text(encoding="utf-8")
        assert "amount" in pl.read_csv(explain("importance.csv", "--importance"))["field"]
    assert reasons.columns[:4] == ["customer", "as_of", "score", "reasons"]
    assert reasons["reasons"].explode().struct["text"].str.contains("니다").all()
