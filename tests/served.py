"""A lender with long histories and every kind of stream, and real servers on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta

import httpx
import numpy as np
import polars as pl
import redis
from tables import QUICK, lender

import ledgerformer as lf

START, END = datetime(2026, 1, 1), datetime(2026, 11, 1)
BUSY = 4  # customers with hundreds of payments


def shop():
    tables, rng = lender(80), np.random.default_rng(1)
    more = tables["payments"].sample(BUSY * 260, with_replacement=True, seed=0)
    more = more.with_columns(customer=rng.integers(BUSY, size=len(more)))
    more = more.with_columns(
        pl.col("time") + pl.duration(hours=pl.Series(rng.integers(3, size=len(more)) * 6))
    )
    payments = pl.concat([tables["payments"], more]).with_row_index("id")
    late = pl.Series(rng.choice([0, 0, 0, 0, 5, 200], len(payments)))
    payments = payments.with_columns(known=pl.col("time") + pl.duration(hours=late))
    corrected = payments.sample(60, seed=0).with_columns(
        pl.col("amount") * 3, pl.col("known") + timedelta(days=9)
    )
    statements = tables["statements"].with_columns(card=pl.col("day").dt.month() % 3)
    verdicts = pl.DataFrame(
        {
            "terminal": rng.integers(6, size=300),
            "time": [START + timedelta(hours=int(own)) for own in rng.integers(7_000, size=300)],
            "outcome": rng.choice(["fine", "fraud"], 300),
        }
    )
    profile = tables["profile"].with_columns(
        updated=date(2025, 12, 1), joined=pl.date(2020, 1, 1) + pl.duration(days=pl.col("customer") * 17)
    )
    raised = profile.with_columns(pl.col("income") * 2, updated=date(2026, 5, 1))
    return {
        "payments": pl.concat([payments, corrected]),
        "statements": pl.concat(
            [statements, statements.head(30)]
        ),  # identical rows without an id count twice
        "verdicts": verdicts,
        "profile": pl.concat([profile, raised]),
        "examples": tables["examples"].with_columns(terminal=pl.col("customer") % 7),
    }


def shop_task(tables, payments=None, **keys):
    roles = {"key": "customer", "time": "time", "id": "id", "known_at": "known"} | (payments or {})
    examples = {"key": "customer", "time": "as_of", "label": "label", "features": ["asked"]}
    return lf.Task(
        streams={
            "payments": lf.Stream(tables["payments"], **roles),
            "statements": lf.Stream(tables["statements"], key="customer", time="day", account="card"),
            "verdicts": lf.Stream(tables["verdicts"], key="terminal", time="time", lookback="2mo"),
        },
        profile=lf.Profile(tables["profile"], key="customer", time="updated"),
        examples=lf.Examples(tables["examples"], **examples, zone="Europe/Paris"),
        **{"protected": ["sex"], "train": QUICK} | keys,
    )


def shipping(model, arm="hybrid"):
    return replace(model, predictor=replace(model.predictor, shipped=arm))


def asking(example):
    """The arguments of `Scorer.score` for a row of the shop's examples."""
    return {
        "key": example["customer"],
        "as_of": example["as_of"].isoformat(),
        "features": {"asked": example["asked"]},
        "keys": {"terminal": example["terminal"]},
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _wait(process, ready, errors):
    while True:
        assert process.poll() is None, "the server has ended"
        try:
            return ready()
        except errors:
            time.sleep(0.05)


@contextmanager
def redis_server(folder, port, *options):
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--dir", str(folder)]
    with subprocess.Popen([*command, "--appendonly", "yes", *options], stdout=subprocess.DEVNULL) as process:
        try:
            with redis.Redis("127.0.0.1", port, retry=None) as client:
                _wait(process, client.ping, redis.RedisError)
            yield f"redis://127.0.0.1:{port}"
        finally:
            process.terminate()


@contextmanager
def service(model, store, output, *options, **environment):
    """The process of `ledgerformer serve`, and a client of it."""
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "ledgerformer",
        "serve",
        model,
        "--store",
        store,
        "--port",
        port,
        *options,
    ]
    with (
        output.open("a") as log,
        subprocess.Popen(
            [*map(str, command)], stdout=log, stderr=log, env=os.environ | environment
        ) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
    ):
        try:
            _wait(process, lambda: client.get("/healthz"), httpx.TransportError)
            yield process, client
        finally:
            process.terminate()
