"""The service's latency, throughput and memory on grocery_lapse, beside one request of pragmatiq."""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count, cycle
from pathlib import Path

import numpy as np
import polars as pl
from measure import header, peer, row

import ledgerformer as lf

REFRESH = datetime(2018, 1, 2)
SIZES = (50, 500, 5_000)
ENCODERS = ("streams", "tradeline", "pragma", "nuformer")


def with_long_histories(purchases):
    """Made-up customers from real lines: in baskets under the key -n, and one by one under -n - 1."""
    busiest = purchases.filter(pl.len().over("customer") > 2_000).sort("customer", "time")
    spread = pl.datetime(2017, 12, 31) - pl.duration(minutes=pl.int_range(pl.len()) * (500_000 // pl.len()))
    parts = [busiest.head(size).with_columns(customer=pl.lit(-size, pl.Int64)) for size in SIZES]
    parts += [part.with_columns(pl.col("customer") - 1, time=spread) for part in parts]
    return pl.concat([purchases, *parts])


def prepared(task, folder, arm="hybrid", **options):
    """A model that ships this arm, and its store."""
    if not (folder / "model").exists():
        model = lf.train(task.model_copy(update=options))
        replace(model, predictor=replace(model.predictor, shipped=arm)).save(folder / "model")
    purchases = with_long_histories(pl.read_parquet(task.streams["purchases"].path))
    purchases = purchases.filter(pl.col("customer") < 0) if options else purchases
    streams = {"purchases": lf.Stream(purchases, key="customer", time="time")}
    start = time.perf_counter()
    found = lf.refresh(folder / "model", lf.Task(streams=streams), folder / "store", REFRESH)
    return folder / "model", folder / "store", found.owners / (time.perf_counter() - start)


def request(key, line, **more):
    event = line | {"customer": key, "time": (REFRESH + timedelta(hours=9)).isoformat()}
    return {
        "key": key,
        "as_of": (REFRESH + timedelta(hours=10)).isoformat(),
        "events": {"purchases": [event]},
        **more,
    }


def milliseconds(calls, repeats):
    """The median of each call. They take turns, so that a change in the machine's speed hits all alike."""
    times = np.empty((repeats, len(calls)))
    for turn, at in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[at]()
        times[turn, at] = time.perf_counter() - start
    return np.median(times, 0) * 1e3


def in_process(model, store, line):
    scorer, seconds = lf.Scorer(model, store), count()

    def post(key):
        scorer.add(
            {"purchases": [line | {"customer": key, "time": REFRESH + timedelta(seconds=next(seconds))}]}
        )

    def late(key):
        return request(key, line) | {
            "events": {"purchases": [line | {"customer": key, "time": "2017-01-02T10:00"}]}
        }

    cases = {
        "A score, with a new event": (lambda key: scorer.score(**request(key, line)), 500),
        "The same, if no events share a time": (lambda key: scorer.score(**request(key - 1, line)), 500),
        "A score, with a late event": (lambda key: scorer.score(**late(key)), 100),
        "A score, with reasons": (lambda key: scorer.score(**request(key, line, reasons=True)), 15),
        "Storing an event": (post, 40),
    }
    header("In-process, median ms", *(f"{size:,} events" for size in SIZES))
    found = {}
    for name, (call, repeats) in cases.items():
        found[name] = milliseconds([lambda size=size, call=call: call(-size) for size in SIZES], repeats)
        row(name, *(f"{own:.2f}" for own in found[name]))
    return found["A score, with a new event"][1]


@contextmanager
def service(model, store, workers):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--store", store, "--port", str(port), "--workers", str(workers)]
    line = [sys.executable, "-m", "ledgerformer", "serve", model, *options]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            started = (own for own in process.stderr if "startup complete" in own)
            for _ in range(workers):
                next(started)
            time.sleep(0.5)
            yield port, process.pid
        finally:
            process.terminate()


async def load(port, bodies, total, clients, rate=None):
    """Latencies in ms, and requests a second. At a `rate`, a latency counts from when the request was due."""
    latencies, jobs, start = [], enumerate(cycle(bodies)), time.perf_counter()

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (job := next(jobs))[0] < total:
            due = start + job[0] / rate if rate else time.perf_counter()
            if rate:
                await asyncio.sleep(due - time.perf_counter())
            writer.write(
                b"POST /v1/score HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s"
                % (len(job[1]), job[1])
            )
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            latencies.append(time.perf_counter() - due)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return np.array(latencies) * 1e3, total / (time.perf_counter() - start)


def over_http(model, store, bodies):
    header("HTTP", "One client, p50 / p95 ms", "At 500 a second, p50 / p99 ms", "Most a second")
    for workers in (1, 2):
        with service(model, store, workers) as (port, _):
            most, alone = (
                asyncio.run(load(port, bodies, 3_000, 16))[1],
                asyncio.run(load(port, bodies, 2_000, 1))[0],
            )
            steady = asyncio.run(load(port, bodies, 5_000, 16, 500))[0]
        pairs = (np.percentile(own, [50, tail]) for own, tail in ((alone, 95), (steady, 99)))
        row(
            f"{workers} worker{'s' * (workers > 1)}",
            *("{:.1f} / {:.1f}".format(*own) for own in pairs),
            f"{most:.0f}",
        )


def memory(model, store, bodies):
    header("Requests", "The worker's own memory, MB")
    with service(model, store, 1) as (port, pid):
        for done, more in ((5_000, 5_000), (50_000, 45_000), (100_000, 50_000)):
            asyncio.run(load(port, bodies, more, 4))
            status = Path(f"/proc/{pid}/status").read_text()
            row(f"{done:,}", f"{int(status.partition('RssAnon:')[2].split()[0]) / 1e3:.1f}")


def encoders(task, work, line):
    """Speed does not depend on how well a network has learnt, so each trains briefly on few examples."""
    header("Encoder, median ms", *(f"{size:,} events" for size in SIZES))
    examples = task.examples.model_copy(
        update={"path": pl.read_parquet(task.examples.path).filter(pl.col("customer") < 80)}
    )
    for name in ENCODERS:
        options = {"model": task.model.model_copy(update={"encoder": name}), "examples": examples}
        folds = None if name in ("pragma", "nuformer") else 4  # as all of the examples would get
        model, store, _ = prepared(
            task, work / name, **options, train=task.train.model_copy(update={"epochs": 1, "folds": folds})
        )
        scorer = lf.Scorer(model, store)
        calls = [lambda size=size, scorer=scorer: scorer.score(**request(-size, line)) for size in SIZES]
        row(f"`{name}`", *(f"{own:.1f}" for own in milliseconds(calls, 30)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the models, which are kept")
    parser.add_argument("--peer", help="the Python of pragmatiq's environment")
    parser.add_argument("--parts", nargs="+", default=["process", "http", "memory", "encoders"])
    options = parser.parse_args()
    task = lf.Task.load(options.data / "grocery_lapse" / "task.yaml")
    purchases = pl.read_parquet(task.streams["purchases"].path)
    lines = purchases.unique("customer", keep="last").sample(fraction=1, shuffle=True, seed=0).to_dicts()
    bodies = [json.dumps(request(line["customer"], line)).encode() for line in lines]
    if "encoders" in options.parts:
        encoders(task, options.work, lines[0])
    if options.parts == ["encoders"]:
        return
    model, store, rate = prepared(task, options.work)
    print(
        f"\nRefresh: {rate:.0f} customers a second, and {(store / 'data.mdb').stat().st_size / 1e6:.0f} MB."
    )
    if "process" in options.parts:
        ours = in_process(model, store, lines[0])
        if options.peer:
            with tempfile.TemporaryDirectory() as folder:  # it times a request of the lowest key
                some = with_long_histories(purchases).filter(pl.col("customer").is_in([-500, *range(20)]))
                some.write_parquet(path := Path(folder, "purchases.parquet"))
                theirs = peer(options.peer, "pragmatiq_times.py", path, "nano", 1, 7)["request"] * 1e3
            print(f"\npragmatiq's nano embeds in {theirs:.1f} ms, or {theirs / ours:.0f} times ours.")
    if "http" in options.parts:
        over_http(model, store, bodies)
    if "memory" in options.parts:
        memory(model, store, bodies)


if __name__ == "__main__":
    main()
