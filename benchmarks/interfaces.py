"""Each feature through each interface, on simulated tables of several shapes: seconds, and peak memory."""

import argparse
import asyncio
import json
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
from measure import command, header, row
from serving import load, service

import ledgerformer as lf

# Examples, fields, events of each customer, and whether a field is a long text.
SHAPES = {
    "few": (50, 3, 5, False),
    "usual": (50_000, 3, 5, False),
    "many": (500_000, 3, 5, False),
    "wide": (2_000, 100, 20, False),
    "long": (100, 3, 5_000, False),
    "text": (5_000, 3, 20, True),
}
EXPLAINED, AS_OF = 2_000, datetime(2026, 1, 1)


def write_tables(folder, examples, fields, events, text):
    rng, count = np.random.default_rng(0), examples * events
    risk, owner = rng.standard_normal(examples), np.repeat(np.arange(examples), events)
    columns = {
        "customer": owner,
        "time": np.datetime64(AS_OF, "us") - rng.integers(1, 365 * 86_400, count) * 10**6,
    }
    words = pl.Series(["".join(own) for own in rng.choice(list("aeioubdgklmnprst"), (20_000, 6))])
    for at in range(fields):
        number = np.exp(rng.standard_normal(count) + risk[owner] / (1 + at)).round(2)
        columns[f"field_{at}"] = words.gather(rng.zipf(1.5, count) % 40) if at % 3 == 2 else number
    if text:
        columns["field_2"] = (
            words.gather(rng.zipf(1.2, 30 * count) % len(words)).reshape((count, 30)).arr.join(" ")
        )
    pl.DataFrame(columns).sample(fraction=1, shuffle=True, seed=0).write_parquet(folder / "events.parquet")
    label = risk + rng.standard_normal(examples) > 0.3
    table = pl.DataFrame({"customer": np.arange(examples), "as_of": AS_OF, "label": label})
    table.write_parquet(folder / "examples.parquet")
    table.head(EXPLAINED).write_parquet(folder / "some.parquet")
    (folder / "task.yaml").write_text(json.dumps(keys_of("events.parquet", "examples.parquet")))


def keys_of(events, examples):
    return {
        "streams": {"events": {"path": events, "key": "customer", "time": "time"}},
        "examples": {"path": examples, "key": "customer", "time": "as_of", "label": "label"},
        "simulated": True,
    }


def from_the_command_line(folder):
    task, model, some = folder / "task.yaml", folder / "model", ("--set", "examples.path=some.parquet")
    return [
        command("train", task, "--out", model),
        command("score", model, task, "--out", folder / "scores.parquet"),
        command("explain", model, task, "--out", folder / "reasons.parquet", *some),
        command("embed", model, task, "--out", folder / "vectors.parquet"),
        command("monitor", model, task, "--out", folder / "watch", allowed=(0, 3)),
        command("refresh", model, task, "--store", folder / "store"),
    ]


def from_python(folder, examples):
    """Seconds to score Polars and pandas frames, and milliseconds for a request in-process and by HTTP."""
    model, times = lf.Model.load(folder / "model"), []
    frames = [pl.read_parquet(folder / f"{name}.parquet") for name in ("events", "examples")]
    model.score(lf.Task(**keys_of(frames[0], frames[1].head(5))))
    for own in (frames, [frame.to_pandas() for frame in frames]):
        start = time.perf_counter()
        model.score(lf.Task(**keys_of(*own)))
        times.append(time.perf_counter() - start)
    scorer, start = lf.Scorer(model, folder / "store"), time.perf_counter()
    for key in range(500):
        scorer.score(key % examples, AS_OF)
    times.append((time.perf_counter() - start) * 2)
    bodies = [
        json.dumps({"key": key, "as_of": AS_OF.isoformat()}).encode() for key in range(min(examples, 500))
    ]
    with service(folder / "model", folder / "store", 1) as (port, _):
        return model.shipped, [*times, asyncio.run(load(port, bodies, 500, 1))[0].mean()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES))
    commands = (f"`{name}`" for name in ("train", "score", "explain", "embed", "monitor", "refresh"))
    header("Shape", "Ships", *commands, "Polars s", "pandas s", "`Scorer` ms", "HTTP ms")
    for name in parser.parse_args().shapes:
        with tempfile.TemporaryDirectory() as scratch:
            write_tables(folder := Path(scratch), *SHAPES[name])
            cells = [f"{seconds:.1f} s, {memory:.1f} GB" for seconds, memory in from_the_command_line(folder)]
            shipped, times = from_python(folder, SHAPES[name][0])
        row(name, shipped, *cells, *(f"{own:.2f}" for own in times))


if __name__ == "__main__":
    main()
