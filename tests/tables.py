"""Small made-up tables, and the ways in which tests pass them in."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import yaml

import ledgerformer as lf
from ledgerformer.data.tables import Tables
from ledgerformer.model.inputs import Inputs

QUICK = {"epochs": 2, "folds": 2}
CUT_OFFS = [date(2026, 4, 1), date(2026, 7, 1), date(2026, 10, 1)]
WORDS = ["corner shop", "city transit", "fuel stop", "lucky casino", "book nook"]


def lender(customers=240, seed=0):
    """Payments, monthly statements, a profile and three decisions for each customer."""
    rng = np.random.default_rng(seed)
    risk = rng.standard_normal(customers)
    owner = np.repeat(np.arange(customers), rng.poisson(14, customers))
    hours = rng.integers(0, 24 * 300, len(owner)) // 6 * 6 + 1  # coarse, so that some rows tie
    payments = pl.DataFrame(
        {
            "customer": owner,
            "time": [datetime(2026, 1, 1) + timedelta(hours=int(hour)) for hour in hours],
            "amount": pl.Series(
                np.exp(5 + 0.5 * risk[owner] + rng.standard_normal(len(owner))).round(2)
            ).scatter(np.flatnonzero(rng.random(len(owner)) < 0.05), None),
            "type": rng.choice(["card", "cash", "wire"], len(owner)),
            "merchant": [f"{rng.choice(WORDS)} {rng.integers(400)}" for _ in owner],
        }
    )
    monthly = np.repeat(np.arange(customers), 9)
    statements = pl.DataFrame(
        {
            "customer": monthly,
            "day": [date(2026, month + 1, 1) - timedelta(1) for month in range(1, 10)] * customers,
            "status": np.where(rng.standard_normal(len(monthly)) + risk[monthly] > 1.2, "late", "current"),
        }
    )
    profile = pl.DataFrame(
        {
            "customer": np.arange(customers),
            "income": (3000 * np.exp(-0.2 * risk + 0.3 * rng.standard_normal(customers))).round(1),
            "sex": rng.choice(["f", "m"], customers),
        }
    )
    asker = np.tile(np.arange(customers), 3)
    asked = rng.integers(1, 50, len(asker)) * 100
    examples = pl.DataFrame(
        {
            "customer": asker,
            "as_of": [day for day in CUT_OFFS for _ in range(customers)],
            "asked": asked,
            "label": (risk[asker] + asked / 4000 + rng.standard_normal(len(asker)) > 1.3).astype(int),
        }
    )
    return {"payments": payments, "statements": statements, "profile": profile, "examples": examples}


def keys_of(tables, **changes):
    """The keys of the task over `lender` tables. A change to a table's name updates that section."""
    keys = {
        "payments": {"path": tables["payments"], "key": "customer", "time": "time"},
        "statements": {"path": tables["statements"], "key": "customer", "time": "day"},
        "profile": {"path": tables["profile"], "key": "customer"},
        "examples": {"path": tables["examples"], "key": "customer", "time": "as_of", "label": "label"},
        "train": QUICK,
        "protected": ["sex"],
    }
    keys["examples"] |= {"horizon": "3mo", "features": ["asked"]}
    for name, change in changes.items():
        keys[name] = keys.get(name, {}) | change if isinstance(change, dict) else change
    return {"streams": {name: keys.pop(name) for name in ("payments", "statements")}, **keys}


def task_of(tables, **changes):
    return lf.Task(**keys_of(tables, **changes))


def linked(tables):
    """A survival task whose payments are a graph, for the `tradeline` encoder."""
    changed = {
        "payments": tables["payments"]
        .drop("merchant")
        .with_columns(to=(pl.col("customer") * 7 + pl.col("time").dt.day()) % 250),
        "examples": tables["examples"].with_columns(months=3 - pl.col("label") * (pl.col("customer") % 3)),
    }
    roles = {"payments": {"counterparty": "to"}, "examples": {"duration": "months"}}
    return task_of(tables | changed, task="survival", model={"encoder": "tradeline"}, **roles)


def write_task(folder, tables, **changes):
    for name, frame in tables.items():
        frame.write_parquet(folder / f"{name}.parquet")
    keys = keys_of({name: f"{name}.parquet" for name in tables}, **changes)
    (folder / "task.yaml").write_text(yaml.safe_dump(keys))
    return folder / "task.yaml"


def hybrid(model, tables, **changes):
    return np.asarray(model.score(task_of(tables, **changes), arm="hybrid")["score"])


def dataset(task):
    """The task's tokenised tables, learnt from all its examples."""
    tables = Tables(task)
    return tables.encode(tables.learn(np.arange(len(tables.as_of))))


def inputs_of(task):
    tables = Tables(task)
    return Inputs.learn(tables, tables.outcomes.rows(0))


def seen(events, examples, examples_keys=None, **stream):
    """For each example, the `amount`s of the events that it sees, in the order that it sees them."""
    task = lf.Task(
        streams={"events": lf.Stream(events, **{"key": "customer", "time": "time"} | stream)},
        examples=lf.Examples(examples, **{"key": "customer", "time": "as_of"} | (examples_keys or {})),
    )
    data = dataset(task)
    plan, runs, found = data.plans["events"], data.runs["events"], {}
    column = [field.name for field in data.schema.tokenisers["events"].numbers].index("amount")
    for chunk in runs.chunks(np.arange(len(data)), 50, 7):
        view = plan.view(chunk, runs.arrange(chunk)[1])
        for example, run, end in zip(chunk, view.run, view.end, strict=True):
            found[example] = plan.store.block.values[view.rows[view.starts[run] : end], column].tolist()
    return [found[example] for example in range(len(data))]
