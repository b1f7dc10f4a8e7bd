"""PRAGMA's speed beside pragmatiq, at equal architecture, on the same grocery_lapse customers."""

import argparse
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import torch
from measure import events_a_second, header, peer, row, seconds, steps_timed
from torch.utils.flop_counter import FlopCounterMode

import ledgerformer as lf
from ledgerformer.data.customers import every_customer
from ledgerformer.data.tables import Tables
from ledgerformer.model.batches import batcher_of
from ledgerformer.nn.network import encoder_of
from ledgerformer.training.loop import to_device
from ledgerformer.training.objectives import Masked

SIZES = {
    "tiny": ("nano", 1, 200, 22),
    "S": ("small", 3, 50, 7),
}  # the peer's name and heads, customers, steps


def peak(dtype):
    """GFLOP/s of the best large product, through BLAS or oneDNN."""
    x, kernel = torch.randn(2_048, 1_024, dtype=dtype), torch.randn(1_024, 1_024, dtype=dtype)
    products = [lambda: x @ kernel, lambda: torch.nn.functional.linear(x.to_mkldnn(), kernel.to_mkldnn())]
    return (
        max(
            2 * x.numel() * len(kernel) / seconds(call, 9)
            for call in products[: 1 + (dtype == torch.float32)]
        )
        / 1e9
    )


def flops(base, task):
    """Operations per event in products, as done: what is shared or skipped is not counted."""
    data = Tables(every_customer(task), base.backbone.schema).encode(base.backbone.schema)
    batcher, objective = batcher_of(data, base.backbone.shape), Masked(encoder_of(base.backbone.shape))
    rows, counted = np.arange(8), {}
    for job, apart in (("pretraining", True), ("embedding", False)):
        batch = to_device(batcher.build(rows, apart), torch.device("cpu"))
        with mock.patch("ledgerformer.nn.dense._ONEDNN", False), FlopCounterMode(display=False) as counter:
            objective((batch,), torch.Generator(), objective).backward() if apart else objective.encoder(
                batch
            )
        counted[job] = counter.get_total_flops() / batcher.runs.size[rows].sum()
    return counted


def ours(events, size, steps):
    task = lf.Task(
        streams={"purchases": lf.Stream(events, key="customer", time="time")},
        model={"encoder": "pragma", "size": size, "context": 6_500},
        pretrain={"steps": steps},
    )
    # One check, at the end, as the peer has none.
    with steps_timed() as marks, mock.patch("ledgerformer.model.pretraining.CHECKS", 1):
        base = lf.pretrain(task)
    speeds = {
        "pretraining": events_a_second(marks[steps // 3 - 1 :]),  # the first third warms up, on both sides
        "embedding": len(events) / seconds(lambda: base.embed(task)),  # from the raw table, unlike the peer's
    }
    return speeds, flops(base, task)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public tasks")
    parser.add_argument("peer", help="a Python that has pragmatiq[train] 1.1.0 and pandas")
    options = parser.parse_args()
    print(f"Matrix peak, GFLOP/s: fp32 {peak(torch.float32):.0f}, bf16 {peak(torch.bfloat16):.0f}")
    purchases = pl.read_parquet(options.data / "grocery_lapse" / "purchases.parquet")
    header("Size", "Job", "pragmatiq, events/s", "Ledgerformer, events/s", "Ratio", "Our GFLOP/s")
    for size, (name, heads, customers, steps) in SIZES.items():
        events = purchases.filter(pl.col("customer").rank("dense") <= customers)
        with tempfile.TemporaryDirectory() as scratch:
            events.write_parquet(path := Path(scratch, "purchases.parquet"))
            theirs = peer(options.peer, "pragmatiq_times.py", path, name, heads, steps)
        speeds, work = ours(events, size, 3 * steps)
        for job, own in speeds.items():
            row(
                size,
                job,
                f"{theirs[job]:,.0f}",
                f"{own:,.0f}",
                f"{own / theirs[job]:.1f}",
                f"{own * work[job] / 1e9:.0f}",
            )
