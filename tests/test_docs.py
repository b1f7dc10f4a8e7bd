"""Every code block of the manual runs, beside small made-up files with the names that its page uses."""

import json
import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from served import service
from tables import write_task
from typer.testing import CliRunner

import ledgerformer as lf
from ledgerformer.cli.commands import ALERT, app
from ledgerformer.explain.catalogue import Wording
from ledgerformer.simulate.sellers import sellers

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]
SLOW = "README", "pretraining", "scale"
BRIEFLY = {  # and on this machine
    "train": ["train.epochs=1", "train.folds=2", "train.workers=null", "train.address=null"],
    "pretrain": ["pretrain.steps=2"],
    "forecast": ["train.epochs=1"],
}


def cards(count=200):
    """With the columns of the tutorial's file, and the September statement that it posts."""
    rng = np.random.default_rng(0)
    late = rng.integers(-1, 3, (6, count))
    columns = {"ID": np.arange(1, count + 1), "LIMIT_BAL": rng.integers(1, 9, count) * 20_000}
    columns |= {"SEX": rng.integers(1, 3, count), "AGE": rng.integers(21, 70, count)}
    columns |= {f"PAY_{month}": own for month, own in zip((0, 2, 3, 4, 5, 6), late, strict=True)}
    columns |= {
        f"{name}{month}": rng.integers(9_000, size=count)
        for name in ("BILL_AMT", "PAY_AMT")
        for month in range(1, 7)
    }
    for name, value in {"LIMIT_BAL": 20_000, "PAY_0": 2, "BILL_AMT1": 3_913, "PAY_AMT1": 0}.items():
        columns[name][0] = value
    return pl.DataFrame(columns | {"default payment next month": (late[0] + rng.normal(size=count) > 1) * 1})


def furnish(page, folder, tables, model):
    if page.stem == "tutorial":
        cards().write_csv("cards.csv")
    elif page.stem == "forecasting":
        sales = sellers(30, 40).sales
        ahead = (np.datetime64("2026-02-10") - np.datetime64(sales["time"].max(), "D")).item()
        sales.with_columns(pl.col("time") + ahead).write_parquet("sales.parquet")
        sales.select("seller").unique().with_columns(kind=pl.lit("shop")).write_parquet("sellers.parquet")
    elif page.stem == "README":
        tables["payments"].write_parquet("payments.parquet")
        tables["profile"].write_csv("customers.csv")
        tables["examples"].write_parquet("loans.parquet")
    else:
        write_task(folder, tables)
        model.save("model")
        tables["examples"].drop("label").write_csv("today.csv")
        tables["examples"].write_parquet("last_quarter.parquet")


def run(words, stack, ports):
    if words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif words[0] == "curl":
        line = [word.replace(":8000", f":{ports[-1]}") for word in words]
        return json.loads(
            subprocess.run(line, check=True, capture_output=True, env=os.environ | {"no_proxy": "*"}).stdout
        )
    elif words[:2] == ["ledgerformer", "serve"]:
        assert words[3::2] == ["--store", "--port"]
        ports.append(stack.enter_context(service(words[2], words[4], Path("output")))[1].base_url.port)
    else:
        assert words[0] == "ledgerformer"
        settings = [part for setting in BRIEFLY.get(words[1], ()) for part in ("--set", setting)]
        found = CliRunner().invoke(app, [*words[1:], *settings], catch_exceptions=False)
        assert found.exit_code in (0, ALERT), found.output
    return None


@pytest.mark.parametrize(
    "page", [pytest.param(own, id=own.stem, marks=[pytest.mark.slow] * (own.stem in SLOW)) for own in PAGES]
)
def test_every_block_runs(page, tables, model, tmp_path, monkeypatch, request):
    if page.stem == "scale":
        request.getfixturevalue("storage")
    monkeypatch.chdir(tmp_path)
    furnish(page, tmp_path, tables, model)
    names, ports, answer = {}, [], None
    with ExitStack() as stack:
        for language, text in BLOCK.findall(page.read_text()):
            if language == "python":
                if page.stem != "tutorial":  # it stands alone, and may use the shell's names for other things
                    (tmp_path / "python").mkdir(exist_ok=True)
                    os.chdir(tmp_path / "python")
                exec(text, names)
                os.chdir(tmp_path)
            elif language == "sh":
                for line in text.replace("\\\n", "").splitlines():
                    answer = run(shlex.split(line, comments=True), stack, ports)
            elif "streams" in (keys := yaml.safe_load(text)):
                Path("task.yaml").write_text(text)
                lf.Task.load("task.yaml")
            else:
                Wording(**keys)
    if page.stem == "tutorial":
        first = lf.Model.load("model").explain("task.yaml").row(0, named=True)
        assert answer["score"] == pytest.approx(first["score"], abs=1e-5)
        assert [own["text"] for own in answer["reasons"]] == [own["text"] for own in first["reasons"]]


def test_every_link_leads_to_a_page_and_a_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            assert target.exists(), (page.name, name)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings
            ], (page.name, anchor)
