"""Times pragmatiq 1.1.0 on a table of purchases. `foundation_speed.py` and `serving.py` run this."""

import json
import sys
import time
from itertools import compress
from pathlib import Path
from statistics import median

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pragmatiq import api
from pragmatiq.core.schema import EVENTS_SCHEMA, PROFILES_SCHEMA
from pragmatiq.data.dataset import ShardDataset
from pragmatiq.models.pragmatiq import PragmaModel
from pragmatiq.training.pretrainer import PreTrainer
from pragmatiq.training.probe import embed_users


def main(path, size, heads, steps):
    torch.set_flush_denormal(True)
    folder, events = path.parent / size, pd.read_parquet(path).sort_values(["customer", "time"])
    folder.mkdir()
    users, fields = (
        events["customer"].astype(str),
        events.drop(columns=["customer", "time"]).to_dict("records"),
    )
    rows = {"user_id": users, "ts": events["time"], "source": ["transaction"] * len(events)}
    rows["fields"] = [[(key, str(value)) for key, value in row.items()] for row in fields]
    pq.write_table(pa.table(rows, EVENTS_SCHEMA), folder / "events.parquet")
    blank = {"as_of": events["time"].max(), "attributes": [], "lifelong": []}
    profiles = pa.Table.from_pylist([{"user_id": user, **blank} for user in users.unique()], PROFILES_SCHEMA)
    pq.write_table(profiles, folder / "profiles.parquet")
    api.tokenize(folder, folder / "shards")

    step, marks = PreTrainer._train_step, []

    def marked(self, batches):
        marks.append((time.perf_counter(), sum(len(batch.event_ts) for batch in batches)))
        return step(self, batches)

    PreTrainer._train_step = marked
    api.pretrain(
        folder / "shards", "run", size, runs_root=folder, max_steps=steps, n_heads=heads, verbose=False
    )
    model, shards = PragmaModel.from_pretrained(folder / "run", device="cpu"), ShardDataset(folder / "shards")
    start = time.perf_counter()
    embed_users(model, shards, device="cpu")
    embedding = len(events) / (time.perf_counter() - start)
    marks = marks[steps // 3 - 1 :]
    pretraining = sum(count for _, count in marks[1:-1]) / (marks[-1][0] - marks[1][0])
    own = (users == users.loc[events["customer"].idxmin()]).to_numpy()
    history = zip(events["time"][own].dt.tz_localize("UTC"), compress(fields, own), strict=True)
    record, times = {"user_id": "1", "events": [(at, "transaction", row) for at, row in history]}, []
    for _ in range(15):
        start = time.perf_counter()
        model.embed_records([record])
        times.append(time.perf_counter() - start)
    print(json.dumps({"pretraining": pretraining, "embedding": embedding, "request": median(times)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
