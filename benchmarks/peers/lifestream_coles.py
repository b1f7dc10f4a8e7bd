"""Pretrains CoLES with pytorch-lifestream 0.6.0, and embeds the examples. `coles.py` runs this."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lifestream import BATCH, sliced, tokenise
from ptls.data_load.utils import collate_feature_dict
from ptls.frames.coles import ColesDataset, CoLESModule
from ptls.frames.coles.split_strategy import SampleSlices
from ptls.nn import RnnSeqEncoder, TrxEncoder


def main(folder, epochs, seed):
    torch.set_flush_denormal(True)
    torch.manual_seed(seed)
    np.random.seed(seed)
    events, examples = (pd.read_parquet(folder / f"{name}.parquet") for name in ("purchases", "examples"))
    records, sizes, numbers = tokenise(events)
    for record in records.values():
        record["gap"] = record["event_time"].diff(prepend=record["event_time"][:1]) / 86_400
    fields = TrxEncoder(
        embeddings={name: {"in": size + 1, "out": 16} for name, size in sizes.items()},
        numeric_values=dict.fromkeys([*numbers, "gap"], "log"),
    )
    module = CoLESModule(RnnSeqEncoder(fields, hidden_size=64, type="gru"))
    optimiser = torch.optim.Adam(module.parameters(), 3e-3)
    slices = ColesDataset(list(records.values()), SampleSlices(split_count=5, cnt_min=25, cnt_max=200))
    loader = torch.utils.data.DataLoader(slices, BATCH, shuffle=True, collate_fn=slices.collate_fn)
    start, seen = time.perf_counter(), 0
    for _ in range(epochs):
        for batch in loader:
            seen += int(batch[0].seq_lens.sum())
            loss = module._loss(*module.shared_step(*batch))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    seconds = time.perf_counter() - start

    rows = list(sliced(records, examples))
    module.eval()
    with torch.inference_mode():
        parts = [
            module.seq_encoder(collate_feature_dict(rows[at : at + BATCH]))
            for at in range(0, len(rows), BATCH)
        ]
    # Its encoder does not know the cut-off, so the probe is also given the days since the last event.
    idle = np.log1p([[float(row["age"][-1])] for row in rows])
    np.save(folder / "vectors.npy", np.hstack([torch.cat(parts), idle]))
    print(json.dumps({"seconds": seconds, "events": seen}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
