"""Times pytorch-lifestream 0.6.0 on grocery_lapse. `speed.py` runs this with the peer's own Python."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from ptls.data_load.utils import collate_feature_dict
from ptls.frames.supervised import SequenceToTarget
from ptls.nn import Head, RnnSeqEncoder, TrxEncoder
from ptls.preprocessing import PandasDataPreprocessor
from sklearn.metrics import roc_auc_score

EVENTS, BATCH = 512, 128


def tokenise(events):
    numbers = [
        c for c in events if c not in ("customer", "time") and pd.api.types.is_numeric_dtype(events[c])
    ]
    categories = [c for c in events if c not in ("customer", "time", *numbers)]
    preprocessor = PandasDataPreprocessor(
        col_id="customer", col_event_time="time", cols_category=categories, cols_numerical=numbers
    )
    records = preprocessor.fit_transform(events)
    return (
        {record["customer"]: record for record in records},
        preprocessor.get_category_dictionary_sizes(),
        numbers,
    )


def sliced(records, examples):
    """It has no cut-offs, so each example gets its own latest events, with their gaps and ages."""
    for customer, as_of in zip(examples["customer"], examples["as_of"], strict=True):
        record, now = records[customer], as_of.timestamp()
        end = int(np.searchsorted(record["event_time"].numpy(), now))
        own = {name: v[max(end - EVENTS, 0) : end] for name, v in record.items() if torch.is_tensor(v)}
        times = own["event_time"]
        yield own | {"gap": times.diff(prepend=times[:1]) / 86_400, "age": (now - times) / 86_400}


def network(sizes, numbers):
    fields = TrxEncoder(
        embeddings={name: {"in": size + 1, "out": 16} for name, size in sizes.items()},
        numeric_values=dict.fromkeys([*numbers, "gap", "age"], "log"),
    )
    return RnnSeqEncoder(fields, hidden_size=64, type="gru")


def main(folder):
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    events, examples = (pd.read_parquet(folder / f"{name}.parquet") for name in ("purchases", "examples"))
    start = time.perf_counter()
    records, sizes, numbers = tokenise(events)
    seconds = {"tokenise": time.perf_counter() - start}

    train, test = (examples[examples["split"] == part] for part in ("train", "test"))
    head = Head(input_size=64, objective="classification", num_classes=1)
    model = SequenceToTarget(network(sizes, numbers), head, loss=torch.nn.BCELoss(), metric_list={})
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    # Slicing is left out of its times, and it scores in batches of similar length, to its advantage.
    rows, labels = list(sliced(records, train)), torch.tensor(train["label"].to_numpy(), dtype=torch.float32)
    start = time.perf_counter()
    for batch in torch.randperm(len(rows)).split(BATCH):
        loss = model.loss(model(collate_feature_dict([rows[at] for at in batch])), labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    seconds["epoch"] = time.perf_counter() - start

    rows = list(sliced(records, test))
    order = torch.tensor([len(row["age"]) for row in rows]).argsort()
    model.eval()
    start = time.perf_counter()
    with torch.inference_mode():
        scores = [model(collate_feature_dict([rows[at] for at in batch])) for batch in order.split(BATCH)]
    seconds["score"] = time.perf_counter() - start
    assert roc_auc_score(test["label"].to_numpy()[order], torch.cat(scores)) > 0.7, "the peer did not learn"
    print(json.dumps(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
